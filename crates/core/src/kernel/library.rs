//! Picks the parts of the prelude that a kernel names and does not define for itself.
//!
//! So a kernel pays no compile time for what it does not use, and a name that the prelude gains
//! never clashes with a helper that was written before it.

use super::Dialect;
use std::collections::HashSet;

const LIBRARY: &str = include_str!("library.h");

/// The math functions of one, two and three arguments. C names their `float` versions with an `f`,
/// which CUDA and HIP have and OpenCL lacks.
#[rustfmt::skip]
const MATH: [&[&str]; 3] = [
    &[
        "sqrt", "rsqrt", "cbrt", "exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p",
        "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh",
        "atanh", "erf", "erfc", "fabs", "floor", "ceil", "trunc", "round", "rint",
    ],
    &["pow", "atan2", "hypot", "fmod", "fmin", "fmax", "copysign"],
    &["fma"],
];

/// What one kernel gets.
pub(super) struct Library {
    pub(super) text: String,
    pub(super) has_dynamic_shared: bool,
    pub(super) has_reductions: bool,
}

impl Library {
    pub(super) fn for_kernel(helpers: &str, body: &str, dialect: Dialect) -> Self {
        let mut wanted = borrowed_names(helpers, body);
        let mut parts = Vec::new();
        // A part needs only earlier ones, so one pass from the end finds them all.
        for part in LIBRARY.rsplit("//@ ") {
            let (head, text) = part.split_once('\n').unwrap_or_default();
            let mut names = head.split_whitespace();
            if names.next().is_some_and(|name| wanted.contains(name)) {
                wanted.extend(names);
                parts.push(text);
            }
        }
        let mut text: String = parts.into_iter().rev().collect();
        if dialect == Dialect::OpenCl {
            for (names, params) in MATH.iter().zip(["x", "x, y", "x, y, z"]) {
                let is_wanted = |name: &&&str| wanted.contains(&*format!("{name}f"));
                text.extend(names.iter().filter(is_wanted).map(|name| float_version(name, params)));
            }
        }
        let has_dynamic_shared = wanted.contains("GW_DYNAMIC_SHARED");
        Self { text, has_dynamic_shared, has_reductions: wanted.contains("gw_impl_reduce") }
    }
}

/// A function converts its arguments as C's does, and still works where a variable is named `exp`.
fn float_version(name: &str, params: &str) -> String {
    let typed = params.replace(", ", ", float ");
    format!(
        "GW_FUNCTION float gw_impl_{name}f(float {typed}) {{ return {name}({params}); }}\n\
         #define {name}f({params}) gw_impl_{name}f({params})\n"
    )
}

/// The names that the text mentions and does not define.
fn borrowed_names<'a>(helpers: &'a str, body: &'a str) -> HashSet<&'a str> {
    let (mut named, mut own, mut pasted) = (HashSet::new(), HashSet::new(), Vec::new());
    for (text, mut depth) in [(helpers, 0), (body, 1)] {
        let (tokens, mut in_directive, mut parentheses) = (tokenize(text), false, 0);
        for (at, &token) in tokens.iter().enumerate() {
            match token {
                "#" => in_directive = true,
                "\n" => in_directive = false,
                "{" if !in_directive => depth += 1,
                "}" if !in_directive => depth -= 1,
                "(" if !in_directive => parentheses += 1,
                ")" if !in_directive => parentheses -= 1,
                _ if token.starts_with(is_word) => {
                    let (before, after) = (&tokens[..at], &tokens[at + 1..]);
                    // Outside every function a name is being declared, unless it is called in the
                    // argument of a macro that makes a function.
                    let is_argument = parentheses > 0 && after.first() == Some(&"(");
                    let is_own = (depth == 0 && !in_directive && !is_argument)
                        || before.ends_with(&["#", "define"])
                        || starts_a_definition(after);
                    if is_own { &mut own } else { &mut named }.insert(token);
                    let mut after_pastes = after;
                    while let ["#", "#", _, rest @ ..] = after_pastes {
                        after_pastes = rest;
                    }
                    if token.starts_with("gw_")
                        && after_pastes.len() < after.len()
                        && starts_a_definition(after_pastes)
                    {
                        pasted.push(token);
                    }
                }
                _ => {}
            }
        }
    }
    // A macro that defines `gw_block_##op` may define any name that starts so.
    named.retain(|name| !own.contains(name) && !pasted.iter().any(|start| name.starts_with(start)));
    named
}

