//! Translates a module's options, and its flags for NVRTC, into clang's.

use gangway_core::kernel::{CompileOptions, Dialect};
use gangway_core::{Error, ErrorKind, Result};
use std::path::PathBuf;

/// Flags that change only a GPU's speed, the debug information or the warnings.
const HARMLESS: &str = "lineinfo generate-line-info G device-debug w disable-warnings restrict \
    extra-device-vectorization expt-relaxed-constexpr expt-extended-lambda extended-lambda \
    device-int128 minimal no-source-include Wno-deprecated-gpu-targets no-display-error-number \
    display-error-number err-no no-err-no use-local-env pch no-cache m64 O0 O1 O2 O3";

/// As [`HARMLESS`], with a value.
const HARMLESS_WITH_VALUE: &str = "maxrregcount dopt Xptxas ptxas-options diag-suppress diag-warn \
    diag-error Werror warning-as-error brief-diagnostics brief-diag builtin-move-forward \
    builtin-initializer-list split-compile Ofast-compile Ofc frandom-seed";

/// All that the options ask of one compile.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Settings {
    pub(super) architecture: String,
    pub(super) folders: Vec<PathBuf>,
    /// The preprocessor directives that come before the source.
    pub(super) directives: Vec<String>,
    pub(super) forced_includes: Vec<String>,
    /// Whether a function with no qualifier is a device function.
    pub(super) default_device: bool,
    standard: Option<String>,
    fast_math: bool,
    flush_subnormals: Option<bool>,
    precise_division: Option<bool>,
    precise_root: Option<bool>,
    fuse: Option<bool>,
}

