//! Writing a graph for Graphviz.

use super::Graph;
use super::program::Program;
use crate::refuse;
use crate::work::{Argument, Home, Node, Op, Pair, ViewId};
use gangway_core::{Access, ByteSize, DType, Error, Result, Scalar};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// How much a DOT dump says of each node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DotDetail {
    /// Its name, and the size of a copy or fill.
    #[default]
    Brief,
    /// Also its operands, its grid and the line that recorded it. Needs
    /// [debug mode](crate::GraphBuilder::debug).
    Verbose,
}

impl Graph {
    /// The nodes and edges in Graphviz's DOT language.
    pub fn to_dot(&self, detail: DotDetail) -> Result<String> {
        let program = self.program()?;
        if detail == DotDetail::Verbose && !self.settings.debug {
            refuse!(WrongState, "a verbose dump needs a graph that was made with `debug`");
        }
        let mut dot =
            String::from("digraph gangway {\n  node [shape=box, fontname=\"sans-serif\"];\n");
        let mut storages = FxHashMap::default();
        for (index, (node, step)) in program.tape.nodes.iter().zip(&program.steps).enumerate() {
            let mut lines = vec![title(program, node)];
            if detail == DotDetail::Verbose {
                let mut describe = |operand| describe(program, operand, &mut storages);
                match &node.op {
                    Op::Launch { kernel, config, args, .. } => {
                        let groups = node.op.groups();
                        let params =
                            groups.flat_map(|it| it.operands().map(move |at| (it.param, at)));
                        let variables = kernel.variables().iter().map(|it| &it.param);
                        let named =
                            params.chain(variables.zip(args.len() - kernel.variables().len()..));
                        lines.extend(named.map(|(param, at)| {
                            format!("{}: {}", param.name(), describe(args[at]))
                        }));
                        lines.push(format!("grid {:?}, block {:?}", config.grid, config.block));
                    }
                    Op::Foreign { args, .. } => lines.extend(args.iter().copied().map(describe)),
                    op => lines.extend(op.buffers().into_iter().map(|(at, access)| {
                        describe(Argument::Buffer { at, access, alignment: 1 })
                    })),
                }
                if let Op::Fill { value, .. } = node.op {
                    lines.push(number(value.scalar));
                }
                lines.push(node.origin.to_string());
            }
            let lines: Vec<_> = lines.iter().map(|line| escape(line)).collect();
            dot += &format!("  n{index} [label=\"{}\"];\n", lines.join("\\n"));
            dot.extend(step.after.iter().map(|earlier| format!("  n{} -> n{index};\n", earlier.0)));
        }
        Ok(dot + "}\n")
    }

    /// Writes [`to_dot`](Self::to_dot) to a file of this capture's own in `folder`, which is created
    /// if need be. Returns the file's path.
    pub fn write_dot(&self, folder: impl AsRef<Path>, detail: DotDetail) -> Result<PathBuf> {
        let dot = self.to_dot(detail)?;
        let path = folder.as_ref().join(format!("graph-{}.dot", self.program()?.id));
        let written = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&path, dot));
        written
            .map_err(|error| Error::from(error).context(format!("writing {}", path.display())))?;
        Ok(path)
    }
}

fn title(program: &Program, node: &Node) -> String {
    let name = node.op.name();
    match node.op {
        Op::Copy(Pair { to, .. }) | Op::Fill { to, .. } => {
            format!("{name} {}", ByteSize::new(program.tape.bindings[to].len))
        }
        Op::CopyRows(ref copy) => {
            format!("{name} {} x {}", copy.rows.count(), ByteSize::new(copy.rows.len))
        }
        _ => name.into(),
    }
}

/// Storages are numbered in the order met, so that a dump is the same from run to run.
fn describe(
    program: &Program,
    operand: Argument<ViewId>,
    storages: &mut FxHashMap<Home, usize>,
) -> String {
    let (view, access) = match operand {
        Argument::Buffer { at, access, .. } => (&program.tape.bindings[at], access),
        Argument::Constant(constant) => return number(constant.scalar),
        Argument::Empty => return "empty".into(),
    };
    let verb = match access {
        Access::Read => "reads",
        Access::Write => "writes",
        Access::ReadWrite => "updates",
    };
    let home = match program.tape.bindings.bound(view.at.home) {
        Some(bound) => {
            let next = storages.len();
            format!("{} #{}", bound.storage.place(), storages.entry(view.at.home).or_insert(next))
        }
        None => "scratch".into(),
    };
    format!("{verb} {home} [{:?}]", view.bytes())
}

fn number(scalar: Scalar) -> String {
    let (dtype, bits) = (scalar.dtype(), scalar.bits());
    let spare = 64 - dtype.bits();
    match dtype {
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => bits.to_string(),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
            ((bits as i64) << spare >> spare).to_string()
        }
        DType::F32 => format!("{:?}", f32::from_bits(bits as u32)),
        _ => format!("{dtype} {bits:#x}"),
    }
}

fn escape(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\\' => format!("\\{letter}"),
        '&' => "&amp;".into(),
        _ if letter.is_control() => char::REPLACEMENT_CHARACTER.into(),
        _ => letter.into(),
    };
    text.chars().map(escape).collect()
}
