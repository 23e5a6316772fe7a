//! Finding NVRTC and its headers in a toolkit, a conda prefix or NVIDIA's pip wheels.

use gangway_core::sort;
use std::ffi::{OsString, c_int};
use std::path::{Path, PathBuf};

/// Where CUDA may be installed.
pub(crate) struct Search {
    /// The folders that may have `lib` and `include`, best first.
    pub(crate) roots: Vec<PathBuf>,
    /// How many of them, from the first, are for a toolkit.
    toolkits: usize,
}

impl Search {
    /// `variable` reads the environment.
    pub(crate) fn new(variable: impl Fn(&str) -> Option<OsString>) -> Self {
        let value = |name| variable(name).filter(|value| !value.is_empty());
        let one = |name| value(name).map(PathBuf::from);
        let list = |name| Vec::from_iter(std::env::split_paths(&value(name).unwrap_or_default()));
        let prefix_of = |program: &str| {
            let program = format!("{program}{}", std::env::consts::EXE_SUFFIX);
            let folder = list("PATH").into_iter().find(|folder| folder.join(&program).is_file())?;
            Some(folder.parent()?.to_owned())
        };
        let toolkits = [one("CUDA_HOME"), one("CUDA_PATH"), Some("/usr/local/cuda".into())];
        let mut roots: Vec<_> = toolkits.into_iter().flatten().collect();
        let toolkits = roots.len();

        let prefixes =
            [one("VIRTUAL_ENV"), one("CONDA_PREFIX"), prefix_of("nvcc"), prefix_of("python3")];
        let user = one("HOME").map(|home| home.join(".local"));
        let mut others: Vec<_> = list("PYTHONPATH").iter().flat_map(|it| wheels(it)).collect();
        for prefix in prefixes.into_iter().chain([user]).flatten() {
            let pythons =
                within(&prefix.join("lib"), "python").into_iter().chain([prefix.join("Lib")]);
            let sites = pythons.flat_map(|it| [it.join("site-packages"), it.join("dist-packages")]);
            others.extend([prefix.join("Library"), prefix]);
            others.extend(sites.flat_map(|site| wheels(&site)));
        }
        for root in others {
            if root.is_dir() && !roots.contains(&root) {
                roots.push(root);
            }
        }
        Self { roots, toolkits }
    }

    /// The folders of the headers for the NVRTC in the file `library`, whose version is `major`.
    ///
    /// Those that were installed with it come first. It can have been installed without CUDA's
    /// headers or without CCCL's, and then they are another installation's.
    pub(crate) fn include_folders(&self, library: &Path, major: c_int) -> Vec<PathBuf> {
        // The library is in `lib`, or in a subfolder of that.
        let own = library.ancestors().skip(2).take(2);
        let roots = own.chain(self.roots.iter().map(PathBuf::as_path));
        let mut installations: Vec<_> = roots.map(header_folders).collect();
        sort::by_key(&mut installations, |folders| {
            folders.iter().find_map(|folder| major_version(folder)).is_some_and(|it| it != major)
        });
        self.choose(&installations)
    }

    /// For each part of CUDA's headers, the first of the installations' folders that has it.
    fn choose(&self, installations: &[Vec<PathBuf>]) -> Vec<PathBuf> {
        let mut chosen = Vec::new();
        for header in ["cuda_fp16.h", "crt/mma.h", "cuda/std/type_traits", "cub/block"] {
            let mut folders = installations.iter().flatten();
            chosen.extend(folders.find(|folder| folder.join(header).exists()).cloned());
        }
        // A toolkit's folder can hold other libraries' headers too.
        let toolkits = self.roots[..self.toolkits].iter().map(|root| root.join("include"));
        chosen.extend(toolkits.into_iter().find(|folder| folder.is_dir()));
        let mut seen = std::collections::HashSet::new();
        chosen.retain(|folder| seen.insert(folder.canonicalize().unwrap_or(folder.clone())));
        chosen
    }
}

/// The folders of the CUDA headers that are installed, if any are, for a compiler other than NVRTC.
pub fn cuda_include_folders() -> Vec<PathBuf> {
    let search = Search::new(|name| std::env::var_os(name));
    search.choose(&Vec::from_iter(search.roots.iter().map(|root| header_folders(root))))
}

/// The entries of `folder` whose names start so, the last name first.
fn within(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    sort::by(&mut paths, |a, b| b.cmp(a));
    paths
}

