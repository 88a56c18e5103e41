//! Cuts a script into statements, so that each is sent, timed and blamed on its own.

pub struct Statement<'a> {
    /// Without its semicolon and the comments before it.
    pub text: &'a str,
    /// Where it starts, counted from 1.
    pub line: usize,
    /// It ends in a semicolon, or is a backslash command.
    pub complete: bool,
}

pub fn statements(script: &str) -> Vec<Statement<'_>> {
    let (mut found, mut start, mut depth, mut at) = (Vec::new(), None, 0usize, 0);
    let (mut line, mut counted) = (1, 0);
    let mut push = |start: usize, end: usize, complete| {
        line += script[counted..start].matches('\n').count();
        counted = start;
        found.push(Statement { text: script[start..end].trim_end(), line, complete });
    };
    while at < script.len() {
        let rest = &script[at..];
        let (length, is_blank) = token(rest);
        match rest.as_bytes()[0] {
            _ if is_blank => {}
            b'\\' if start.is_none() => {
                let end = at + rest.find('\n').unwrap_or(rest.len());
                push(at, end, true);
                at = end;
                continue;
            }
            // A macro's body has semicolons inside its brackets.
            b';' if depth == 0 => start.take().into_iter().for_each(|start| push(start, at, true)),
            first => {
                start.get_or_insert(at);
                depth = (depth + usize::from(first == b'(')).saturating_sub(usize::from(first == b')'));
            }
        }
        at += length;
    }
    start.into_iter().for_each(|start| push(start, script.len(), false));
    found
}

/// The length of the token that `text` starts with, and whether it is only space or a whole comment.
fn token(text: &str) -> (usize, bool) {
    let through = |from: usize, end: &str| text[from..].find(end).map(|at| from + at + end.len());
    let word = |from: usize| {
        let length = text[from..].find(|letter: char| !letter.is_alphanumeric() && letter != '_');
        length.map_or(text.len(), |length| from + length)
    };
    let end = match text.as_bytes() {
        [b'-', b'-', ..] => return (through(2, "\n").unwrap_or(text.len()), true),
        [b'/', b'*', ..] => {
            return block_comment(text.as_bytes()).map_or((text.len(), false), |end| (end, true));
        }
        [b'\'' | b'"', ..] => through(1, &text[..1]),
        [b'e' | b'E', b'\'', rest @ ..] => {
            let mut escaped = false;
            let closes = |(at, byte): (usize, &u8)| {
                let escapes = *byte == b'\\' || (*byte == b'\'' && rest.get(at + 1) == Some(&b'\''));
                let closes = !escaped && !escapes && *byte == b'\'';
                escaped = !escaped && escapes;
                closes
            };
            rest.iter().enumerate().position(closes).map(|at| at + 3)
        }
        [b'$', ..] if text[word(1)..].starts_with('$') => through(word(1) + 1, &text[..=word(1)]),
        _ => {
            let first = text.chars().next().expect("the text is not empty");
            return (word(0).max(first.len_utf8()), first.is_whitespace());
        }
    };
    (end.unwrap_or(text.len()), false)
}

/// The end of a comment, which may have others inside it.
fn block_comment(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        match text.get(at..at + 2)? {
            b"/*" => (depth, at) = (depth + 1, at + 2),
            b"*/" => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_bare_semicolons_end_a_statement() {
        let script = "-- a;\nsel ';''', \";\" /* ; /* ; */ ; */;;\n\\timing\nsel E'\\';''\\';', $x$;$x$, $1;\n\
                      create macro m as (sel 1; sel 2;); sel 'é";
        let found: Vec<_> = super::statements(script).iter().map(|s| (s.line, s.text, s.complete)).collect();
        let expected = [
            (2, "sel ';''', \";\" /* ; /* ; */ ; */", true),
            (3, "\\timing", true),
            (4, "sel E'\\';''\\';', $x$;$x$, $1", true),
            (5, "create macro m as (sel 1; sel 2;)", true),
            (5, "sel 'é", false),
        ];
        assert_eq!(found, expected);
    }
}
