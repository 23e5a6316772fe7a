//! Paddle's inference models.

use crate::fuzz::targets::InMemory;
use crate::samples::{bytes_of, describe, expected, loaded, sample};
use crate::{Folder, names_at, refusal};
use gangway::Place;
use gangway_params::{
    Checkpoint, CheckpointError, Defect, Limit, PaddleModel, ParameterSync, Selection,
};
use rstest::rstest;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::PathBuf;

const PIR: &str = "paddle/model.json";
const PDMODEL: &str = "pdmodel/model.pdmodel";

/// Writes a model, and gives the path of its parameters.
fn write(folder: &Folder, program: impl AsRef<[u8]>, parameters: impl AsRef<[u8]>) -> PathBuf {
    folder.write("model.json", program);
    folder.write("model.pdiparams", parameters)
}

fn parameters() -> Vec<u8> {
    bytes_of("paddle/model.pdiparams")
}

/// The sample's PIR program, with a change to the operations of its main block.
fn edited(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    let mut program: Value = serde_json::from_slice(&bytes_of(PIR)).unwrap();
    edit(program["program"]["regions"][0]["blocks"][0]["ops"].as_array_mut().unwrap());
    program.to_string()
}

fn parameter(name: &str) -> Value {
    json!({"#": "p", "A": [0, 1, 1, name], "O": {"%": 1000}})
}

/// The samples have one weight that only an `if` uses, and one in an `if` inside a `while`.
#[rstest]
fn every_selection_brings_every_weight_to_the_device(
    #[values("paddle/model.pdiparams", "pdmodel/model.pdiparams")] name: &str,
) {
    let PaddleModel { program, scope, .. } = PaddleModel::open(sample(name)).unwrap();
    let ctx = gangway::open("sim").unwrap();
    for selection in
        [Selection::MainBlock(&program), Selection::WholeScope, Selection::AllBlocks(&program)]
    {
        let mut scope = scope.clone();
        let report = ParameterSync::new(selection).run(&mut scope, &ctx).unwrap();
        let on_device = scope.tensors().filter(|(_, tensor)| tensor.place() == Place::Device);
        let found: BTreeMap<_, _> =
            on_device.map(|(key, it)| (key.clone(), describe(it))).collect();
        assert_eq!(found, expected(name), "{selection:?}");
        if let Selection::MainBlock(_) = selection {
            let order: Vec<_> = report.moved.iter().map(|entry| &entry.name).collect();
            assert_eq!(order, ["w_2", "w_10", "in_if", "in_while"]);
        }
    }
}

#[test]
fn the_main_block_leaves_a_weight_that_nothing_uses() {
    let folder = Folder::new();
    let program = edited(|ops| ops.retain(|op| op["#"] != "1.while"));
    let mut model = PaddleModel::open(write(&folder, program, parameters())).unwrap();
    let ctx = gangway::open("sim").unwrap();
    let moved = |selection, scope: &mut _| {
        let report = ParameterSync::new(selection).run(scope, &ctx).unwrap();
        report.moved.into_iter().map(|entry| entry.name).collect::<Vec<_>>()
    };
    assert_eq!(
        moved(Selection::MainBlock(&model.program), &mut model.scope),
        ["w_2", "w_10", "in_if"]
    );
    assert_eq!(moved(Selection::AllBlocks(&model.program), &mut model.scope), ["in_while"]);
}

#[rstest]
fn a_model_opens_by_any_of_its_names(
    #[values(PIR, PDMODEL, "paddle/model", "pdmodel/model", "paddle", "pdmodel")] name: &str,
) {
    let expected = ["in_if", "in_while", "w_10", "w_2"];
    assert_eq!(names_at(sample(name)), expected);
    let scope = PaddleModel::open(sample(name)).unwrap().scope;
    assert_eq!(Vec::from_iter(scope.iter().map(|(name, _)| name)), expected);
}

#[rstest]
fn a_program_is_told_by_its_content(#[values(PIR, PDMODEL)] name: &str) {
    let folder = Folder::new();
    let pair = [("__model__", bytes_of(name)), ("__params__", parameters())];
    let [program, parameters] = pair.map(|(name, contents)| folder.write(name, contents));
    let model = PaddleModel::open_pair(program, parameters).unwrap();
    assert_eq!(model.program, PaddleModel::open(sample(name)).unwrap().program);
}

#[rstest]
#[case::mark(|text: String| format!("\u{feff}{text}").into())]
#[case::blank_line(|text: String| format!("\n{text}\r\n").into())]
#[case::utf16(|text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect())]
fn a_program_may_be_saved_by_an_editor(#[case] save: fn(String) -> Vec<u8>) {
    let folder = Folder::new();
    let checkpoint = Checkpoint::open(write(&folder, save(edited(|_| ())), parameters())).unwrap();
    assert_eq!(loaded(&checkpoint), expected("paddle/model.pdiparams"));
}