impl Settings {
    pub(super) fn of(options: &CompileOptions) -> Result<Self> {
        let folders = options.include_folders.clone();
        let mut settings = Self { architecture: "sm_80".into(), folders, ..Self::default() };
        for (name, value) in &options.defines {
            settings.directives.push(format!("#define {name} {value}"));
        }
        let mut flags = for_cuda(&options.flags);
        while let Some(flag) = flags.next() {
            settings.apply(flag, &mut flags)?;
        }
        if let Some(architecture) = for_cuda(&options.architectures).last() {
            settings.architecture = architecture.into();
        }
        settings.architecture = settings.architecture.replace("compute_", "sm_");
        if !settings.architecture.starts_with("sm_") {
            let message =
                format!("`{}` is no CUDA architecture, as sm_80 is", settings.architecture);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        Ok(settings)
    }

    /// Takes one flag. Its value follows `=` or a space, or is the next flag.
    fn apply<'a>(&mut self, flag: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Result<()> {
        let invalid = |problem: &str| {
            Error::new(ErrorKind::InvalidArgument, format!("the CUDA flag `{flag}` {problem}"))
        };
        let bare = flag.strip_prefix('-').ok_or_else(|| invalid("does not start with `-`"))?;
        let (name, joined) = match bare.split_at_checked(1) {
            Some((name @ ("D" | "U" | "I"), value)) => {
                (name, Some(value.trim_start_matches(['=', ' '])).filter(|it| !it.is_empty()))
            }
            _ => bare.split_once(['=', ' ']).map_or((bare, None), |(name, it)| (name, Some(it))),
        };
        let mut value = || {
            joined.or_else(|| rest.next()).map(str::trim).ok_or_else(|| invalid("needs a value"))
        };
        let mut switch = || value()?.parse().map(Some).map_err(|_| invalid("takes true or false"));
        let is_in = |list: &str, name| list.split_whitespace().any(|known| known == name);
        match name.trim_start_matches('-') {
            "D" | "define-macro" => {
                let definition = value()?;
                let (name, value) = definition.split_once('=').unwrap_or((definition, "1"));
                self.directives.push(format!("#define {name} {value}"));
            }
            "U" | "undefine-macro" => self.directives.push(format!("#undef {}", value()?)),
            "I" | "include-path" => self.folders.push(value()?.trim_matches('"').into()),
            "include" | "pre-include" => self.forced_includes.push(value()?.into()),
            "arch" | "gpu-architecture" => self.architecture = value()?.into(),
            "std" => {
                self.standard = Some(match value()? {
                    // The built-in headers need C++11, which takes nearly all older code.
                    "c++03" => "c++11".into(),
                    known @ ("c++11" | "c++14" | "c++17" | "c++20") => known.into(),
                    _ => return Err(invalid("names no standard from c++03 to c++20")),
                });
            }
            "default-device" | "device-as-default-execution-space" => self.default_device = true,
            "use_fast_math" => self.fast_math = true,
            "ftz" => self.flush_subnormals = switch()?,
            "prec-div" => self.precise_division = switch()?,
            "prec-sqrt" => self.precise_root = switch()?,
            "fmad" => self.fuse = switch()?,
            "rdc" | "relocatable-device-code" if switch()? == Some(false) => {}
            name if is_in(HARMLESS, name) => {}
            name if is_in(HARMLESS_WITH_VALUE, name) => _ = value()?,
            _ => {
                let message = format!(
                    "the simulator compiles CUDA with clang, which has no match for the flag `{flag}`"
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        }
        Ok(())
    }

    pub(super) fn arguments(&self) -> impl Iterator<Item = String> {
        let fast = self.fast_math;
        let switches = [
            (fast, "-D__GW_FAST_MATH"),
            (
                self.flush_subnormals.unwrap_or(fast),
                "-D__GW_FLUSH_SUBNORMALS -fgpu-flush-denormals-to-zero",
            ),
            (!self.precise_division.unwrap_or(!fast), "-mllvm -nvptx-prec-divf32=1"),
            (!self.precise_root.unwrap_or(!fast), "-mllvm -nvptx-prec-sqrtf32=0"),
            (self.fuse == Some(false), "-ffp-contract=off"),
        ];
        let words = switches.into_iter().filter(|(is_on, _)| *is_on).flat_map(|it| it.1.split(' '));
        words.map(String::from).chain([
            format!("--cuda-gpu-arch={}", self.architecture),
            format!("-std={}", self.standard.as_deref().unwrap_or("c++17")),
        ])
    }
}

fn for_cuda(values: &[(Dialect, String)]) -> impl Iterator<Item = &str> {
    values.iter().filter(|(dialect, _)| *dialect == Dialect::Cuda).map(|(_, value)| value.trim())
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    fn settings(flags: &[&str]) -> Result<Settings> {
        let mut options = CompileOptions::default();
        options.flags = flags.iter().map(|flag| (Dialect::Cuda, flag.to_string())).collect();
        options.flags.push((Dialect::OpenCl, "-cl-mad-enable".into()));
        Settings::of(&options)
    }

    #[rstest]
    #[case(&["-DN=4"], &["--define-macro=N=4"])]
    #[case(&["-D", "N"], &["-DN=1"])]
    #[case(&["-I a b"], &["--include-path", "a b"])]
    #[case(&["-arch=compute_86"], &["--gpu-architecture sm_86"])]
    #[case(&["-lineinfo", "--maxrregcount", "32", "-Xptxas", "-v", "-rdc=false"], &[])]
    fn spellings_agree(#[case] one: &[&str], #[case] other: &[&str]) {
        assert_eq!(settings(one).unwrap(), settings(other).unwrap());
    }

    #[rstest]
    #[case("-dlto", ErrorKind::Unsupported)]
    #[case("-rdc=true", ErrorKind::Unsupported)]
    #[case("-fplugin=x.so", ErrorKind::Unsupported)]
    #[case("-é", ErrorKind::Unsupported)]
    #[case("--fmad=maybe", ErrorKind::InvalidArgument)]
    #[case("-std=c99", ErrorKind::InvalidArgument)]
    #[case("-I", ErrorKind::InvalidArgument)]
    #[case("k.cu", ErrorKind::InvalidArgument)]
    fn a_refused_flag_is_named(#[case] flag: &str, #[case] kind: ErrorKind) {
        let error = settings(&[flag]).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.to_string().contains(flag), "{error}");
    }
}
