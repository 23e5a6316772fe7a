//! A change to any file that a source can reach costs a compile, and no other change does.

use gangway_kernel_cache::{Cache, Includes, Key, Settings};
use rstest::rstest;
use std::fs;
use std::time::Duration;
use tempfile::TempDir;

/// A source with the include folders `first` and `second`.
struct Project {
    root: TempDir,
    source: String,
    options: Vec<String>,
}

impl Project {
    fn new(source: &str) -> Self {
        Self { root: TempDir::new().unwrap(), source: source.into(), options: Vec::new() }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Whether a new process would compile. `meanwhile` runs during that compile.
    fn compiles_while(&self, meanwhile: impl FnOnce()) -> bool {
        let includes = Includes::new("main.cu", &self.source)
            .headers([("memory.h", "#include <from_memory.h>")])
            .folders([self.root.path().join("first")])
            .options([format!("-I{}", self.root.path().join("second").display())])
            .options(&self.options);
        let cache = Cache::new(Settings::in_folder(self.root.path().join("cache")));
        let compile = || {
            meanwhile();
            Ok::<_, ()>(vec![1])
        };
        cache.get_or_compile("main", &Key::new("test").includes(includes), compile).unwrap();
        cache.stats().compiles == 1
    }

    fn compiles(&self) -> bool {
        self.compiles_while(|| ())
    }

    #[track_caller]
    fn assert_depends_on(&self, name: &str) {
        assert!(self.compiles() && !self.compiles());
        for text in ["int a;", "int b;"] {
            self.write(name, text);
            assert!(self.compiles(), "{name} was missed");
            assert!(!self.compiles());
        }
    }
}

#[rstest]
#[case::quoted("#include \"x/a.h\"")]
#[case::angled("  #  include<x/a.h> // why")]
#[case::bom_and_crlf("\u{feff}#include <x/a.h>\r\nint x;\r\n")]
#[case::spliced("#inc\\\r\nlude \\\n<x/a.h>")]
#[case::comments("/* a\n b */ # /* c */ include /* d\n */ <x//a.h>")]
#[case::after_a_string("char* s = \"/*\";\n#include <x/a.h>\n/* */")]
#[case::after_a_raw_string("auto s = R\"x(\n/* )\" )x\";\n#include <x/a.h>\n/* */")]
#[case::after_an_apostrophe("#error don't\nint n = 1'0; char c = '\"';\n#include <x/a.h>")]
#[case::next("#include_next <x/a.h>")]
#[case::probed("#if 1 && __has_include(<x/a.h>)\n#endif")]
#[case::probed_by_a_wrapper("#define HAS(n) __has_include(<x/n.h>)\n#if HAS(a)\n#endif")]
#[case::probed_by_an_alias("#define H \"x/a.h\"\n#define HAS __has_include\n#if HAS(H)\n#endif")]
#[case::either_macro("#if A\n#define H <b.h>\n#else\n#define H <x/a.h>\n#endif\n#include H")]
#[case::macro_in_a_name("#define ROOT x\n#define H <ROOT/a.h>\n#include H")]
#[case::stringified("#define S(x) #x\n#define T(x) S(x)\n#define N a\n#include T(x/N.h)")]
#[case::pasted("#define H_1 <x/a.h>\n#define P(a, ...) a ## __VA_ARGS__\n#include P(H_, 1)")]
#[case::recursive("#define a a\n#define H <x/a.h>\n#include H")]
fn a_header_is_found(#[case] source: &str) {
    Project::new(source).assert_depends_on("second/x/a.h");
}

#[rstest]
#[case(&["-DH=<a.h>"])]
#[case(&["-D", "H=\"a.h\""])]
#[case(&["--define-macro=H=<a.h>"])]
#[case(&["-include", "a.h"])]
#[case(&["--pre-include=a.h"])]
fn a_header_is_found_through_an_option(#[case] options: &[&str]) {
    let mut project = Project::new("#include H");
    project.options = options.iter().map(|&option| option.into()).collect();
    project.assert_depends_on("first/a.h");
}

#[rstest]
#[case::beside_its_includer("second/x/b.h")]
#[case::outside_the_folders("outside.h")]
#[case::earlier_in_the_path("first/x/a.h")]
#[case::by_a_headers_macro("first/later.h")]
#[case::by_an_in_memory_header("first/from_memory.h")]
fn a_header_is_found_through_another(#[case] name: &str) {
    let project = Project::new("#include <x/a.h>\n#include LATER");
    let includes = ["b.h", "../../outside.h", "../x/a.h"].map(|it| format!("#include \"{it}\"\n"));
    project.write("second/x/a.h", &(includes.concat() + "#define LATER <later.h>"));
    project.assert_depends_on(name);
}

#[test]
fn other_files_do_not_matter() {
    let project = Project::new("#include <a.h>\n// #include <b.h>\n/*\n#include <b.h>\n*/");
    project.write("first/a.h", "int a;");
    assert!(project.compiles());
    project.write("first/b.h", "int b;");
    project.write("first/a.h", "int a;");
    assert!(!project.compiles());
}

#[rstest]
#[case::for_good("int b;")]
#[case::and_back("int a;")]
fn a_header_that_changes_during_the_compile_leaves_no_entry(#[case] last: &str) {
    let project = Project::new("#include <a.h>");
    project.write("first/a.h", "int a;");
    assert!(project.compiles_while(|| {
        project.write("first/a.h", "int b;");
        std::thread::sleep(Duration::from_millis(20));
        project.write("first/a.h", last);
    }));
    project.write("first/a.h", "int a;");
    assert!(project.compiles());
}

#[cfg(unix)]
#[test]
fn a_stored_scan_sees_a_new_header_and_an_edit_that_keeps_the_time_and_size() {
    let projects = [(); 2].map(|()| Project::new("#include <a.h>"));
    projects.iter().for_each(|project| project.write("second/a.h", "int a;"));
    std::thread::sleep(Duration::from_millis(3100));
    for project in &projects {
        assert!(project.compiles() && !project.compiles());
        let files = fs::read_dir(project.root.path().join("cache/kernels-v1")).unwrap().flatten();
        assert_eq!(files.filter(|file| file.path().extension().is_some()).count(), 2);
    }
    let [shadowed, edited] = projects;
    shadowed.write("first/a.h", "int a;");
    assert!(shadowed.compiles());

    let path = edited.root.path().join("second/a.h");
    let modified = path.metadata().unwrap().modified().unwrap();
    edited.write("second/a.h", "int b;");
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
    assert!(edited.compiles());
}

#[cfg(unix)]
#[test]
fn a_stored_scan_sees_a_link_turn_to_a_folder_that_shares_a_header() {
    let project = Project::new("#include <x/a.h>");
    let path = |name: &str| project.root.path().join(name);
    project.write("a.h", "#include \"b.h\"");
    for version in ["old", "new"] {
        project.write(&format!("{version}/x/b.h"), &format!("int {version}_b;"));
        std::os::unix::fs::symlink(path("a.h"), path(&format!("{version}/x/a.h"))).unwrap();
    }
    std::os::unix::fs::symlink(path("old"), path("first")).unwrap();
    std::thread::sleep(Duration::from_millis(3100));
    assert!(project.compiles() && !project.compiles());
    fs::remove_file(path("first")).unwrap();
    std::os::unix::fs::symlink(path("new"), path("first")).unwrap();
    assert!(project.compiles());
}

#[rstest]
#[case::the_compilers_macro("#define S(x) #x\n#define T(x) S(x)\n#include T(__CUDA_ARCH__.h)", "")]
#[case::too_many_ways("#define A B B B B\n#define B C C C C\n#define C A x\n#include A", "")]
#[case::a_file_of_options("", "@options")]
fn a_source_with_unknown_headers_is_always_compiled(#[case] source: &str, #[case] option: &str) {
    let mut project = Project::new(source);
    project.options.push(option.into());
    assert!(project.compiles() && project.compiles());
}
