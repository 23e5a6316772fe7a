//! What the interpreter has to tell: its findings, and what a kernel printed.

use crate::{Finding, FindingKind, InstructionBudget};
use gangway_compiler::variable_name;
use gangway_ptx::{self as ptx, Owner};
use std::io::Write;

/// The finding in the simulator's words, without the name of the memory that it is about.
pub(crate) fn describe(found: &ptx::Finding, budget: InstructionBudget) -> Finding {
    let kind = match found.kind {
        ptx::FindingKind::OutOfBounds => FindingKind::OutOfBounds,
        ptx::FindingKind::Misaligned => FindingKind::Misaligned,
        ptx::FindingKind::ReadOnly => FindingKind::ReadOnly,
        ptx::FindingKind::NeverWritten => FindingKind::NeverWritten,
        ptx::FindingKind::Race => FindingKind::Race,
        ptx::FindingKind::Divergence => FindingKind::Divergence,
        ptx::FindingKind::Budget => FindingKind::NeverEnds,
        _ => FindingKind::KernelFailed,
    };
    let mut place = found.place.clone();
    if let Some(place) =
        place.as_mut().filter(|it| !matches!(it.owner, Owner::View(_) | Owner::Lent))
    {
        place.name = variable_name(&place.name);
    }
    let (mut finding, detail) = match (&place, &*found.detail) {
        (Some(place), detail) => (Finding::new(kind, place), detail),
        (None, "") => (Finding::new(kind, found.kind), ""),
        (None, detail) => (Finding::new(kind, detail), ""),
    };
    finding = finding.line(&found.site);
    if let Some(other) = &found.other {
        let link = if kind == FindingKind::NeverWritten { "and used" } else { "and" };
        finding = finding.line(format_args!("{link} {other}"));
    }
    if !detail.is_empty() {
        finding = finding.line(detail);
    }
    // The first element of a vector can lie within bounds.
    if let Some(place) = place.as_ref().filter(|_| kind == FindingKind::OutOfBounds)
        && (2..place.size).contains(&place.element_size)
    {
        let first = place.element();
        let end = first.saturating_add_unsigned(place.size / place.element_size);
        finding = finding.line(format_args!("the access is of elements {first}..{end}"));
    }
    if kind == FindingKind::NeverEnds {
        return finding.line(format_args!(
            "if it only needs longer, raise {} with `Options::instruction_budget`",
            budget
        ));
    }
    finding
}

/// A GPU's driver writes a kernel's `printf` to the process's standard output too.
pub(crate) fn print(output: &str) {
    if !output.is_empty() {
        _ = std::io::stdout().write_all(output.as_bytes());
    }
}
