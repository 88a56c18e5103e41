//! Reading phrases from sqlparser's tokens. Many of Teradata's words are not among its keywords.

use ampdb_rows::Name;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::Parse;

pub(super) fn is(token: &Token, word: &str) -> bool {
    match token {
        Token::Word(found) => found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word),
        Token::LParen => word == "(",
        Token::RParen => word == ")",
        Token::Comma => word == ",",
        Token::Eq => word == "=",
        Token::Mul => word == "*",
        Token::Minus => word == "-",
        Token::Caret => word == "^",
        Token::Period => word == ".",
        _ => false,
    }
}

pub(super) fn starts_with(tokens: &[TokenWithSpan], phrase: &str) -> bool {
    phrase.split(' ').enumerate().all(|(at, word)| tokens.get(at).is_some_and(|token| is(&token.token, word)))
}

/// A phrase is words and punctuation with a space between them, such as `"CHECKSUM = DEFAULT"`.
pub(super) trait Words: Sized {
    fn at_offset(&self, offset: usize, phrase: &str) -> bool;
    fn at_end(&self) -> bool;
    fn eat(&mut self, phrase: &str) -> bool;
    fn fail<T>(&self, expected: &str) -> Parse<T>;
    fn name(&mut self) -> Parse<Name>;
    fn object(&mut self) -> Parse<ObjectName>;
    fn expr(&mut self) -> Parse<Expr>;
    fn integer(&mut self) -> Parse<i64>;
    /// A word, number or string, as text.
    fn atom(&mut self) -> Parse<String>;
    /// Passes over one token, or a whole parenthesized group.
    fn skip(&mut self);

    fn at(&self, phrase: &str) -> bool {
        self.at_offset(0, phrase)
    }

    fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.at(phrase))
    }

    fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    fn need(&mut self, phrase: &str) -> Parse<()> {
        if self.eat(phrase) { Ok(()) } else { self.fail(phrase) }
    }

    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|&(_, choice)| choice)
    }

    /// What `read` gives if the phrase comes next.
    fn after<T>(&mut self, phrase: &str, read: impl FnOnce(&mut Self) -> Parse<T>) -> Parse<Option<T>> {
        if self.eat(phrase) { read(self).map(Some) } else { Ok(None) }
    }

    fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Parse<T>) -> Parse<Vec<T>> {
        let mut items = vec![read(self)?];
        while self.eat(",") {
            items.push(read(self)?);
        }
        Ok(items)
    }

    fn enclosed<T>(&mut self, read: impl FnOnce(&mut Self) -> Parse<T>) -> Parse<T> {
        self.need("(")?;
        let inside = read(self)?;
        self.need(")")?;
        Ok(inside)
    }

    /// `(a, b)`
    fn names(&mut self) -> Parse<Vec<Name>> {
        self.enclosed(|parser| parser.list(Self::name))
    }

    fn optional_names(&mut self) -> Parse<Vec<Name>> {
        if self.at("(") { self.names() } else { Ok(Vec::new()) }
    }

    fn skip_rest(&mut self) {
        while !self.at_end() {
            self.skip();
        }
    }
}

impl Words for Parser<'_> {
    fn at_offset(&self, offset: usize, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(n, word)| is(&self.peek_nth_token_ref(offset + n).token, word))
    }

    fn at_end(&self) -> bool {
        self.peek_token_ref().token == Token::EOF
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.advance_token());
        }
        found
    }

    fn fail<T>(&self, expected: &str) -> Parse<T> {
        Ok(self.expected_ref(expected, self.peek_token_ref())?)
    }

    fn name(&mut self) -> Parse<Name> {
        match self.peek_token_ref().token {
            Token::Word(_) => Ok(super::name(&self.parse_identifier()?)),
            _ => self.fail("a name"),
        }
    }

    fn object(&mut self) -> Parse<ObjectName> {
        Ok(self.parse_object_name(false)?)
    }

    fn expr(&mut self) -> Parse<Expr> {
        Ok(self.parse_expr()?)
    }

    fn integer(&mut self) -> Parse<i64> {
        let sign = if self.eat("-") { "-" } else { "" };
        if let Token::Number(digits, _) = &self.peek_token_ref().token
            && let Ok(number) = format!("{sign}{digits}").parse()
        {
            self.advance_token();
            return Ok(number);
        }
        self.fail("an integer")
    }

    fn atom(&mut self) -> Parse<String> {
        let sign = if self.eat("-") { "-" } else { "" };
        let text = match &self.peek_token_ref().token {
            Token::Word(word) => word.value.clone(),
            Token::Number(digits, _) => format!("{sign}{digits}"),
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
            _ => return self.fail("a value"),
        };
        self.advance_token();
        Ok(text)
    }

    fn skip(&mut self) {
        let mut depth = 0;
        loop {
            depth += i32::from(self.at("(")) - i32::from(self.at(")"));
            self.advance_token();
            if depth <= 0 || self.at_end() {
                return;
            }
        }
    }
}
