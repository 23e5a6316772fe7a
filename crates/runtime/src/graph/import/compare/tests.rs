use super::*;
use crate::graph::CaptureWarning::{LookAlike, TiedInputs, UnusedInput};
use EndPointers::{Absent, Present, Unknown};
use rstest::rstest;

const A: u64 = 0x7f00_1000_0000;
const B: u64 = 0x7f00_2000_0100;

fn kernel(params: Vec<u8>) -> ImportedNode {
    ImportedNode::new("kernel `k`", "grid 1", params)
}

fn span(first: u64, second: u64, end_pointers: EndPointers) -> Span {
    Span { starts: [first, second], len: 64, end_pointers }
}

/// The input and the offset of the word, if it is a pointer, and the warnings.
type Verdict = (Option<(usize, usize)>, Vec<CaptureWarning>);

fn judge(words: [u64; 2], spans: &[Span]) -> Result<Verdict> {
    let [a, b] = words.map(|word| [kernel(word.to_ne_bytes().into())]);
    let (found, warnings) = compare([&a, &b], spans)?;
    let pointer = found.nodes.first().map(|node| &node.pointers[0]);
    Ok((pointer.map(|it| (it.input, it.offset)), warnings))
}

const UNUSED: CaptureWarning = UnusedInput { input: 0 };
const SUSPECT: CaptureWarning = LookAlike { input: 0, node: 0 };

#[rstest]
#[case::start([A, B], Unknown, Some(0), &[])]
#[case::last_byte([A + 63, B + 63], Unknown, Some(63), &[])]
#[case::end([A + 64, B + 64], Present, Some(64), &[])]
#[case::next_buffer([A + 64, B + 64], Absent, None, &[UNUSED])]
#[case::next_buffer_in_one_capture([A + 64, B + 4096], Unknown, None, &[UNUSED])]
#[case::past_the_end([A + 65, B + 65], Present, None, &[UNUSED])]
#[case::before_the_start([A - 1, B - 1], Present, None, &[UNUSED])]
#[case::a_number([A + 8, A + 8], Unknown, None, &[UNUSED, SUSPECT])]
#[case::only_in_the_first([A, 0], Unknown, None, &[UNUSED, SUSPECT])]
#[case::only_in_the_second([0, B], Unknown, None, &[UNUSED])]
#[case::other_offsets([A + 8, B + 16], Unknown, None, &[UNUSED, SUSPECT])]
fn one_word(
    #[case] words: [u64; 2],
    #[case] ends: EndPointers,
    #[case] offset: Option<usize>,
    #[case] warnings: &[CaptureWarning],
) -> Result<()> {
    let expected = (offset.map(|offset| (0, offset)), warnings.to_vec());
    assert_eq!(judge(words, &[span(A, B, ends)])?, expected);
    Ok(())
}

#[test]
fn a_word_at_the_end_needs_the_callers_word() {
    let error = judge([A + 64, B + 64], &[span(A, B, Unknown)]).unwrap_err().to_string();
    assert!(error.contains("node 0 (kernel `k`)") && error.contains("end_pointers"), "{error}");
}

#[rstest]
#[case::neighbours_in_both([64, 64], Unknown, (1, 0), TiedInputs { inputs: [0, 1] })]
#[case::neighbours_with_no_end_pointers([64, 64], Absent, (1, 0), UNUSED)]
#[case::neighbours_in_the_first([64, 128], Present, (0, 64), UnusedInput { input: 1 })]
#[case::overlapping_in_both([32, 32], Absent, (1, 32), UNUSED)]
fn a_word_at_the_end_of_one_input_and_in_another(
    #[case] distances: [u64; 2],
    #[case] ends: EndPointers,
    #[case] pointer: (usize, usize),
    #[case] warning: CaptureWarning,
) -> Result<()> {
    let spans = [span(A, B, ends), span(A + distances[0], B + distances[1], ends)];
    assert_eq!(judge([A + 64, B + 64], &spans)?, (Some(pointer), vec![warning]));
    Ok(())
}

#[test]
fn overlapping_inputs_are_tied_only_if_both_captures_overlap_alike() -> Result<()> {
    let with =
        |second| judge([A + 40, B + 40], &[span(A, B, Absent), span(A + 32, second, Absent)]);
    assert_eq!(with(B + 32)?, (Some((0, 40)), vec![TiedInputs { inputs: [0, 1] }]));
    assert_eq!(with(B + 16)?, (Some((0, 40)), vec![UnusedInput { input: 1 }]));
    Ok(())
}

#[rstest]
#[case::name(|nodes: &mut Vec<ImportedNode>| nodes[1].name = "copy".into(), "the second has copy")]
#[case::settings(|nodes: &mut Vec<ImportedNode>| nodes[1].settings = "grid 2".into(), "has grid 2")]
#[case::params(|nodes: &mut Vec<ImportedNode>| nodes[1].params.push(0), "0 bytes of parameters")]
#[case::edges(|nodes: &mut Vec<ImportedNode>| nodes[1].after.push(NodeIndex(0)), "[0] in the second")]
#[case::fewer(|nodes: &mut Vec<ImportedNode>| nodes.truncate(1), "only the first")]
fn another_structure_is_refused(#[case] change: fn(&mut Vec<ImportedNode>), #[case] text: &str) {
    let first = vec![kernel(Vec::new()); 2];
    let mut second = first.clone();
    change(&mut second);
    let error = compare([&first, &second], &[]).unwrap_err().to_string();
    assert!(error.contains("node 1 (kernel `k`)") && error.contains(text), "{error}");
}

/// Pointers are planted at any byte among noise, which differs between the captures in places.
#[test]
fn every_planted_pointer_is_found_and_nothing_else() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    let spans = Vec::from_iter((0..500).map(|it| span(A + 64 * it, B + 128 * it, Present)));
    for _ in 0..50 {
        let (mut params, mut planted) = ([Vec::new(), Vec::new()], Vec::new());
        for _ in 0..20 {
            for _ in 0..random.usize(..12) {
                let byte = random.u8(..);
                params[0].push(byte);
                params[1].push(if random.bool() { byte } else { random.u8(..) });
            }
            let (input, offset) = (random.usize(..spans.len()), random.usize(..=64));
            planted.push(Pointer { at: params[0].len(), input, offset });
            for (params, start) in params.iter_mut().zip(spans[input].starts) {
                params.extend((start + offset as u64).to_ne_bytes());
            }
        }
        let [a, b] = params.map(|params| [kernel(params)]);
        assert_eq!(compare([&a, &b], &spans)?.0.nodes[0].pointers, planted);
    }
    Ok(())
}
