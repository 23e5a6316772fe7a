//! Folders as libraries and download tools leave them.

use crate::{Folder, holding, index, names_at, refusal};
use gangway_params::{Checkpoint, Defect};
use rstest::rstest;

/// Each file holds one tensor that is named after it. An index lists one shard that does the same.
fn folder_of(files: &[&str]) -> Folder {
    let folder = Folder::new();
    folder.write("config.json", "{}");
    for &name in files {
        if name.ends_with(".json") {
            let shard = format!("{}.shard", name.len());
            folder.write(&shard, holding(&[name]));
            folder.write(name, index(&[(name, &shard)]));
        } else {
            folder.write(name, holding(&[name]));
        }
    }
    folder
}

#[rstest]
#[case::any_name(&["llama.safetensors"], &["training_args.bin"])]
#[case::capitals(&["LLAMA.SAFETENSORS"], &[])]
#[case::beside_others(&["model.safetensors"], &["optimizer.safetensors", "pytorch_model.bin"])]
#[case::macos_copy(&["llama.safetensors"], &["._llama.safetensors"])]
#[case::variant(&["diffusion_pytorch_model.safetensors"], &["diffusion_pytorch_model.fp16.safetensors"])]
#[case::only_variant(&["model.fp16.safetensors"], &[])]
#[case::adapter(&["adapter_model.safetensors"], &["scheduler.safetensors"])]
#[case::other_layout(&["model.safetensors"], &["open_clip_model.safetensors"])]
#[case::index_wins(&["model.safetensors.index.json"], &["model.safetensors", "consolidated.safetensors"])]
#[case::index_variant(&["model.safetensors.index.json"], &["model.safetensors.index.fp16.json"])]
#[case::only_index_variant(&["model.safetensors.fp16.index.json"], &[])]
#[case::pickle_index(&["model.safetensors"], &["pytorch_model.bin.index.json"])]
#[case::shards(&["m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors"], &[])]
#[case::shards_from_zero(&["m-0-of-2.safetensors", "m-1-of-2.safetensors"], &[])]
#[case::shard_variant(&["model-01-of-001.safetensors"], &["model-01-of-002.fp16.safetensors"])]
fn the_weights_are_found(#[case] weights: &[&str], #[case] beside: &[&str]) {
    assert_eq!(names_at(folder_of(&[weights, beside].concat()).path()), weights);
}

#[rstest]
#[case::two_files(&["a.safetensors", "b.safetensors"])]
#[case::two_usual(&["adapter_model.safetensors", "model.safetensors"])]
#[case::two_variants(&["model.bf16.safetensors", "model.fp16.safetensors"])]
#[case::two_indexes(&["a.safetensors.index.json", "bb.safetensors.index.json"])]
#[case::old_shards(&["model.safetensors", "model-1-of-1.safetensors"])]
fn an_ambiguous_folder_lists_its_candidates(#[case] files: &[&str]) {
    let (error, detail) = refusal(folder_of(files).path());
    let candidates = files.iter().map(|file| file.to_string()).collect();
    assert_eq!(detail.defect, Defect::Ambiguous { candidates });
    assert!(files.iter().all(|file| error.to_string().contains(file)), "{error}");
}

#[test]
fn the_models_folder_is_that_of_the_first_path_and_not_of_its_shards() {
    let folder = Folder::new();
    let shard = folder.write("shards/a.safetensors", holding(&["a"]));
    let other = folder.write("other/b.safetensors", holding(&["b"]));
    let listing =
        folder.write("model.safetensors.index.json", index(&[("a", "shards/a.safetensors")]));
    for first in [folder.path(), &listing] {
        let checkpoint = Checkpoint::open_files([first, &other]).unwrap().select(["b"]).unwrap();
        assert_eq!(checkpoint.folder(), Some(folder.path()));
    }
    assert_eq!(Checkpoint::from_iter(Checkpoint::open(shard).unwrap()).folder(), None);
}

#[test]
fn a_pipeline_lists_its_parts() {
    let folder = folder_of(&["unet/model.safetensors", "vae/model.safetensors", "tokenizer/vocab"]);
    let candidates = vec!["unet".into(), "vae".into()];
    assert_eq!(refusal(folder.path()).1.defect, Defect::Ambiguous { candidates });
}

