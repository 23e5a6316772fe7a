//! The pickle stack machine, for protocols 2 to 5. It builds a graph of values and runs nothing.

use super::{Dialect, Object, Pickle, Value};
use crate::Limit;
use crate::format::cursor::Cursor;
use gangway_core::{Error, Result};
use std::collections::HashMap;

/// The opcodes, under Python's names.
mod op {
    pub(super) const MARK: u8 = b'(';
    pub(super) const STOP: u8 = b'.';
    pub(super) const POP: u8 = b'0';
    pub(super) const POP_MARK: u8 = b'1';
    pub(super) const BINFLOAT: u8 = b'G';
    pub(super) const BININT: u8 = b'J';
    pub(super) const BININT1: u8 = b'K';
    pub(super) const BININT2: u8 = b'M';
    pub(super) const NONE: u8 = b'N';
    pub(super) const BINPERSID: u8 = b'Q';
    pub(super) const REDUCE: u8 = b'R';
    pub(super) const BINSTRING: u8 = b'T';
    pub(super) const SHORT_BINSTRING: u8 = b'U';
    pub(super) const BINUNICODE: u8 = b'X';
    pub(super) const BINBYTES: u8 = b'B';
    pub(super) const SHORT_BINBYTES: u8 = b'C';
    pub(super) const APPEND: u8 = b'a';
    pub(super) const BUILD: u8 = b'b';
    pub(super) const GLOBAL: u8 = b'c';
    pub(super) const APPENDS: u8 = b'e';
    pub(super) const BINGET: u8 = b'h';
    pub(super) const INST: u8 = b'i';
    pub(super) const LONG_BINGET: u8 = b'j';
    pub(super) const BINPUT: u8 = b'q';
    pub(super) const LONG_BINPUT: u8 = b'r';
    pub(super) const SETITEM: u8 = b's';
    pub(super) const TUPLE: u8 = b't';
    pub(super) const SETITEMS: u8 = b'u';
    pub(super) const EMPTY_TUPLE: u8 = b')';
    pub(super) const EMPTY_LIST: u8 = b']';
    pub(super) const EMPTY_DICT: u8 = b'}';
    pub(super) const PROTO: u8 = 0x80;
    pub(super) const NEWOBJ: u8 = 0x81;
    pub(super) const TUPLE1: u8 = 0x85;
    pub(super) const TUPLE3: u8 = 0x87;
    pub(super) const NEWTRUE: u8 = 0x88;
    pub(super) const NEWFALSE: u8 = 0x89;
    pub(super) const LONG1: u8 = 0x8A;
    pub(super) const LONG4: u8 = 0x8B;
    pub(super) const SHORT_BINUNICODE: u8 = 0x8C;
    pub(super) const BINUNICODE8: u8 = 0x8D;
    pub(super) const BINBYTES8: u8 = 0x8E;
    pub(super) const EMPTY_SET: u8 = 0x8F;
    pub(super) const ADDITEMS: u8 = 0x90;
    pub(super) const FROZENSET: u8 = 0x91;
    pub(super) const STACK_GLOBAL: u8 = 0x93;
    pub(super) const MEMOIZE: u8 = 0x94;
    pub(super) const FRAME: u8 = 0x95;
    pub(super) const BYTEARRAY8: u8 = 0x96;
}

/// Gives the pickle's objects, and the value that it stands for.
pub(super) async fn run<D: Dialect>(cursor: Cursor<'_>) -> Result<(Pickle<D>, Value)> {
    let mut machine = Machine {
        cursor,
        pickle: Pickle(Vec::new()),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        steps: 0,
    };
    loop {
        machine.count(1)?;
        let [opcode] = machine.cursor.array().await?;
        if opcode == op::STOP {
            let root = machine.pop()?;
            return Ok((machine.pickle, root));
        }
        machine.step(opcode).await?;
    }
}

struct Machine<'a, D: Dialect> {
    cursor: Cursor<'a>,
    pickle: Pickle<D>,
    stack: Vec<Value>,
    /// The height of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Value>,
    /// Opcodes run and values copied. Each takes a bounded amount of memory.
    steps: u64,
}

