//! Finding a module's kernels by their C++ names.

use cpp_demangle::{DemangleOptions, Symbol};
use gangway_core::{Error, ErrorKind, Result, sort};
use std::collections::{BTreeMap, HashMap};

/// The most names that an error lists.
const MAX_LISTED: usize = 8;

/// Spellings that mean one type, or that differ between compilers, each with the one that is kept.
const SYNONYMS: [(&str, &str); 21] = [
    ("half", "__half"),
    ("half2", "__half2"),
    ("nv_bfloat16", "__nv_bfloat16"),
    ("nv_bfloat162", "__nv_bfloat162"),
    ("int8_t", "signed char"),
    ("uint8_t", "unsigned char"),
    ("int16_t", "short"),
    ("uint16_t", "unsigned short"),
    ("int32_t", "int"),
    ("uint32_t", "unsigned"),
    ("int64_t", "long"),
    ("uint64_t", "unsigned long"),
    ("size_t", "unsigned long"),
    ("long long", "long"),
    ("long int", "long"),
    ("short int", "short"),
    ("unsigned int", "unsigned"),
    ("true", "1"),
    ("false", "0"),
    ("( anonymous namespace ) : :", ""),
    ("std : :", ""),
];

/// The kernels of one module.
#[derive(Debug)]
pub struct Names {
    kernels: Vec<Kernel>,
    /// The kernels that each spelling means, from the strictest way of reading a name to the loosest.
    spellings: [HashMap<String, Vec<usize>>; 3],
}

#[derive(Debug)]
struct Kernel {
    symbol: String,
    /// As it was instantiated, or else demangled: `ns::scale<float>`.
    name: String,
    /// With its parameters, which tell overloads apart.
    full_name: String,
}

impl Names {
    /// `instances` has the name and the symbol of each template instance that was asked for.
    pub fn new<'a>(
        symbols: impl IntoIterator<Item = &'a str>,
        instances: &[(String, String)],
    ) -> Self {
        Self::of(&Vec::from_iter(symbols), instances)
    }

    /// Not generic, so that it is compiled once.
    fn of(symbols: &[&str], instances: &[(String, String)]) -> Self {
        let mut asked = BTreeMap::new();
        asked.extend(symbols.iter().map(|&it| (it, Vec::new())));
        for (name, symbol) in instances {
            asked.entry(symbol).or_default().push(name.as_str());
        }
        let mut names = Self { kernels: Vec::new(), spellings: Default::default() };
        for (index, (symbol, asked)) in asked.into_iter().enumerate() {
            let options = DemangleOptions::new().no_return_type();
            let [short, full_name] = [options.no_params(), options].map(|it| demangle(symbol, it));
            let given = || asked.iter().copied().chain([symbol]);
            let all = || given().chain([&*short, &full_name]);
            let keys: [Vec<_>; 3] = [
                given().map(spaced).collect(),
                all().map(spaced).collect(),
                all().map(loose).collect(),
            ];
            for (spellings, keys) in names.spellings.iter_mut().zip(keys) {
                for key in keys {
                    let meanings = spellings.entry(key).or_default();
                    meanings.extend(Some(index).filter(|it| meanings.last() != Some(it)));
                }
            }
            let name = asked.first().map_or(short.clone(), |&name| name.into());
            names.kernels.push(Kernel { symbol: symbol.into(), name, full_name });
        }
        names
    }

    /// For each kernel, the shortest name that finds it, in order.
    pub fn list(&self) -> Vec<String> {
        let mut names: Vec<_> =
            (0..self.kernels.len()).map(|index| self.name_of(index).to_owned()).collect();
        sort::by(&mut names, Ord::cmp);
        names
    }

    fn name_of(&self, index: usize) -> &str {
        let Kernel { symbol, name, full_name } = &self.kernels[index];
        [name, full_name].into_iter().find(|name| self.meanings(name) == [index]).unwrap_or(symbol)
    }

    fn meanings(&self, name: &str) -> &[usize] {
        let [given, demangled, loosely] = &self.spellings;
        let key = spaced(name);
        let found = given.get(&key).or_else(|| demangled.get(&key));
        found.or_else(|| loosely.get(&loose(name))).map_or(&[], Vec::as_slice)
    }

    /// The symbol of the kernel that `name` means.
    pub fn symbol(&self, name: &str) -> Result<&str> {
        match self.meanings(name) {
            &[only] => Ok(&self.kernels[only].symbol),
            [] => Err(self.unknown(name)),
            several => {
                let names = self.quote(several.iter().copied());
                let message = format!("`{name}` can mean several kernels: name one of {names}");
                Err(Error::new(ErrorKind::InvalidArgument, message))
            }
        }
    }

    fn unknown(&self, name: &str) -> Error {
        let mut message = format!("there is no kernel `{name}`");
        let wanted = stem(name);
        let distance = |kernel: &Kernel| {
            // The cost of comparing grows with the product of the lengths.
            let stem = stem(&kernel.name);
            if wanted.len() > 256 { usize::MAX } else { strsim::levenshtein(stem, wanted) }
        };
        let mut near: Vec<_> = self.kernels.iter().map(distance).zip(0..).collect();
        sort::by(&mut near, Ord::cmp);
        if !near.is_empty() {
            let nearest = self.quote(near.iter().map(|&(_, index)| index));
            message += &format!("; the nearest are {nearest}");
        }
        if name.contains('<') {
            message += ". A template's instance exists only if the source instantiates it, or if \
                        `ModuleSpec::instantiate` names it";
        }
        Error::new(ErrorKind::NotFound, message)
    }

    fn quote(&self, kernels: impl Iterator<Item = usize>) -> String {
        let quoted = kernels.take(MAX_LISTED).map(|index| format!("`{}`", self.name_of(index)));
        quoted.collect::<Vec<_>>().join(", ")
    }
}

