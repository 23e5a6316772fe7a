//! What PTX text tells about its kernels.
//!
//! It scans the text and does not parse it, because it must take all that a driver does. The parser
//! in `gangway-ptx` would also bring the whole interpreter into every GPU build.

use crate::image::Entry;
use gangway_core::kernel::{CompiledParam, ParamClass};
use gangway_core::{ByteSize, sort};
use std::collections::HashMap;

/// The kernels of a PTX file by their symbols. Any function that a kernel might call counts as part
/// of it. Other text has none.
pub(crate) fn entries(ptx: &str) -> HashMap<String, Entry> {
    let text = without_comments(ptx);
    let mut starts: Vec<_> = [".entry", ".func"]
        .into_iter()
        .flat_map(|keyword| text.match_indices(keyword))
        .filter(|&(at, keyword)| !text[at + keyword.len()..].starts_with(is_in_name))
        .map(|(at, _)| at)
        .chain([text.len()])
        .collect();
    sort::by(&mut starts, Ord::cmp);
    let items = || starts.windows(2).map(|pair| &text[pair[0]..pair[1]]);
    let waits = |item: &str| item.contains("griddepcontrol.wait");
    let loads = |item: &str| item.contains(".nc.") || item.contains("ldu.");
    let functions = || items().filter(|item| item.starts_with(".func"));
    let (callee_waits, callee_loads) = (functions().any(waits), functions().any(loads));

    let mut entries = HashMap::new();
    for item in items().filter_map(|item| item.strip_prefix(".entry")).map(str::trim_start) {
        let (name, rest) = item.split_at(item.find(|it| !is_in_name(it)).unwrap_or(item.len()));
        let list = rest.trim_start().strip_prefix('(').and_then(|rest| rest.split_once(')'));
        let params = list.map_or("", |(list, _)| list).split(',');
        let calls = rest.contains("call");
        let entry = Entry {
            params: params.filter(|param| !param.trim().is_empty()).map(parse_param).collect(),
            waits: waits(rest) || calls && callee_waits,
            has_read_only_loads: loads(rest) || calls && callee_loads,
        };
        entries.insert(name.to_owned(), entry);
    }
    entries
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$' | '%')
}

/// Reads one such as `.param .align 8 .b8 name[16]`.
fn parse_param(text: &str) -> Option<CompiledParam> {
    let directives = || text.split('.').skip(1).filter_map(|it| it.split_whitespace().next());
    let (class, bits) = directives().find_map(|directive| {
        let class = match directive.split_at_checked(1)?.0 {
            "u" | "s" => ParamClass::Integer,
            "f" => ParamClass::Float,
            "b" => ParamClass::Unknown,
            _ => return None,
        };
        Some((class, directive[1..].parse::<usize>().ok()?))
    })?;
    let lanes = directives().filter_map(|it| it.strip_prefix('v'));
    let lens = text.split('[').skip(1).map(|it| it.trim_end().trim_end_matches(']').trim());
    let count =
        lanes.chain(lens).try_fold(1_usize, |all, len| all.checked_mul(len.parse().ok()?))?;
    let class = match class {
        _ if directives().any(|directive| directive == "ptr") => ParamClass::Integer,
        class if count == 1 => class,
        _ => ParamClass::Unknown,
    };
    Some(CompiledParam::new(ByteSize::new(count.checked_mul(bits / 8)?), class))
}

/// Strings go too, since a file's name can hold anything.
fn without_comments(mut text: &str) -> String {
    let mut kept = String::with_capacity(text.len());
    while let Some(at) = text.bytes().position(|byte| matches!(byte, b'/' | b'"')) {
        let (open, close) = match &text.as_bytes()[at..] {
            [b'/', b'/', ..] => (2, "\n"),
            [b'/', b'*', ..] => (2, "*/"),
            [b'"', ..] => (1, "\""),
            _ => (1, ""),
        };
        kept.extend([&text[..at], " "]);
        text = text[at + open..].split_once(close).map_or("", |(_, rest)| rest);
    }
    kept + text
}

#[cfg(test)]
mod tests {
    use super::ParamClass::{Float, Integer, Unknown};
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("k {}", Some(vec![]))]
    #[case("k()\r\n{}", Some(vec![]))]
    #[case("k(.param .u32 a, // b, c)\n.param.f64 d)", Some(vec![(4, Integer), (8, Float)]))]
    #[case("k (.param .b64 .ptr.global.align 16 a /* , */)", Some(vec![(8, Integer)]))]
    #[case("k(.param .align 8 .b8 f32[24], .param .b32 b)", Some(vec![(24, Unknown), (4, Unknown)]))]
    #[case("k(.param .v2 .f32 a, .param .u16 b[2][3])", Some(vec![(8, Unknown), (12, Unknown)]))]
    #[case("k(.param .texref a)", None)]
    fn parameters_are_read(#[case] head: &str, #[case] expected: Option<Vec<(usize, ParamClass)>>) {
        let text = format!(".file 1 \"a//.entry x\"\n// .entry y\n.visible .entry {head}");
        let entries = entries(&text);
        assert_eq!(entries.len(), 1);
        let params = entries["k"].params.as_ref();
        let found = params.map(|all| all.iter().map(|it| (it.size.get(), it.class)).collect());
        assert_eq!(found, expected);
    }

    #[test]
    fn a_kernel_has_the_instructions_of_what_it_calls() {
        let entries = entries(
            ".entry plain() { ret; /* griddepcontrol.wait; */ }
             .func helper() { ld.global.nc.f32 a, [b]; }
             .entry caller() { griddepcontrol.wait; call.uni helper; }",
        );
        let facts = |name: &str| (entries[name].waits, entries[name].has_read_only_loads);
        assert_eq!([facts("plain"), facts("caller")], [(false, false), (true, true)]);
    }
}