impl<D: Dialect> Machine<'_, D> {
    /// Runs an opcode, which may have an operand in the file.
    async fn step(&mut self, opcode: u8) -> Result<()> {
        use op::*;
        let operand = match opcode {
            PROTO | BININT1 | BINGET | BINPUT | LONG1 | SHORT_BINSTRING | SHORT_BINBYTES
            | SHORT_BINUNICODE => self.cursor.unsigned::<1>().await?,
            BININT2 => self.cursor.unsigned::<2>().await?,
            BININT | LONG_BINGET | LONG_BINPUT | LONG4 | BINSTRING | BINBYTES | BINUNICODE => {
                self.cursor.unsigned::<4>().await?
            }
            FRAME | BINFLOAT | BINBYTES8 | BINUNICODE8 | BYTEARRAY8 => {
                self.cursor.unsigned::<8>().await?
            }
            _ => 0,
        };
        let value = match opcode {
            LONG1 | LONG4 => self.long(operand).await?,
            SHORT_BINUNICODE | BINUNICODE | BINUNICODE8 => self.text(operand).await?,
            SHORT_BINSTRING | BINSTRING | SHORT_BINBYTES | BINBYTES | BINBYTES8 | BYTEARRAY8 => {
                self.bytes(operand).await?
            }
            GLOBAL | INST => {
                let (module, name) = (self.line().await?, self.line().await?);
                let global = self.global(&format!("{module}.{name}"))?;
                if opcode == INST {
                    return Err(self.unknown(opcode));
                }
                global
            }
            _ => return self.apply(opcode, operand),
        };
        self.stack.push(value);
        Ok(())
    }

    /// Runs an opcode that needs no more of the file.
    fn apply(&mut self, opcode: u8, operand: u64) -> Result<()> {
        use op::*;
        let value = match opcode {
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT | BININT1 | BININT2 => Value::Int((operand as i32).into()),
            BINFLOAT => Value::Float(f64::from_bits(operand.swap_bytes())),
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => self.add(Object::Sequence(Vec::new())),
            EMPTY_DICT => self.add(Object::Dict(Vec::new())),
            TUPLE | FROZENSET => {
                let items = self.pop_to_mark()?;
                self.add(Object::Sequence(items))
            }
            TUPLE1..=TUPLE3 => {
                let items = self.pop_many(usize::from(opcode - TUPLE1) + 1)?;
                self.add(Object::Sequence(items))
            }
            BINGET | LONG_BINGET => *self.memo.get(&operand).ok_or_else(|| {
                self.cursor.damaged(format!("the pickle has no memo {operand} to refer to"))
            })?,
            BINPERSID => {
                let id = self.pop()?;
                self.add(Object::Persistent(id))
            }
            STACK_GLOBAL => self.stack_global()?,
            REDUCE | NEWOBJ => self.call()?,
            _ => return self.modify(opcode, operand),
        };
        self.stack.push(value);
        Ok(())
    }

    /// Runs an opcode that gives no new value.
    fn modify(&mut self, opcode: u8, operand: u64) -> Result<()> {
        use op::*;
        match opcode {
            PROTO | FRAME => {}
            MARK => self.marks.push(self.stack.len()),
            POP => drop(self.pop()?),
            POP_MARK => drop(self.pop_to_mark()?),
            BINPUT | LONG_BINPUT | MEMOIZE => {
                let key = if opcode == MEMOIZE { self.memo.len() as u64 } else { operand };
                self.memo.insert(key, self.top()?);
            }
            APPEND | APPENDS | ADDITEMS => {
                let new = if opcode == APPEND { self.pop_many(1) } else { self.pop_to_mark() }?;
                match self.top_object()? {
                    Some(Object::Sequence(items)) => items.extend(new),
                    _ => return Err(self.cursor.damaged("the pickle appends to what is no list")),
                }
            }
            SETITEM | SETITEMS => {
                let new = if opcode == SETITEM { self.pop_many(2) } else { self.pop_to_mark() }?;
                match self.top_object()? {
                    Some(Object::Dict(items)) if new.len().is_multiple_of(2) => items.extend(new),
                    _ => return Err(self.cursor.damaged("the pickle sets a key of no dictionary")),
                }
            }
            BUILD => {
                let new = self.pop()?;
                match self.top_object()? {
                    Some(Object::Call { state, .. }) => *state = new,
                    // A state dict's attributes hold only the versions of its modules.
                    Some(Object::Dict(_)) => {}
                    _ => return Err(self.cursor.damaged("the pickle sets the state of no object")),
                }
            }
            _ => return Err(self.unknown(opcode)),
        }
        Ok(())
    }

    async fn long(&mut self, len: u64) -> Result<Value> {
        let bytes = self.cursor.take(len).await?;
        let mut wide = [if bytes.last().is_some_and(|&top| top >= 0x80) { 0xFF } else { 0 }; 16];
        let fits = wide.get_mut(..bytes.len()).map(|low| low.copy_from_slice(bytes));
        let number = fits.map(|()| i128::from_le_bytes(wide));
        Ok(match number.map(i64::try_from) {
            Some(Ok(number)) => Value::Int(number),
            _ => self.add(Object::LargeInt(number)),
        })
    }

    async fn text(&mut self, len: u64) -> Result<Value> {
        let start = self.cursor.position();
        let object = match str::from_utf8(self.cursor.take(len).await?) {
            Ok(text) => Object::Text(text.into()),
            // Python writes lone surrogates, which it has for file names that are not UTF-8.
            Err(_) => Object::Bytes { range: start..start + len, short: None },
        };
        Ok(self.add(object))
    }

    async fn bytes(&mut self, len: u64) -> Result<Value> {
        const MOST_KEPT: u64 = 255;
        let start = self.cursor.position();
        let short = match len {
            ..=MOST_KEPT => Some(self.cursor.take(len).await?.into()),
            _ => self.cursor.skip(len).map(|_| None)?,
        };
        Ok(self.add(Object::Bytes { range: start..start + len, short }))
    }

    async fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        loop {
            match self.cursor.array().await? {
                [b'\n'] => return Ok(String::from_utf8_lossy(&line).into_owned()),
                [byte] => line.push(byte),
            }
            self.cursor.check(Limit::NameBytes, line.len() as u64)?;
        }
    }

    fn stack_global(&mut self) -> Result<Value> {
        let (name, module) = (self.pop()?, self.pop()?);
        match (self.pickle.text(module), self.pickle.text(name)) {
            (Some(module), Some(name)) => self.global(&format!("{module}.{name}")),
            _ => Err(self.cursor.damaged("the pickle names a callable with what is no text")),
        }
    }

    fn global(&mut self, name: &str) -> Result<Value> {
        let object = match name {
            "collections.OrderedDict" | "collections.Counter" => Object::DictClass,
            _ => Object::Global(D::global(name).map_err(|it| self.cursor.file.refuse(it))?),
        };
        Ok(self.add(object))
    }

    fn call(&mut self) -> Result<Value> {
        let (arguments, callable) = (self.pop()?, self.pop()?);
        let object = match self.pickle.object(callable) {
            Some(&Object::Global(callable)) => {
                Some(Object::Call { callable, arguments, state: Value::None })
            }
            Some(Object::DictClass) => self.initial_items(arguments).map(Object::Dict),
            _ => None,
        };
        let object = object.ok_or_else(|| self.cursor.damaged("the pickle makes a bad call"))?;
        if let Object::Dict(items) = &object {
            self.count(items.len())?;
        }
        Ok(self.add(object))
    }

    /// What a dictionary's class is called with: nothing, a dictionary, or a list of pairs.
    fn initial_items(&self, arguments: Value) -> Option<Vec<Value>> {
        let pair = |&pair| <[Value; 2]>::try_from(self.pickle.sequence(pair)?).ok();
        match *self.pickle.sequence(arguments)? {
            [] => Some(Vec::new()),
            [initial] => match self.pickle.object(initial)? {
                Object::Dict(items) => Some(items.clone()),
                Object::Sequence(pairs) => {
                    Some(pairs.iter().map(pair).collect::<Option<Vec<_>>>()?.into_flattened())
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn count(&mut self, steps: usize) -> Result<()> {
        self.steps += steps as u64;
        self.cursor.check(Limit::Values, self.steps)
    }

    fn add(&mut self, object: Object<D::Global>) -> Value {
        self.pickle.0.push(object);
        Value::Object(self.pickle.0.len() - 1)
    }

    /// Where the top `count` values start. They must all be above the last mark.
    fn start_of(&self, count: usize) -> Result<usize> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self.stack.len().checked_sub(count).filter(|&start| start >= floor);
        start.ok_or_else(|| self.cursor.damaged("the pickle takes a value that it has not given"))
    }

    fn top(&self) -> Result<Value> {
        Ok(self.stack[self.start_of(1)?])
    }

    fn top_object(&mut self) -> Result<Option<&mut Object<D::Global>>> {
        Ok(if let Value::Object(index) = self.top()? { self.pickle.0.get_mut(index) } else { None })
    }

    fn pop(&mut self) -> Result<Value> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Value>> {
        let start = self.start_of(count)?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Value>> {
        let mark = self.marks.pop();
        let start = mark.ok_or_else(|| self.cursor.damaged("the pickle lacks a mark"))?;
        Ok(self.stack.drain(start..).collect())
    }

    fn unknown(&self, opcode: u8) -> Error {
        self.cursor.damaged(format!("the pickle has the unexpected opcode {opcode:#04x}"))
    }
}