/// A C symbol stays as it is, though one such as `f` is also a mangled type.
fn demangle(symbol: &str, options: DemangleOptions) -> String {
    let parsed = Some(symbol).filter(|it| it.starts_with("_Z")).and_then(|it| Symbol::new(it).ok());
    let text = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    text.map_or(symbol.into(), |text| text.replace("(anonymous namespace)::", ""))
}

/// A name without its namespaces and its arguments.
fn stem(name: &str) -> &str {
    let qualified = name.split(['<', '(']).next().unwrap_or(name);
    qualified.rsplit(':').next().unwrap_or(qualified).trim()
}

/// The words and the punctuation of `name`, with one space around each.
fn spaced(name: &str) -> String {
    let mut text = String::new();
    for letter in name.trim_start_matches(['&', ':', ' ']).chars() {
        match letter.is_alphanumeric() || letter == '_' {
            true => text.push(letter),
            false => text.extend([' ', letter, ' ']),
        }
    }
    text.split_whitespace().fold(" ".into(), |all: String, word| all + word + " ")
}

/// Like [`spaced`], with one spelling for each type, and numbers without their types.
fn loose(name: &str) -> String {
    let mut text = spaced(name);
    for (from, to) in SYNONYMS {
        text = text.replace(&format!(" {from} "), &format!(" {to} "));
    }
    let mut words: Vec<&str> = Vec::new();
    for word in text.split_whitespace() {
        let is_number = word.starts_with(|first: char| first.is_ascii_digit());
        if (is_number || word == "-") && words.last() == Some(&")") {
            words.truncate(words.iter().rposition(|&word| word == "(").unwrap_or(0));
        }
        // `const float` and `float const` are one type.
        if word == "const" {
            let start = words.iter().rposition(|word| ["<", ",", "(", "*"].contains(word));
            words.insert(start.map_or(0, |at| at + 1), word);
            continue;
        }
        words.push(if is_number { word.trim_end_matches(['u', 'U', 'l', 'L']) } else { word });
    }
    words.join(" ")
}

