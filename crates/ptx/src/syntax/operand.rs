//! Literals and the operands of instructions.

use super::lexer::{Lexer, Token, integer};
use crate::Result;
use crate::alu::soft::{Format, Rounding};
use crate::types::{Kind, Type};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Integer(u64),
    Single(u32),
    Double(f64),
}

impl Literal {
    pub(crate) fn parse(lexer: &mut Lexer<'_>) -> Result<Self> {
        let negative = lexer.eat('-');
        let literal = match lexer.token {
            Token::Number(text) => Self::unsigned(text),
            Token::Word("WARP_SZ") => Some(Self::Integer(32)),
            _ => None,
        };
        let literal = literal.ok_or_else(|| lexer.expected("a number"))?;
        lexer.advance();
        Ok(match literal {
            _ if !negative => literal,
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::Single(bits) => Self::Single(bits ^ (1 << 31)),
            Self::Double(value) => Self::Double(-value),
        })
    }

    fn unsigned(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&text[2..], 16).ok().map(Self::Single),
            [b'0', b'd' | b'D', ..] => {
                u64::from_str_radix(&text[2..], 16).ok().map(f64::from_bits).map(Self::Double)
            }
            _ => integer(text).map(Self::Integer).or_else(|| {
                text.contains(['.', 'e', 'E']).then(|| text.parse().ok().map(Self::Double))?
            }),
        }
    }

    /// The bits of the literal as an operand of type `ty`.
    pub(crate) fn bits(self, ty: Type) -> u64 {
        let round = |format: Format, value| format.encode(value, Rounding::Nearest);
        match (self, ty.kind) {
            (Self::Integer(value), Kind::Predicate) => u64::from(value != 0),
            (Self::Integer(value), Kind::Float(format)) if ty.bits > 16 => {
                round(format, value as i64 as f64)
            }
            (Self::Integer(value), _) => value,
            (Self::Single(bits), Kind::Float(format)) if ty.bits != 32 => {
                round(format, f32::from_bits(bits).into())
            }
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(value), _) if ty.bits == 64 => value.to_bits(),
            (Self::Double(value), _) => round(ty.format().unwrap_or(Format::F32), value),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Operand<'a> {
    /// A register, a variable, a function or a label, and a constant to add to it.
    Name(&'a str, u64),
    Literal(Literal),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Both(&'a str, &'a str),
    /// `[base + offset]`
    Address(Option<&'a str>, u64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `(a, b)`
    List(Vec<Operand<'a>>),
}

impl<'a> Operand<'a> {
    pub(crate) fn parse(lexer: &mut Lexer<'a>) -> Result<Self> {
        if lexer.eat('{') {
            lexer.list('}', Self::scalar).map(Self::Vector)
        } else if lexer.eat('(') {
            lexer.list(')', Self::scalar).map(Self::List)
        } else if lexer.eat('[') {
            let address = match lexer.token {
                Token::Word(_) => Self::Address(Some(lexer.word()?), offset(lexer)?),
                _ => Self::Address(None, Literal::parse(lexer)?.bits(Type::U64)),
            };
            lexer.expect(']').map(|()| address)
        } else {
            Self::scalar(lexer)
        }
    }

    fn scalar(lexer: &mut Lexer<'a>) -> Result<Self> {
        if lexer.eat('!') {
            return lexer.word().map(Self::Not);
        }
        if !matches!(lexer.token, Token::Word(word) if word != "WARP_SZ") {
            return Literal::parse(lexer).map(Self::Literal);
        }
        let name = lexer.word()?;
        Ok(if lexer.eat('|') {
            Self::Both(name, lexer.word()?)
        } else {
            Self::Name(name, offset(lexer)?)
        })
    }

    /// The parts of a vector, or else the operand itself.
    pub(crate) fn elements(&self) -> &[Self] {
        match self {
            Self::Vector(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }
}

/// The sum of any `+ 4`, `+-4` and `- 4` that follow a name.
pub(crate) fn offset(lexer: &mut Lexer<'_>) -> Result<u64> {
    let mut sum = 0_u64;
    while lexer.eat('+') || lexer.token == Token::Mark('-') {
        sum = sum.wrapping_add(Literal::parse(lexer)?.bits(Type::U64));
    }
    Ok(sum)
}