/// Whether the tokens after a name are a function's parameters and its body, or an initializer.
fn starts_a_definition(after: &[&str]) -> bool {
    let mut after = after.iter().copied().filter(|&token| token != "\n");
    match after.next() {
        Some("=") => after.next() == Some("["),
        // Parameters hold no parentheses, so the search ends at the first.
        Some("(") => {
            after.find(|&token| token == "(" || token == ")") == Some(")")
                && after.next() == Some("{")
        }
        _ => false,
    }
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Words, line ends and other single characters, with comments and literals left out.
fn tokenize(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let (len, is_token) = match text.as_bytes() {
            [b'/', b'/', ..] => (text.find('\n').unwrap_or(text.len()), false),
            [b'/', b'*', ..] => (text[2..].find("*/").map_or(text.len(), |end| end + 4), false),
            [b'\\', b'\n', ..] => (2, false),
            [b'\\', b'\r', b'\n', ..] => (3, false),
            [b'"' | b'\'', ..] => (literal_len(text, first), false),
            _ if is_word(first) => (text.find(|it| !is_word(it)).unwrap_or(text.len()), true),
            _ => (first.len_utf8(), first == '\n' || !first.is_whitespace()),
        };
        tokens.extend(is_token.then(|| &text[..len]));
        text = &text[len..];
    }
    tokens
}

/// A literal that is left open ends with its line.
fn literal_len(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    for (at, letter) in text.char_indices().skip(1) {
        match letter {
            '\n' if !is_escaped => return at,
            _ if letter == quote && !is_escaped => return at + 1,
            _ => is_escaped = letter == '\\' && !is_escaped,
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rstest::rstest;

    #[rstest]
    #[case("", "x = gw_block_sum(x);", true)]
    #[case("", "if (gw_block_sum(x)) { x = 0; }", true)]
    #[case("#define TOTAL gw_block_sum", "x = TOTAL(x);", true)]
    #[case("#define TOTAL(x) \\\r\n gw_block_sum(x)", "x = TOTAL(x);", true)]
    #[case("float f(float x) { return gw_block_sum(x); }", "", true)]
    #[case("DEFINE(mean, gw_block_sum(x) / n)", "x = mean(x);", true)]
    #[case("DEFINE(mean, 1)\nfloat gw_block_sum(float x);", "x = gw_block_sum(x);", false)]
    #[case("// float gw_block_sum(float x) {", "x = gw_block_sum(x);", true)]
    #[case("", "/* gw_block_sum(x) */ f(\"\\\"gw_block_sum\"); my_gw_block_sum(x);", false)]
    #[case("# define gw_block_sum(x) x", "x = gw_block_sum(x);", false)]
    #[case("", "#define gw_block_sum(x) x\nx = gw_block_sum(x);", false)]
    #[case("float gw_block_sum(float x);", "x = gw_block_sum(x);", false)]
    #[case("DEFINE(gw_block_sum, +)", "x = gw_block_sum(x);", false)]
    #[case("#define D(T) T gw_block_sum(T x) { return x; }", "x = gw_block_sum(x);", false)]
    #[case("#define D(op) float gw_block_##op(float x) {}", "x = gw_block_sum(x);", false)]
    #[case("#define WIDEN(T, x) gw_##T##_to_f32(x)", "x = gw_block_sum(x);", true)]
    #[case("", "auto gw_block_sum = [](float x) { return x; }; gw_block_sum(x);", false)]
    fn a_kernel_gets_what_it_names_and_does_not_define(
        #[case] helpers: &str,
        #[case] body: &str,
        #[case] gets: bool,
    ) {
        let library = Library::for_kernel(helpers, body, Dialect::OpenCl);
        assert_eq!((library.has_reductions, !library.text.is_empty()), (gets, gets));
    }
}