/// What the source calls the kernel that has this symbol, with its namespace and template arguments.
pub fn kernel_name(symbol: &str) -> String {
    demangle(symbol, DemangleOptions::new().no_params().no_return_type())
}

/// What the source calls the variable that has this symbol, without its function or namespace.
pub fn variable_name(symbol: &str) -> String {
    let name = demangle(symbol, DemangleOptions::new());
    name.rsplit("::").next().unwrap_or(&name).into()
}

/// The symbols that a variable, which can be in a namespace, may have. The second is what clang gives
/// one that is `static`.
pub fn variable_symbols(name: &str) -> [String; 2] {
    let name = name.trim_start_matches(':');
    let sized = |part: &str| format!("{}{}", part.trim().len(), part.trim());
    match name.rsplit_once("::") {
        None => [name.into(), format!("_ZL{}", sized(name))],
        Some((namespaces, last)) => {
            let namespaces: String = namespaces.split("::").map(sized).collect();
            ["", "L"].map(|linkage| format!("_ZN{namespaces}{linkage}{}E", sized(last)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("total", ["total", "_ZL5total"])]
    #[case("::a:: bc::d", ["_ZN1a2bc1dE", "_ZN1a2bcL1dE"])]
    fn a_variable_may_be_static(#[case] name: &str, #[case] symbols: [&str; 2]) {
        assert_eq!(variable_symbols(name), symbols);
    }

    const SYMBOLS: [&str; 9] = [
        "f",
        "_Z4fillPf",
        "_Z4fillPi",
        "_ZN2ns5scaleIfLi256EEEvPT_",
        "_ZN2ns5scaleI6__halfLi256EEEvPT_",
        "_Z1tIyLin3ELb1ELj4EEvPT_f",
        "_Z4copyIKfEvPT_",
        "_ZN12_GLOBAL__N_16hiddenEv",
        "_Z4pickIL4Mode1EEvv",
    ];

    fn names() -> Names {
        Names::new(SYMBOLS, &[("pick<Mode::Fast>".into(), SYMBOLS[8].into())])
    }

    #[rstest]
    #[case("f", 0)]
    #[case("fill(float *)", 1)]
    #[case("_Z4fillPi", 2)]
    #[case("ns::scale<float,256>", 3)]
    #[case(" ::ns :: scale < float , 256 > ", 3)]
    #[case("ns::scale<half, 256>", 4)]
    #[case("t<unsigned long long, -3, true, 4>", 5)]
    #[case("t<uint64_t, -3, true, 4u>", 5)]
    #[case("copy<const float>", 6)]
    #[case("hidden", 7)]
    #[case("pick< Mode::Fast >", 8)]
    fn a_kernel_is_found_however_it_is_spelled(#[case] name: &str, #[case] index: usize) {
        assert_eq!(names().symbol(name).unwrap(), SYMBOLS[index]);
    }

    #[rstest]
    #[case("fill", ErrorKind::InvalidArgument, "`fill(float*)`, `fill(int*)`")]
    #[case("hiden", ErrorKind::NotFound, "nearest are `hidden`")]
    #[case("scale", ErrorKind::NotFound, "nearest are `ns::scale<")]
    #[case("ns::scale<float, 128>", ErrorKind::NotFound, "instantiate")]
    #[case("", ErrorKind::NotFound, "no kernel ``")]
    fn a_wrong_name_gets_advice(#[case] name: &str, #[case] kind: ErrorKind, #[case] advice: &str) {
        let error = names().symbol(name).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(advice), "{error:?}");
    }

    #[test]
    fn each_listed_name_finds_a_kernel_of_its_own() {
        let (names, mut all) = (names(), SYMBOLS);
        let mut found: Vec<_> = names.list().iter().map(|it| names.symbol(it).unwrap()).collect();
        found.sort_unstable();
        all.sort_unstable();
        assert_eq!(found, all);
    }
}
