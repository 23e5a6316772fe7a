//! What depends on a process's environment. Each case runs this program again as a child.

use crate::{compile, kernel};
use gangway_compiler::clang::Clang;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

const CHILD: &str = "GANGWAY_TEST_CHILD";

/// The child compiles one kernel, and prints how that went.
pub(crate) fn act_as_child_if_asked() {
    if env::var_os(CHILD).is_some() {
        match compile(&kernel("*x = 1;")) {
            Ok(_) => print!("compiled"),
            Err(error) => print!("{:?}: {error}", error.kind()),
        }
        std::process::exit(0);
    }
}

/// Runs a child whose `PATH`, cache and temporary files are all in `folder`.
fn child(folder: &Path, clang: &str) -> String {
    let mut command = Command::new(env::current_exe().unwrap());
    command.env(CHILD, "1").env("GANGWAY_CLANG", clang).env_remove("GANGWAY_CACHE_DISABLE");
    for name in ["PATH", "GANGWAY_CACHE_DIR", "TMPDIR"] {
        fs::create_dir_all(folder.join(name)).unwrap();
        command.env(name, folder.join(name));
    }
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

pub(crate) fn a_cache_hit_starts_none_and_no_file_is_left() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempfile::tempdir().unwrap();
    let (folder, real) = (folder.path(), Clang::find().unwrap().program());
    let (wrapper, log) = (folder.join("PATH/clang-20"), folder.join("log"));
    fs::create_dir(folder.join("PATH")).unwrap();
    fs::write(&wrapper, format!("#!/bin/sh\necho >> {log:?}\nexec {real:?} \"$@\"\n")).unwrap();
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o700)).unwrap();
    // The search takes the newest, which is the wrapper.
    symlink(real, folder.join("PATH/clang-9")).unwrap();

    assert_eq!(child(folder, ""), "compiled");
    fs::remove_file(&log).unwrap();
    assert_eq!(child(folder, ""), "compiled");
    assert!(!log.exists());
    assert_eq!(fs::read_dir(folder.join("TMPDIR")).unwrap().count(), 0);
}

pub(crate) fn a_missing_clang_says_what_to_install() {
    let folder = tempfile::tempdir().unwrap();
    for (clang, cause) in [("", "none on the PATH"), ("/no/clang", "/no/clang cannot be run")] {
        let said = child(folder.path(), clang);
        assert!(said.starts_with("Unsupported: ") && said.contains(cause), "{said}");
        assert!(said.contains("apt install clang"), "{said}");
    }
}
