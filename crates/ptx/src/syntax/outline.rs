//! The first pass over a module: its variables, its functions, and what each refers to.

use super::declaration::{Declared, Element, Initial, Signature};
use super::lexer::{Lexer, Position, Token};
use crate::error::within;
use crate::module::{Parameter, ParameterKind, Relocation, Variable, VariableSpace};
use crate::types::Kind;
use crate::types::Space;
use crate::{Error, Result, limits};
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Symbol {
    Variable(usize),
    Shared(usize),
    Function(usize),
    /// A variable that another module defines.
    External,
}

#[derive(Debug)]
pub(crate) struct SharedVariable {
    pub(crate) name: String,
    /// `None` for an `.extern` array, which is the launch's dynamic shared memory.
    pub(crate) size: Option<usize>,
    pub(crate) element: Element,
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub(crate) name: String,
    pub(crate) is_kernel: bool,
    /// Where the signature and the body start, if the module defines the function.
    pub(crate) definition: Option<(Position, Position)>,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) max_threads: Option<[u32; 3]>,
    pub(crate) required_threads: Option<[u32; 3]>,
    /// The line of a directive that asks for clusters.
    pub(crate) cluster_line: Option<u32>,
    /// The variables that it names, and the functions that it calls by name.
    uses: BTreeSet<Symbol>,
    calls_indirectly: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub(crate) text: String,
    /// The number in `.target sm_80`.
    pub(crate) version: Option<(u32, u32)>,
    pub(crate) target: Option<u32>,
    pub(crate) symbols: HashMap<String, Symbol>,
    /// The variables declared within functions, by the offset of their names.
    pub(crate) statics: HashMap<usize, Symbol>,
    pub(crate) variables: Vec<Variable>,
    pub(crate) shared: Vec<SharedVariable>,
    pub(crate) functions: Vec<Function>,
    pub(crate) files: HashMap<u32, String>,
    /// The functions that an indirect call may reach.
    address_taken: BTreeSet<Symbol>,
    variable_bytes: usize,
}

