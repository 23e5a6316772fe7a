//! Chooses the built-in parts that a source needs. Parsing them all takes longer than a small
//! kernel does.
//!
//! A wrong choice costs only time, since a source that misses a name is compiled again with all.

use super::headers::{PARTS, stand_in};
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

pub(super) fn all() -> Vec<&'static str> {
    PARTS.iter().map(|(name, _)| *name).collect()
}

pub(super) fn needed_by(source: &str, in_memory: &[(String, Arc<str>)]) -> Vec<&'static str> {
    let (mut pending, mut included) = (vec![(source, true)], HashSet::new());
    let mut words = BTreeSet::new();
    while let Some((text, is_users)) = pending.pop() {
        for line in without_comments(text).flat_map(str::lines) {
            // A pasted token can be any name, and so can one in a file.
            if is_users && line.contains("##") {
                return all();
            }
            if let Some(name) = included_name(line).filter(|name| included.insert(*name)) {
                let users = in_memory.iter().find(|(other, _)| other == name);
                let text = users.map(|(_, text)| (&**text, true));
                let Some(text) = text.or_else(|| Some((stand_in(name)?, false))) else {
                    return all();
                };
                pending.push(text);
            }
            words.extend(line.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
            words.extend(line.contains("<<<").then_some("cudaLaunchKernel"));
        }
    }
    let begins_a_word =
        |prefix| words.range(prefix..).next().is_some_and(|it| it.starts_with(prefix));
    let is_needed = |text: &'static str| {
        let lists = text.lines().map_while(|line| line.strip_prefix("//@"));
        lists.flat_map(str::split_whitespace).any(begins_a_word)
    };
    PARTS.iter().filter(|(_, text)| is_needed(text)).map(|(name, _)| *name).collect()
}

/// The stretches of `text` between its comments.
fn without_comments(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let mut slashes = text.match_indices('/').map(|(at, _)| text.split_at(at));
        let Some((code, comment)) = slashes.find(|(_, it)| it[1..].starts_with(['/', '*'])) else {
            return Some(text);
        };
        let end = if comment.starts_with("//") { "\n" } else { "*/" };
        rest = comment[2..].split_once(end).map(|(_, after)| after);
        Some(code)
    })
}

fn included_name(line: &str) -> Option<&str> {
    let operand = line.trim_start().strip_prefix('#')?.trim_start().strip_prefix("include")?;
    Some(operand.trim().trim_matches(['"', '<', '>']))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("x[threadIdx.x] = 1; // round\n/* max */", &[])]
    #[case("/**/ atomicAdd(x, 1 / expf(y));", &["atomics.h", "math.h"])]
    #[case("k<<<1, 1>>>();", &["host.h"])]
    #[case("#include <cstdint>", &[])]
    #[case("#include <cmath>", &["math.h"])]
    #[case("#include \"mine.h\"", &["vectors.h"])]
    #[case("# include \"file.h\"", &all())]
    #[case("#include <cuda_fp16.h>", &all())]
    #[case("a ## b", &all())]
    fn a_source_gets_the_parts_that_it_can_name(#[case] source: &str, #[case] parts: &[&str]) {
        let in_memory = [("mine.h".into(), "#include \"mine.h\"\nfloat4 x;".into())];
        assert_eq!(needed_by(source, &in_memory), parts);
    }
}