/// The wheels' roots in a folder of Python packages. CUDA 13's share one, named `cu13`.
fn wheels(site: &Path) -> Vec<PathBuf> {
    let nvidia = site.join("nvidia");
    [within(&nvidia, "cu1"), within(&nvidia, "cuda_nvrtc")].concat()
}

/// Where one installation can have headers.
fn header_folders(root: &Path) -> Vec<PathBuf> {
    let mut roots = vec![root.to_owned()];
    if root.ends_with("cuda_nvrtc") {
        roots.extend(["cuda_runtime", "cuda_nvcc", "cuda_cccl"].map(|it| root.with_file_name(it)));
    }
    let folders = within(&root.join("targets"), "").into_iter().chain(roots);
    folders.flat_map(|root| [root.join("include"), root.join("include").join("cccl")]).collect()
}

/// The version of the CUDA headers in `folder`.
fn major_version(folder: &Path) -> Option<c_int> {
    let text = std::fs::read_to_string(folder.join("cuda.h")).ok()?;
    let version = text.lines().find_map(|line| line.strip_prefix("#define CUDA_VERSION"))?;
    Some(version.trim().parse::<c_int>().ok()? / 1000)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use rstest::rstest;

    const SITE: &str = "env/lib/python3.12/site-packages/nvidia";

    fn create(file: &Path, text: &str) {
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, text).unwrap();
    }

    fn install_headers(cuda: &Path, cccl: &Path, major: c_int) {
        create(&cuda.join("cuda_fp16.h"), "");
        create(&cuda.join("cuda.h"), &format!("#define CUDA_VERSION {major}040\n"));
        create(&cccl.join("cuda/std/type_traits"), "");
        create(&cccl.join("cub/block/block_reduce.cuh"), "");
    }

    /// Each case has a variable with its value, NVRTC's root, and the folders of CUDA's headers and
    /// of CCCL's. A `~` stands for the wheels' folder.
    #[rstest]
    #[case::toolkit_12("CUDA_HOME", "env", "env", ["env/include", "env/include"])]
    #[case::toolkit_13("CUDA_PATH", "env", "env", ["env/include", "env/include/cccl"])]
    #[case::conda("CONDA_PREFIX", "env", "env", ["env/targets/x/include", "env/targets/x/include/cccl"])]
    #[case::pip_12("VIRTUAL_ENV", "env", "~/cuda_nvrtc", ["~/cuda_runtime/include", "~/cuda_cccl/include"])]
    #[case::pip_13("PATH", "env/bin", "~/cu13", ["~/cu13/include", "~/cu13/include/cccl"])]
    #[case::pip_in_conda("CONDA_PREFIX", "env", "~/cu13", ["~/cu13/include", "~/cu13/include/cccl"])]
    #[case::pip_target("PYTHONPATH", "p", "p/nvidia/cu13", ["p/nvidia/cu13/include"; 2])]
    fn each_layout_is_found(
        #[case] variable: &str,
        #[case] value: &str,
        #[case] root: &str,
        #[case] headers: [&str; 2],
    ) {
        let top = tempfile::tempdir().unwrap();
        let path = |path: &str| top.path().join(path.replace('~', SITE));
        let (library, headers) = (path(root).join("lib/libnvrtc.so.13"), headers.map(path));
        create(&library, "");
        create(&path("env/bin/python3"), "");
        install_headers(&headers[0], &headers[1], 13);

        let search = Search::new(|name| (name == variable).then(|| path(value).into()));
        assert!(search.roots.contains(&path(root)), "{:?}", search.roots);
        let (mut found, mut expected) = (search.include_folders(&library, 13), headers.to_vec());
        found.retain(|folder| folder.starts_with(&top));
        expected.dedup();
        assert_eq!(found, expected);
    }

    #[test]
    fn a_lone_nvrtc_borrows_headers_of_its_own_version() {
        let top = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|name| top.path().join(name));
        install_headers(&old.join("include"), &old.join("include"), 12);
        install_headers(&new.join("include"), &new.join("include"), 13);
        let search = Search { roots: vec![old, new.clone()], toolkits: 0 };
        let library = top.path().join("lone/lib/libnvrtc.so.13");
        assert_eq!(search.include_folders(&library, 13), [new.join("include")]);
    }
}