#[rstest]
#[case::nothing(&[], "", Defect::NoWeights)]
#[case::last_shard(&["m-001-of-002.safetensors"], "m-002-of-002.safetensors", Defect::MissingShard)]
#[case::first_shard(&["m-002-of-002.safetensors"], "m-001-of-002.safetensors", Defect::MissingShard)]
#[case::endless(&["m-1-of-4000000000.safetensors"], "m-2-of-4000000000.safetensors", Defect::MissingShard)]
fn an_unusable_folder_is_explained(
    #[case] files: &[&str],
    #[case] at: &str,
    #[case] defect: Defect,
) {
    let folder = folder_of(files);
    let (_, detail) = refusal(folder.path());
    assert_eq!((detail.path, detail.defect), (folder.path().join(at), defect));
}

#[test]
fn shards_with_no_index_may_not_share_a_name() {
    let folder = Folder::new();
    folder.write("m-1-of-2.safetensors", holding(&["a"]));
    folder.write("m-2-of-2.safetensors", holding(&["a"]));
    assert_eq!(refusal(folder.path()).1.defect, Defect::RepeatedTensor { name: "a".into() });
}

#[cfg(unix)]
#[test]
fn a_hub_cache_is_followed_through_its_links() {
    let cache = Folder::new();
    cache.write("snapshots/old/model.safetensors", holding(&["old"]));
    let snapshot = cache.write("snapshots/new/config.json", "{}").with_file_name("");
    let link = |blob: &str, name: &str, contents: Vec<u8>| {
        std::os::unix::fs::symlink(format!("../../{blob}"), snapshot.join(name)).unwrap();
        cache.write(blob, contents)
    };
    let blob = link("blobs/1", "one.safetensors", holding(&["new"]));
    link("blobs/2", "model.safetensors.index.json", index(&[("new", "one.safetensors")]).into());

    assert_eq!(names_at(&snapshot), ["new"]);
    assert_eq!(names_at(snapshot.join("model.safetensors.index.json")), ["new"]);
    let candidates = vec!["snapshots/new".into(), "snapshots/old".into()];
    assert_eq!(refusal(cache.path()).1.defect, Defect::Ambiguous { candidates });
    cache.write("refs/main", "new");
    assert_eq!(names_at(cache.path()), ["new"]);
    for path in [cache.path(), &snapshot, &snapshot.join("one.safetensors")] {
        assert_eq!(Checkpoint::open(path).unwrap().folder(), Some(&*snapshot));
    }

    std::fs::remove_file(blob).unwrap();
    assert_eq!(refusal(cache.path()).1.defect, Defect::MissingShard);
}

#[rstest]
fn shards_are_numbered_in_any_spelling(
    #[values(
        "model_0000#-of-00003.safetensors",
        "model.0000#-of-00003.safetensors",
        "model0000#-of-00003.safetensors",
        "model_#_of_3.safetensors",
        "model-part#of3.safetensors",
        "model (# of 3).safetensors",
        "MODEL-#-OF-3.SAFETENSORS",
        "0#-of-03.safetensors",
        "model-#-of-3-mixture-of-experts.safetensors",
        "best-2-of-5_#-of-3.fp16.safetensors",
        "model.safetensors-0000#-of-000003.safetensors"
    )]
    spelling: &str,
) {
    let names = ["1", "2", "3"].map(|number| spelling.replace('#', number));
    let [first, second, third] = names.each_ref().map(String::as_str);
    assert_eq!(names_at(folder_of(&[first, second, third]).path()), names);
    for part in [&[first][..], &[first, third]] {
        let folder = folder_of(part);
        let (_, detail) = refusal(folder.path());
        assert_eq!(
            (detail.path, detail.defect),
            (folder.path().join(second), Defect::MissingShard)
        );
    }
}

#[rstest]
#[case::no_number(&["mixture-of-8.safetensors"], &[])]
#[case::count_is_a_word(&["qwen2.5_of_7b.safetensors"], &[])]
#[case::number_past_the_count(&["run_2024_of_3.safetensors"], &[])]
#[case::hyphens_first(&["m-1-of-2.best1of5.safetensors", "m-2-of-2.best1of5.safetensors"], &[])]
#[case::beside_other_indexes(&["model-1-of-2.safetensors", "model-2-of-2.safetensors"], &["optimizer.safetensors.index.json", "model.safetensors.index.fp16.json"])]
#[case::stray_shard(&["model-1-of-1.safetensors"], &["model-7-of-1.safetensors"])]
#[case::padded_unevenly(&["m-01-of-002.safetensors", "m-2-of-2.safetensors"], &[])]
#[case::up_to_the_count(&["m-0-of-1.safetensors", "m-1-of-1.safetensors"], &[])]
#[case::beside_an_optimizer(&["model_1-of-1.safetensors"], &["optimizer.safetensors"])]
#[case::beside_a_usual_name(&["model.safetensors"], &["model_1-of-2.safetensors"])]
fn sets_of_shards_are_told_apart(#[case] weights: &[&str], #[case] beside: &[&str]) {
    assert_eq!(names_at(folder_of(&[weights, beside].concat()).path()), weights);
}

