//! Reading a function's body, statement by statement.

use super::names::{Binding, Names};
use super::{Builder, layout};
use crate::error::within;
use crate::opcode::Opcode;
use crate::program::{Allocation, Condition, Function, Instruction, Op, Pc, Slot, Source, Span};
use crate::syntax::declaration::{Declared, Element, Formal, Signature};
use crate::syntax::lexer::{Lexer, Token};
use crate::syntax::operand::Operand;
use crate::syntax::outline;
use crate::types::Type;
use crate::{Error, Result, limits};
use std::collections::HashMap;

/// A branch whose labels may not have been seen yet.
pub(super) struct Jump<'a> {
    pub(super) pc: usize,
    pub(super) scope: usize,
    pub(super) labels: Vec<&'a str>,
}

/// A function in the making.
pub(super) struct Body<'a, 'b> {
    pub(super) builder: &'b mut Builder<'a>,
    pub(super) is_kernel: bool,
    pub(super) names: Names<'a>,
    pub(super) jumps: Vec<Jump<'a>>,
    pub(super) branch_tables: HashMap<&'a str, Vec<&'a str>>,
    /// The results that are declared as registers, which each `ret` stores.
    pub(super) register_results: Vec<(Slot, Type, Span)>,
    /// The opcode, guard and origin of the instruction in hand.
    pub(super) opcode: &'a str,
    pub(super) guard: Option<Condition>,
    pub(super) source: Source,
    locals: Vec<Allocation>,
    /// For each file, line and column of a `.loc`, the line to report for code inlined there.
    call_sites: HashMap<[u32; 3], (u32, u32)>,
}

pub(super) fn translate<'a>(builder: &mut Builder<'a>, function: &outline::Function) -> Result<()> {
    let Some((header, start)) = function.definition else { return Ok(()) };
    let text = builder.outline.text.as_str();
    let signature = Signature::parse(&mut Lexer::new(text, header))?;
    let mut lowered = Function { start: builder.program.code.len() as Pc, ..Function::default() };
    let mut body = Body {
        builder,
        is_kernel: function.is_kernel,
        names: Names::new(),
        jumps: Vec::new(),
        branch_tables: HashMap::new(),
        register_results: Vec::new(),
        opcode: "",
        guard: None,
        source: Source { ptx_line: header.line, ..Source::default() },
        locals: vec![Allocation {
            name: ".param".into(),
            element_size: 1,
            ..Allocation::default()
        }],
        call_sites: HashMap::new(),
    };
    within(signature.results.len(), limits::NESTING, "results of a function")?;
    for (formal, parameter) in signature.parameters.iter().zip(&function.parameters) {
        if function.is_kernel {
            body.names.bind(formal.declared.name, Binding::Parameter(parameter.offset));
        } else {
            lowered.parameters.push(body.formal(formal, false));
        }
    }
    lowered.results = signature.results.iter().map(|formal| body.formal(formal, true)).collect();
    body.statements(&mut Lexer::new(text, start))?;
    body.finish(lowered)
}

