//! Declarations of variables and parameters, and their initialisers.

use super::lexer::{Lexer, Token, integer};
use super::operand::{Literal, offset};
use crate::error::within;
use crate::types::{Space, Type};
use crate::{Error, Result, limits};

/// What stands between a declaration's state space and its names.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Element {
    pub(crate) ty: Type,
    /// More than one for `.v2`, `.v4` and `.b128`.
    pub(crate) width: usize,
    pub(crate) alignment: usize,
}

impl Element {
    pub(crate) fn parse(lexer: &mut Lexer<'_>) -> Result<Self> {
        let (mut ty, mut width, mut alignment, mut of_pointee) = (None, 1, 1, false);
        while let Token::Directive(word) = lexer.token {
            let line = lexer.line();
            lexer.advance();
            match word {
                "align" => {
                    let value = lexer.count()?;
                    if !value.is_power_of_two() || value > 1 << 16 {
                        return Err(Error::syntax(line, format!("{value} is no valid alignment")));
                    }
                    alignment = if of_pointee { alignment } else { value as usize };
                }
                "v2" => width = 2,
                "v4" => width = 4,
                "b128" => (ty, width) = (Some(Type::U64), 2),
                "ptr" => of_pointee = true,
                "attribute" => lexer.skip_past(')')?,
                // Opaque handles are declared so that only the kernels that use them are refused.
                "texref" | "samplerref" | "surfref" => ty = Some(Type::U64),
                _ if of_pointee && Space::named(word).is_some() => {}
                _ => {
                    let unknown = || Error::unsupported(line, format!(".{word}"));
                    ty = Some(Type::named(word).ok_or_else(unknown)?);
                }
            }
        }
        let ty = ty.ok_or_else(|| lexer.expected("a type"))?;
        Ok(Self { ty, width, alignment: alignment.max(ty.bytes() * width) })
    }
}

/// One name of a declaration, with its dimensions.
#[derive(Clone, Debug)]
pub(crate) struct Declared<'a> {
    pub(crate) name: &'a str,
    pub(crate) element: Element,
    /// The bytes of the whole, of one row, and so on. An open first dimension makes the first zero.
    sizes: Vec<usize>,
}

impl<'a> Declared<'a> {
    pub(crate) fn parse(lexer: &mut Lexer<'a>, element: Element) -> Result<Self> {
        let name = lexer.word()?;
        let mut sizes = Vec::new();
        while lexer.eat('[') {
            sizes.push(if lexer.token == Token::Mark(']') { 0 } else { lexer.count()? as usize });
            lexer.expect(']')?;
            within(sizes.len(), limits::NESTING, "dimensions of an array")?;
        }
        sizes.extend((element.width > 1).then_some(element.width));
        let mut size = element.ty.bytes();
        for dimension in sizes.iter_mut().rev() {
            size = size.saturating_mul(*dimension);
            within(size, limits::VARIABLE_BYTES, "bytes of variables")?;
            *dimension = size;
        }
        Ok(Self { name, element, sizes })
    }

    pub(crate) fn size(&self) -> usize {
        self.sizes.first().copied().unwrap_or(self.element.ty.bytes())
    }

    /// Reads what follows `=`, handing `put` each value and its offset. An open array gets its size.
    pub(crate) fn initialiser(
        &mut self,
        lexer: &mut Lexer<'a>,
        put: &mut impl FnMut(usize, Initial<'a>) -> Result<()>,
    ) -> Result<()> {
        let end = self.values(lexer, 0, 0, put)?;
        if self.size() == 0 {
            self.sizes[0] = end;
        }
        Ok(())
    }

    /// Reads one value or one list in braces, which starts at offset `at`, and returns its end.
    fn values(
        &self,
        lexer: &mut Lexer<'a>,
        depth: usize,
        at: usize,
        put: &mut impl FnMut(usize, Initial<'a>) -> Result<()>,
    ) -> Result<usize> {
        let line = lexer.line();
        let mut end = at;
        if depth < self.sizes.len() && lexer.eat('{') {
            lexer.list('}', |lexer| self.values(lexer, depth + 1, end, put).map(|to| end = to))?;
            end = end.max(at + self.sizes[depth]);
        } else {
            put(at, Initial::parse(lexer, self.element.ty)?)?;
            end += self.element.ty.bytes();
        }
        within(end, limits::VARIABLE_BYTES, "bytes of variables")?;
        if self.size() != 0 && end > self.size() {
            return Err(Error::syntax(line, format!("`{}` has too many values", self.name)));
        }
        Ok(end)
    }
}

/// One value of an initialiser.
pub(crate) enum Initial<'a> {
    Bits(u64),
    /// The address of `name` plus `addend`, shifted right by `shift` to pick out one byte.
    Address {
        name: &'a str,
        addend: u64,
        shift: u32,
    },
}

impl<'a> Initial<'a> {
    fn parse(lexer: &mut Lexer<'a>, ty: Type) -> Result<Self> {
        if matches!(lexer.token, Token::Word(_)) {
            return Self::address(lexer, 0);
        }
        let mask = if let Token::Number(text) = lexer.token { integer(text) } else { None };
        let literal = Literal::parse(lexer)?;
        match mask {
            Some(mask @ 1..) if lexer.eat('(') => {
                let address = Self::address(lexer, mask.trailing_zeros())?;
                lexer.expect(')').map(|()| address)
            }
            _ => Ok(Self::Bits(literal.bits(ty))),
        }
    }

    fn address(lexer: &mut Lexer<'a>, shift: u32) -> Result<Self> {
        let mut name = lexer.word()?;
        if name == "generic" && lexer.eat('(') {
            name = lexer.word()?;
            lexer.expect(')')?;
        }
        Ok(Self::Address { name, addend: offset(lexer)?, shift })
    }
}

/// A parameter or a result of a function.
pub(crate) struct Formal<'a> {
    pub(crate) declared: Declared<'a>,
    pub(crate) in_register: bool,
}

/// What stands between `.entry` or `.func` and the directives before the body.
pub(crate) struct Signature<'a> {
    pub(crate) name: &'a str,
    pub(crate) results: Vec<Formal<'a>>,
    pub(crate) parameters: Vec<Formal<'a>>,
}

impl<'a> Signature<'a> {
    pub(crate) fn parse(lexer: &mut Lexer<'a>) -> Result<Self> {
        let formals = |lexer: &mut Lexer<'a>| {
            if lexer.eat('(') { lexer.list(')', Self::formal) } else { Ok(Vec::new()) }
        };
        Ok(Self { results: formals(lexer)?, name: lexer.word()?, parameters: formals(lexer)? })
    }

    fn formal(lexer: &mut Lexer<'a>) -> Result<Formal<'a>> {
        let in_register = lexer.eat_token(Token::Directive("reg"));
        if !in_register && !lexer.eat_token(Token::Directive("param")) {
            return Err(lexer.expected("`.param` or `.reg`"));
        }
        let element = Element::parse(lexer)?;
        Ok(Formal { declared: Declared::parse(lexer, element)?, in_register })
    }
}
