//! LIKE patterns, and the plain way to match one.

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    Byte(u8),
    /// `_`
    Character,
    /// `%`
    Anything,
}

/// Matching may take the pattern's length for each byte of text.
const LONGEST_PATTERN: usize = 256;

pub fn parse(pattern: &str) -> Option<Vec<Token>> {
    let (mut bytes, mut tokens) = (pattern.bytes(), Vec::new());
    while let Some(byte) = bytes.next() {
        tokens.push(match byte {
            b'%' => Token::Anything,
            b'_' => Token::Character,
            b'\\' => Token::Byte(bytes.next().filter(|escaped| b"%_\\".contains(escaped))?),
            _ => Token::Byte(byte),
        });
    }
    (tokens.len() <= LONGEST_PATTERN).then_some(tokens)
}

/// The bytes before, between and after the wildcards.
pub fn pieces(tokens: &[Token]) -> Vec<Vec<u8>> {
    let byte = |token: &Token| if let Token::Byte(byte) = *token { Some(byte) } else { None };
    tokens.split(|token| byte(token).is_none()).map(|piece| piece.iter().filter_map(byte).collect()).collect()
}

/// Only the last `%` ever has to take more, so there is no recursion.
pub fn matches(tokens: &[Token], text: &[u8]) -> bool {
    let after_character = |at: usize| at + text[at].leading_ones().max(1) as usize;
    let (mut token, mut at, mut retry) = (0, 0, None);
    loop {
        match (tokens.get(token), text.get(at)) {
            (None, None) => return true,
            (Some(Token::Anything), _) if token + 1 == tokens.len() => return true,
            (Some(Token::Anything), _) => (token, retry) = (token + 1, Some((token + 1, at))),
            (Some(Token::Character), Some(_)) => (token, at) = (token + 1, after_character(at)),
            (Some(Token::Byte(wanted)), Some(byte)) if wanted == byte => (token, at) = (token + 1, at + 1),
            _ => {
                let Some((next, from)) = retry.filter(|&(_, from)| from < text.len()) else { return false };
                (token, at) = (next, after_character(from));
                retry = Some((token, at));
            }
        }
    }
}
