//! Each exact form still gives the bits that a GPU gave. `examples/compare_gpu` makes the record.

use crate::support::forms::Form;
use std::collections::HashMap;

#[test]
fn each_form_gives_the_bits_that_a_gpu_gave() {
    let lines = include_str!("../recorded.txt").lines();
    let recorded: HashMap<_, _> = lines.filter_map(|line| line.split_once(' ')).collect();
    let differs = |form: &Form| {
        let digest = form.digest(&form.interpret().unwrap()).map(|digest| format!("{digest:08x}"));
        digest.as_deref() != recorded.get(form.name.as_str()).copied()
    };
    let wrong: Vec<_> = Form::all().into_iter().filter(differs).map(|form| form.name).collect();
    assert_eq!(wrong, [""; 0]);
}