/// Every LSTM and GRU has one. A program that is saved for inference alone has no flags.
#[rstest]
#[case::flag(json!({"#": "p", "A": [0, 1, 1, "state"], "O": {"%": 1000}, "OA": [0, 1, 0]}))]
#[case::no_flags(parameter("lstm_0.dropout_state__non_persistable_deepcopy_2"))]
fn a_parameter_that_is_not_persistable_has_no_record(#[case] operation: Value) {
    let program = edited(|ops| ops.insert(0, operation));
    let checkpoint = Checkpoint::open(write(&Folder::new(), program, parameters())).unwrap();
    assert_eq!(loaded(&checkpoint), expected("paddle/model.pdiparams"));
}

#[rstest]
fn only_a_model_with_no_parameters_needs_no_file_of_them(
    #[values("model.json", "model", "model.pdiparams")] name: &str,
) {
    let folder = Folder::new();
    folder.write("model.json", bytes_of(PIR));
    let error = PaddleModel::open(folder.path().join(name)).unwrap_err();
    assert_eq!(error.kind(), gangway::ErrorKind::NotFound);
    folder.write("model.json", edited(|ops| ops.retain(|op| op["#"] != "p")));
    assert_eq!(PaddleModel::open(folder.path().join(name)).unwrap().scope.iter().count(), 0);
}

#[test]
fn a_persistable_data_operation_is_a_parameter() {
    let program = edited(|ops| {
        let flag = json!({"#": "0.a_array", "D": [{"#": "0.a_bool", "D": true}]});
        ops[0] = json!({
            "#": "1.data",
            "A": [{"N": "name", "AT": {"#": "0.a_str", "D": ops[0]["A"][3]}}],
            "O": [ops[0]["O"]],
            "OA": [{"N": "persistable", "AT": flag}],
        });
    });
    let checkpoint = Checkpoint::open(write(&Folder::new(), program, parameters())).unwrap();
    assert_eq!(loaded(&checkpoint), expected("paddle/model.pdiparams"));
}

#[rstest]
#[case::more(edited(|ops| ops.push(parameter("z"))), "ends after 4 of the program's 5")]
#[case::fewer(edited(|ops| ops.retain(|op| op["A"][3] != "w_2")), "bytes follow the program's 3")]
#[case::renamed(edited(|_| ()).replace("w_10", "w_30"), "`w_2` is [3, 2] here and [2, 3] there")]
#[case::config(r#"{"layers": 2}"#.into(), "model.json: not a usable Paddle program: missing field")]
#[case::magic(edited(|_| ()).replace("pir", "x"), "`magic`")]
#[case::cut(edited(|_| ())[..900].into(), "model.json: not a usable Paddle program: it is truncated")]
#[case::nameless(edited(|ops| ops[0]["A"] = json!([])), "in operation `p`")]
#[case::pointer("version https://git-lfs.github.com/spec/v1".into(), "model.json: this is a Git LFS")]
#[case::deep("[".repeat(200), "levels of nesting")]
fn a_wrong_program_is_explained(#[case] program: String, #[case] cause: &str) {
    let message = refusal(write(&Folder::new(), program, parameters())).0.to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_missing_half_is_named() {
    let folder = Folder::new();
    let (error, detail) = refusal(folder.write("a.pdiparams", parameters()));
    assert_eq!(detail.defect, Defect::MissingProgram);
    assert!(error.to_string().contains("`a.json` or `a.pdmodel`"), "{error}");
    let detail = refusal(folder.write("b.pdmodel", bytes_of(PDMODEL))).1;
    assert_eq!((detail.defect, detail.path), (Defect::NotFound, folder.path().join("b.pdiparams")));
}

#[test]
fn either_file_cut_anywhere_is_refused() {
    let (program, parameters) = (bytes_of(PDMODEL), parameters());
    let cut_parameters = (0..parameters.len()).map(|length| (&program[..], &parameters[..length]));
    let cut_programs = (0..program.len()).step_by(97).map(|it| (&program[..it], &parameters[..]));
    for (program, parameters) in cut_parameters.chain(cut_programs) {
        let model =
            PaddleModel::from_sources(InMemory(program.into()), InMemory(parameters.into()));
        let message = pollster::block_on(model).unwrap_err().to_string();
        assert!(message.contains("truncated") || program.is_empty(), "{message}");
    }
}

#[test]
fn a_program_past_the_limit_is_not_read() {
    let folder = Folder::new();
    let path = write(&folder, "", parameters());
    let program = std::fs::File::create(path.with_extension("json")).unwrap();
    program.set_len(Limit::ProgramBytes.most() + 1).unwrap();
    let error = PaddleModel::open(path).unwrap_err();
    let defect = &error.detail::<CheckpointError>().unwrap().defect;
    assert_eq!(*defect, Defect::OverLimit(Limit::ProgramBytes));
}

#[test]
fn numbers_beside_a_state_dict_are_metadata() {
    let checkpoint = Checkpoint::open(sample("paddle/nested.pdparams")).unwrap();
    let metadata = checkpoint.typed_metadata();
    assert_eq!((&metadata["epoch"], &metadata["best"]), (&3_i64.into(), &0.5_f64.into()));
}