impl Outline {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        within(text.len(), limits::TEXT_BYTES, "bytes of PTX")?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut outline = Self { text: text.into(), ..Self::default() };
        let lexer = &mut Lexer::new(text, Position { offset: 0, line: 1 });
        if lexer.token != Token::Directive("version") {
            return Err(lexer.expected("`.version`, with which PTX starts"));
        }
        while lexer.token != Token::End {
            outline.directive(lexer)?;
        }
        Ok(outline)
    }

    fn directive(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        let is_extern = lexer.eat_token(Token::Directive("extern"));
        let Token::Directive(word) = lexer.token else { return Err(lexer.expected("a directive")) };
        let line = lexer.line();
        lexer.advance();
        match word {
            "visible" | "weak" | "common" => {}
            "version" => {
                let Token::Number(text) = lexer.token else {
                    return Err(lexer.expected("a version"));
                };
                let parts = text.split_once('.');
                self.version = parts.and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
                lexer.advance();
            }
            "target" => loop {
                let digits = lexer.word()?.strip_prefix("sm_").unwrap_or_default();
                self.target = digits.trim_end_matches(['a', 'f']).parse().ok().or(self.target);
                if !lexer.eat(',') {
                    break;
                }
            },
            "address_size" => match lexer.count()? {
                64 => {}
                bits => return Err(Error::unsupported(line, format!(".address_size {bits}"))),
            },
            "file" => self.file(lexer)?,
            "section" => lexer.skip_past('}')?,
            "pragma" => lexer.skip_past(';')?,
            "alias" => {
                let alias = lexer.word()?;
                lexer.expect(',')?;
                let symbol = self.symbol(lexer.word()?, line)?;
                self.symbols.insert(alias.into(), symbol);
                lexer.expect(';')?;
            }
            "entry" | "func" => self.function(lexer, word == "entry")?,
            _ => match Space::named(word) {
                Some(space @ (Space::Global | Space::Const | Space::Shared)) => {
                    self.declare(lexer, space, is_extern, None)?;
                }
                _ => return Err(Error::unsupported(line, format!(".{word}"))),
            },
        }
        Ok(())
    }

    fn symbol(&self, name: &str, line: u32) -> Result<Symbol> {
        let undeclared = || Error::syntax(line, format!("`{name}` is not declared"));
        self.symbols.get(name).copied().ok_or_else(undeclared)
    }

    fn file(&mut self, lexer: &mut Lexer<'_>) -> Result<()> {
        let index = lexer.count()?;
        let Token::Text(first) = lexer.token else { return Err(lexer.expected("a file's name")) };
        lexer.advance();
        // LLVM may give the directory and the name apart.
        let name = match lexer.token {
            Token::Text(name) if name.starts_with('/') => name.into(),
            Token::Text(name) => format!("{first}/{name}"),
            _ => first.into(),
        };
        while matches!(lexer.token, Token::Text(_) | Token::Mark(',') | Token::Number(_)) {
            lexer.advance();
        }
        self.files.insert(index, name);
        Ok(())
    }

    /// Reads the rest of a declaration, which lies in the function with `uses` if that is given.
    fn declare<'a>(
        &mut self,
        lexer: &mut Lexer<'a>,
        space: Space,
        is_extern: bool,
        mut uses: Option<&mut BTreeSet<Symbol>>,
    ) -> Result<()> {
        let element = Element::parse(lexer)?;
        let each = |lexer: &mut Lexer<'a>| {
            let position = lexer.position;
            let declared = Declared::parse(lexer, element)?;
            let symbol = match space {
                Space::Shared => Symbol::Shared(self.shared.len()),
                _ if is_extern => Symbol::External,
                _ => Symbol::Variable(self.variables.len()),
            };
            if let Some(uses) = &mut uses {
                uses.insert(symbol);
                self.statics.insert(position.offset, symbol);
            } else if !(symbol == Symbol::External && self.symbols.contains_key(declared.name)) {
                self.symbols.insert(declared.name.into(), symbol);
            }
            match symbol {
                Symbol::Shared(_) => {
                    let size = Some(declared.size()).filter(|&size| !is_extern && size > 0);
                    self.shared.push(SharedVariable { name: declared.name.into(), size, element });
                    Ok(())
                }
                Symbol::External => Ok(()),
                _ => self.variable(lexer, declared, space),
            }
        };
        lexer.list(';', each).map(drop)
    }

    fn variable<'a>(
        &mut self,
        lexer: &mut Lexer<'a>,
        mut declared: Declared<'a>,
        space: Space,
    ) -> Result<()> {
        let (mut initial, mut relocations) = (Vec::new(), Vec::new());
        let (line, size) = (lexer.line(), declared.element.ty.bytes());
        if lexer.eat('=') {
            declared.initialiser(lexer, &mut |offset, value| {
                match value {
                    Initial::Bits(bits) => {
                        initial.resize(offset, 0);
                        initial.extend(&bits.to_le_bytes()[..size]);
                    }
                    Initial::Address { name, addend, shift } => {
                        let symbol = self.symbol(name, line)?;
                        match symbol {
                            Symbol::Function(_) => _ = self.address_taken.insert(symbol),
                            Symbol::Variable(_) => {}
                            _ => return Err(Error::unsupported(line, name)),
                        }
                        relocations.push(Relocation { offset, size, symbol, addend, shift });
                    }
                }
                Ok(())
            })?;
        }
        self.variable_bytes += declared.size();
        within(self.variable_bytes, limits::VARIABLE_BYTES, "bytes of variables")?;
        self.variables.push(Variable {
            name: declared.name.into(),
            space: if space == Space::Const { VariableSpace::Const } else { VariableSpace::Global },
            size: declared.size(),
            alignment: declared.element.alignment,
            element_size: size,
            initial,
            relocations,
        });
        Ok(())
    }

    fn function(&mut self, lexer: &mut Lexer<'_>, is_kernel: bool) -> Result<()> {
        let start = lexer.position;
        let signature = Signature::parse(lexer)?;
        let mut function =
            Function { name: signature.name.into(), is_kernel, ..Function::default() };
        let mut end = 0_usize;
        for formal in &signature.parameters {
            let (size, alignment) = (formal.declared.size(), formal.declared.element.alignment);
            let (name, offset) = (formal.declared.name.into(), end.next_multiple_of(alignment));
            let ty = formal.declared.element.ty;
            let kind = match ty.kind {
                Kind::Signed | Kind::Unsigned if size == ty.bytes() => ParameterKind::Integer,
                Kind::Float(_) if size == ty.bytes() => ParameterKind::Float,
                _ => ParameterKind::Bits,
            };
            function.parameters.push(Parameter { name, offset, size, alignment, kind });
            end = offset + size;
        }
        tuning_directives(lexer, &mut function)?;

        let index = match self.symbols.get(signature.name) {
            Some(&Symbol::Function(index)) => index,
            _ => {
                self.symbols.insert(signature.name.into(), Symbol::Function(self.functions.len()));
                self.functions
                    .push(Function { name: function.name.clone(), ..Function::default() });
                self.functions.len() - 1
            }
        };
        if lexer.eat(';') {
            return Ok(());
        }
        if self.functions[index].definition.is_some() {
            return Err(Error::syntax(start.line, format!("`{}` is defined twice", function.name)));
        }
        function.definition = Some((start, lexer.position));
        lexer.expect('{')?;
        self.scan_body(lexer, &mut function)?;
        self.functions[index] = function;
        Ok(())
    }

    /// Finds the end of a body, and notes the module's symbols that it declares or names.
    fn scan_body(&mut self, lexer: &mut Lexer<'_>, function: &mut Function) -> Result<()> {
        let (mut depth, mut in_call, mut previous) = (1, false, Token::End);
        while depth > 0 {
            if lexer.token == Token::End {
                return Err(lexer.expected("`}`"));
            }
            let token = lexer.advance();
            match token {
                Token::Mark('{') => depth += 1,
                Token::Mark('}') => depth -= 1,
                Token::Mark(';') => in_call = false,
                Token::Directive("callprototype" | "calltargets") => {
                    function.calls_indirectly = true;
                    lexer.skip_past(';')?;
                }
                Token::Directive(word) => {
                    if let Some(space @ (Space::Global | Space::Const | Space::Shared)) =
                        Space::named(word)
                    {
                        let is_extern = previous == Token::Directive("extern");
                        self.declare(lexer, space, is_extern, Some(&mut function.uses))?;
                    }
                }
                Token::Word("call" | "call.uni") => in_call = true,
                Token::Word(word) if !word.contains('.') => match self.symbols.get(word) {
                    Some(&symbol @ Symbol::Function(_)) if !in_call => {
                        self.address_taken.insert(symbol);
                    }
                    Some(&symbol) => {
                        // A call may name a table of its targets in place of a prototype.
                        function.calls_indirectly |=
                            in_call && matches!(symbol, Symbol::Variable(_));
                        function.uses.insert(symbol);
                    }
                    None => {}
                },
                _ => {}
            }
            previous = token;
        }
        Ok(())
    }

    /// Every symbol that a run of the function at `index` may need, itself included.
    pub(crate) fn reachable(&self, index: usize) -> BTreeSet<Symbol> {
        let (mut found, mut indirect) = (BTreeSet::new(), false);
        let mut queue = vec![Symbol::Function(index)];
        while let Some(symbol) = queue.pop() {
            match symbol {
                _ if !found.insert(symbol) => {}
                Symbol::Function(next) if next == index || !self.functions[next].is_kernel => {
                    queue.extend(&self.functions[next].uses);
                    if self.functions[next].calls_indirectly && !indirect {
                        indirect = true;
                        queue.extend(&self.address_taken);
                    }
                }
                Symbol::Variable(next) => {
                    let targets = self.variables[next].relocations.iter().map(|r| r.symbol);
                    queue.extend(targets.filter(|target| matches!(target, Symbol::Variable(_))));
                }
                _ => {}
            }
        }
        found
    }

    /// The bytes that the static shared variables among `symbols` take on a GPU.
    pub(crate) fn static_shared(&self, symbols: &BTreeSet<Symbol>) -> usize {
        symbols.iter().fold(0, |end, symbol| match symbol {
            &Symbol::Shared(index) => {
                let SharedVariable { size, element, .. } = &self.shared[index];
                size.map_or(end, |size| end.next_multiple_of(element.alignment) + size)
            }
            _ => end,
        })
    }
}

/// Reads the directives between a signature and its body.
fn tuning_directives(lexer: &mut Lexer<'_>, function: &mut Function) -> Result<()> {
    while let Token::Directive(word) = lexer.token {
        let line = lexer.line();
        lexer.advance();
        let mut sizes = [1; 3];
        for size in &mut sizes {
            if matches!(lexer.token, Token::Number(_)) {
                *size = lexer.count()?;
                lexer.eat(',');
            }
        }
        match word {
            "maxntid" => function.max_threads = Some(sizes),
            "reqntid" => function.required_threads = Some(sizes),
            "reqnctapercluster" if sizes != [1; 3] => function.cluster_line = Some(line),
            "pragma" => lexer.skip_past(';')?,
            "minnctapersm"
            | "maxnctapersm"
            | "maxnreg"
            | "noreturn"
            | "maxclusterrank"
            | "explicitcluster"
            | "reqnctapercluster"
            | "abi_preserve"
            | "abi_preserve_control" => {}
            _ => return Err(Error::unsupported(line, format!(".{word}"))),
        }
    }
    Ok(())
}
