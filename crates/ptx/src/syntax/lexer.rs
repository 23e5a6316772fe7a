//! Splitting text into tokens.

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token<'a> {
    /// A name, or an opcode with all its modifiers.
    Word(&'a str),
    /// A word that starts with a dot, without the dot.
    Directive(&'a str),
    Number(&'a str),
    /// What lies between a pair of quotes.
    Text(&'a str),
    Mark(char),
    End,
}

/// Where a token starts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    pub(crate) offset: usize,
    pub(crate) line: u32,
}

/// A cursor with one token of lookahead. What is no token comes out as a `Mark` that nothing takes.
#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    next: Position,
    pub(crate) token: Token<'a>,
    pub(crate) position: Position,
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str, position: Position) -> Self {
        let mut lexer = Self { text, next: position, token: Token::End, position };
        lexer.advance();
        lexer
    }

    pub(crate) fn line(&self) -> u32 {
        self.position.line
    }

    /// Returns the current token and moves to the next.
    pub(crate) fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        self.position = self.next;
        let (token, len) = scan(&self.text[self.next.offset..]);
        self.next.offset += len;
        std::mem::replace(&mut self.token, token)
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = &self.text[self.next.offset..];
            let len = match rest.as_bytes() {
                [b' ' | b'\t' | b'\r' | b'\n' | b'\x0c', ..] => 1,
                [b'/', b'/', ..] => rest.find('\n').unwrap_or(rest.len()),
                [b'/', b'*', ..] => rest[2..].find("*/").map_or(rest.len(), |end| end + 4),
                _ => return,
            };
            let skipped = &rest.as_bytes()[..len];
            self.next.line += skipped.iter().filter(|&&byte| byte == b'\n').count() as u32;
            self.next.offset += len;
        }
    }

    /// Moves past the current token if it is `token`.
    pub(crate) fn eat_token(&mut self, token: Token<'_>) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub(crate) fn eat(&mut self, mark: char) -> bool {
        self.eat_token(Token::Mark(mark))
    }

    pub(crate) fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    pub(crate) fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return Err(self.expected("a name")) };
        self.advance();
        Ok(word)
    }

    /// A whole number that fits in 32 bits.
    pub(crate) fn count(&mut self) -> Result<u32> {
        let count = match self.token {
            Token::Number(text) => integer(text).and_then(|value| value.try_into().ok()),
            _ => None,
        };
        let count = count.ok_or_else(|| self.expected("a 32-bit whole number"))?;
        self.advance();
        Ok(count)
    }

    /// Items with commas between them, up to and including `close`.
    pub(crate) fn list<T>(
        &mut self,
        close: char,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(',') {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Moves past the next `mark`.
    pub(crate) fn skip_past(&mut self, mark: char) -> Result<()> {
        while self.token != Token::Mark(mark) && self.token != Token::End {
            self.advance();
        }
        self.expect(mark)
    }

    pub(crate) fn expected(&self, what: &str) -> Error {
        let found = &self.text[self.position.offset..self.next.offset];
        let message = match self.token {
            Token::End => format!("expected {what}, but the text ends"),
            _ => format!("expected {what}, but found `{:.80}`", found.escape_debug().to_string()),
        };
        Error::syntax(self.line(), message)
    }
}

/// The token at the start of `text`, and its length.
fn scan(text: &str) -> (Token<'_>, usize) {
    let bytes = text.as_bytes();
    let run = |from: usize, dots: bool| {
        let mut end = from;
        loop {
            match bytes[end..] {
                [byte, ..] if is_name(byte) || (dots && byte == b'.') => end += 1,
                [b':', b':', ..] => end += 2,
                _ => return end,
            }
        }
    };
    match *bytes {
        [] => (Token::End, 0),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let mut end = run(1, true);
            let is_decimal = bytes[..end - 1].iter().all(|b| b.is_ascii_digit() || *b == b'.');
            if is_decimal && matches!(bytes[end - 1..], [b'e' | b'E', b'+' | b'-', ..]) {
                end = run(end + 1, false);
            }
            (Token::Number(&text[..end]), end)
        }
        [b'.', next, ..] if is_name(next) => {
            let end = run(1, false);
            (Token::Directive(&text[1..end]), end)
        }
        [first, ..] if is_name(first) || first == b'%' => {
            let end = run(1, true);
            (Token::Word(&text[..end]), end)
        }
        [b'"', ..] => {
            let end = text[1..].find(['"', '\n']).map_or(text.len(), |end| end + 1);
            match bytes.get(end) {
                Some(b'"') => (Token::Text(&text[1..end]), end + 1),
                _ => (Token::Mark('"'), end),
            }
        }
        _ => text.chars().next().map_or((Token::End, 0), |c| (Token::Mark(c), c.len_utf8())),
    }
}

/// The value of an integer literal, in any of PTX's bases.
pub(crate) fn integer(text: &str) -> Option<u64> {
    let text = text.strip_suffix('U').unwrap_or(text);
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', b'b' | b'B', ..] => (&text[2..], 2),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