impl<'a> Body<'a, '_> {
    fn formal(&mut self, formal: &Formal<'a>, is_result: bool) -> Span {
        let Declared { name, element, .. } = formal.declared;
        let span = self.names.reserve_argument(formal.declared.size(), element.alignment);
        if !formal.in_register {
            self.names.bind(name, Binding::Argument(span.clone()));
            return span;
        }
        let slot = self.names.fresh();
        self.names.bind(name, Binding::Register(slot, element.ty));
        if is_result {
            self.register_results.push((slot, element.ty, span.clone()));
        } else {
            self.load_argument(slot, element.ty, &span);
        }
        span
    }

    fn statements(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        loop {
            self.source.ptx_line = lexer.line();
            self.guard = None;
            if lexer.eat('{') {
                self.names.open()?;
            } else if lexer.eat('}') {
                if !self.names.close() {
                    self.ret();
                    return Ok(());
                }
            } else if let Token::Directive(word) = lexer.token {
                lexer.advance();
                self.directive(word, lexer)?;
            } else if !lexer.eat(';') {
                self.label_or_instruction(lexer)?;
            }
            within(self.builder.program.code.len(), limits::INSTRUCTIONS, "instructions")?;
            within(self.names.registers as usize, limits::REGISTERS, "registers")?;
        }
    }

    fn directive(&mut self, word: &str, lexer: &mut Lexer<'a>) -> Result<()> {
        match word {
            "loc" => self.loc(lexer),
            "pragma" | "callprototype" | "calltargets" => lexer.skip_past(';'),
            "extern" => Ok(()),
            "reg" | "local" | "param" => {
                let element = Element::parse(lexer)?;
                lexer.list(';', |lexer| self.declare(word, element, lexer)).map(drop)
            }
            // The module's outline has read these already.
            "shared" | "global" | "const" => {
                while !matches!(lexer.token, Token::Mark(';') | Token::End) {
                    let symbol = self.builder.outline.statics.get(&lexer.position.offset);
                    if let (Token::Word(name), Some(&symbol)) = (lexer.advance(), symbol) {
                        self.names.bind(name, Binding::Symbol(symbol));
                    }
                }
                Ok(())
            }
            _ => Err(Error::unsupported(self.source.ptx_line, format!(".{word}"))),
        }
    }

    fn declare(&mut self, space: &str, element: Element, lexer: &mut Lexer<'a>) -> Result<()> {
        let declared = Declared::parse(lexer, element)?;
        let (name, len, element_size) = (declared.name, declared.size(), element.ty.bytes());
        let binding = match space {
            "reg" if len != element_size => {
                let what = format!("{name}, a register of several elements");
                return Err(Error::unsupported(self.source.ptx_line, what));
            }
            "reg" if lexer.eat('<') => {
                self.names.bind_family(name, lexer.count()?, element.ty);
                return lexer.expect('>');
            }
            "reg" => Binding::Register(self.names.fresh(), element.ty),
            "param" => Binding::Argument(self.names.reserve_argument(len, element.alignment)),
            _ => {
                self.locals.push(Allocation { name: name.into(), start: 0, len, element_size });
                within(self.locals.len(), limits::VARIABLES, "local variables")?;
                Binding::Local(self.locals.len() - 1)
            }
        };
        self.names.bind(name, binding);
        Ok(())
    }

    fn loc(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        let position = |lexer: &mut Lexer<'a>| -> Result<_> {
            Ok([lexer.count()?, lexer.count()?, lexer.count()?])
        };
        let here = position(lexer)?;
        let (inner, mut outer) = ((here[0], here[1]), (here[0], here[1]));
        while lexer.eat(',') {
            if lexer.word()? == "inlined_at" {
                let site = position(lexer)?;
                let caller = self.call_sites.get(&site).copied().unwrap_or((site[0], site[1]));
                // A function of the user's own file is the better place to point at.
                outer = if caller.0 == inner.0 && inner.1 != 0 { inner } else { caller };
            } else {
                Operand::parse(lexer)?;
            }
        }
        self.call_sites.insert(here, outer);
        self.source.is_exact =
            self.builder.marks_merges && here[1] != 0 && here[2] != 0 && outer.1 != 0;
        // Compilers give line 0 to code that they moved, for which the last line is the best guess.
        if outer.1 != 0 {
            self.source = Source { outer, inner, ..self.source };
        }
        Ok(())
    }

    fn label_or_instruction(&mut self, lexer: &mut Lexer<'a>) -> Result<()> {
        if lexer.eat('@') {
            let holds = !lexer.eat('!');
            self.guard = Some((self.register(lexer.word()?)?, holds));
        }
        let word = lexer.word()?;
        if self.guard.is_none() && lexer.eat(':') {
            if lexer.eat_token(Token::Directive("branchtargets")) {
                self.branch_tables.insert(word, lexer.list(';', Lexer::word)?);
            } else if !self.names.bind_label(word, self.builder.program.code.len() as Pc) {
                return Err(self.invalid(format!("the label `{word}` is defined twice")));
            }
            return Ok(());
        }
        self.opcode = word;
        let start = self.builder.program.code.len();
        let op = &mut Opcode::new(word);
        // An instruction that is lacking may have operands of a syntax that is lacking too.
        let operands = lexer.list(';', Operand::parse).map_err(|error| match op.name {
            "tex" | "tld4" | "suld" | "sust" | "sured" | "cp" => self.unsupported(),
            _ => error,
        })?;
        match op.name {
            "ld" | "ldu" | "st" | "atom" | "red" | "cp" | "fence" | "membar" => {
                self.memory(op, &operands)?;
            }
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "brkpt" => {
                self.control(op, &operands)?;
            }
            "bar" | "barrier" | "shfl" | "vote" | "match" | "redux" | "activemask" | "ldmatrix"
            | "mma" => self.warp(op, &operands)?,
            // Hints, and waits for other kernels, which the host runs in order.
            "nanosleep" | "griddepcontrol" | "prefetch" | "prefetchu" | "pmevent"
            | "applypriority" | "createpolicy" => {
                *op = Opcode::new("");
                self.emit(Op::Nothing, &[], &[]);
            }
            _ => {
                *op = Opcode::new("");
                self.arithmetic(&operands)?;
            }
        }
        if !op.is_spent() {
            return Err(self.unsupported());
        }
        if let Some(last) = self.builder.program.code[start..].last_mut() {
            last.is_counted = true;
        }
        Ok(())
    }

    pub(super) fn emit(&mut self, op: Op, outputs: &[Slot], inputs: &[Slot]) {
        self.builder.program.code.push(Instruction {
            op,
            guard: self.guard,
            outputs: outputs.into(),
            inputs: inputs.into(),
            rank: 0,
            is_counted: false,
            source: self.source,
        });
    }

    /// Emits a step with no effect but its result, which goes to a new register.
    pub(super) fn temporary(&mut self, op: Op, inputs: &[Slot]) -> Slot {
        let (slot, guard) = (self.names.fresh(), self.guard.take());
        self.emit(op, &[slot], inputs);
        self.guard = guard;
        slot
    }

    pub(super) fn unsupported(&self) -> Error {
        Error::unsupported(self.source.ptx_line, self.opcode)
    }

    pub(super) fn invalid(&self, message: impl Into<String>) -> Error {
        Error::syntax(self.source.ptx_line, message)
    }

    pub(super) fn wrong_operands(&self) -> Error {
        self.invalid(format!("`{}` does not take these operands", self.opcode))
    }

    fn finish(mut self, mut function: Function) -> Result<()> {
        let program = &mut self.builder.program;
        for Jump { pc, scope, labels } in self.jumps {
            let instruction = &mut program.code[pc];
            let line = instruction.source.ptx_line;
            let find = |label: &&str| {
                let missing = || Error::syntax(line, format!("there is no label `{label}`"));
                self.names.find_label(label, scope).ok_or_else(missing)
            };
            let targets = labels.iter().map(find).collect::<Result<Vec<_>>>()?;
            match &mut instruction.op {
                Op::Branch(target) => *target = targets[0],
                op => *op = Op::BranchTable(targets),
            }
        }
        self.locals[0].len = self.names.argument_bytes;
        for local in &mut self.locals {
            local.start = function.local_bytes;
            function.local_bytes += local.len.next_multiple_of(8);
        }
        within(function.local_bytes, limits::LOCAL_BYTES, "bytes of local memory")?;
        function.locals = program.locals.len()..program.locals.len() + self.locals.len();
        program.locals.append(&mut self.locals);

        let code = &mut program.code[function.start as usize..];
        layout::rank(code, function.start);
        layout::mark_inlined_lines(code);
        layout::mark_unobserved_atomics(code, self.names.registers);
        function.registers = layout::share_registers(code, function.start, self.names.registers);
        program.functions.push(function);
        Ok(())
    }
}