#[test]
fn two_files_for_one_shard_are_refused() {
    let files = ["m-01-of-2.safetensors", "m-1-of-2.safetensors", "m-2-of-2.safetensors"];
    let message = refusal(folder_of(&files).path()).0.to_string();
    assert!(message.contains(files[0]) && message.contains(files[1]), "{message}");
}

#[rstest]
#[case::variant("model.safetensors", &["model.safetensors.index.fp16.json"])]
#[case::variant_first("diffusion_pytorch_model.safetensors", &["diffusion_pytorch_model.safetensors.fp16.index.json"])]
#[case::two_variants("model.safetensors", &["model.safetensors.index.fp16.json", "model.safetensors.index.ema.json"])]
#[case::optimizer("model.safetensors", &["optimizer.safetensors.index.json"])]
#[case::another_model("llama.safetensors.index.json", &["adapter_model.safetensors"])]
#[case::both_variants("model.safetensors.index.fp16.json", &["model.fp16.safetensors"])]
fn the_plain_file_wins_over_the_index_of_a_variant(#[case] weights: &str, #[case] beside: &[&str]) {
    assert_eq!(names_at(folder_of(&[&[weights], beside].concat()).path()), [weights]);
}

/// Saving unsharded over a sharded checkpoint deletes the shards and leaves their index.
#[rstest]
#[case("model.safetensors.index.json", "model.safetensors")]
#[case("model.safetensors.index.fp16.json", "model.fp16.safetensors")]
fn an_index_whose_shards_are_all_gone_gives_way(#[case] stale: &str, #[case] unsharded: &str) {
    let folder = folder_of(&["optimizer.safetensors"]);
    let stale = folder.write(stale, index(&[("a", "one"), ("b", "two")]));
    assert_eq!(refusal(folder.path()).1.defect, Defect::MissingShard);

    folder.write(unsharded, holding(&["new"]));
    assert_eq!(names_at(folder.path()), ["new"]);
    assert_eq!(refusal(stale).1.defect, Defect::MissingShard);

    folder.write("two", holding(&["b"]));
    assert_eq!(refusal(folder.path()).1.path, folder.path().join("one"));
}

#[cfg(target_os = "linux")]
mod names_that_are_not_utf8 {
    use super::*;
    use std::ffi::OsStr;
    use std::fs;
    use std::os::unix::ffi::OsStrExt;

    /// Each file holds one tensor, which is named after the file's position.
    fn folder_of(files: &[&[u8]]) -> Folder {
        let folder = Folder::new();
        for (position, name) in files.iter().enumerate() {
            let path = folder.path().join(OsStr::from_bytes(name));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, holding(&[&position.to_string()])).unwrap();
        }
        folder
    }

    #[rstest]
    #[case::file(&[&b"mod\xe8le.safetensors"[..]], &["0"])]
    #[case::shards(&[&b"\xe8-1-of-2.safetensors"[..], b"\xe8-2-of-2.safetensors"], &["0", "1"])]
    #[case::snapshot(&[&b"snapshots/\xe8/model.safetensors"[..], b"blobs/1"], &["0"])]
    fn load(#[case] files: &[&[u8]], #[case] expected: &[&str]) {
        assert_eq!(names_at(folder_of(files).path()), expected);
    }

    #[rstest]
    #[case::two_files(&[&b"\xe8.safetensors"[..], b"\xe9.safetensors"])]
    #[case::two_sets(&[&b"\xe8-1-of-2.safetensors"[..], b"\xe9-2-of-2.safetensors"])]
    #[case::pipeline(&[&b"\xe8/model.safetensors"[..]])]
    fn are_listed(#[case] files: &[&[u8]]) {
        let (error, _) = refusal(folder_of(files).path());
        assert!(error.to_string().contains(r"name one of `\xE8"), "{error}");
    }

    #[test]
    fn are_missed_by_their_own_name() {
        let (_, detail) = refusal(folder_of(&[b"\xe8-1-of-2.safetensors"]).path());
        assert!(detail.path.ends_with(OsStr::from_bytes(b"\xe8-2-of-2.safetensors")), "{detail}");
    }
}
