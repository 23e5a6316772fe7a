//! Expands macros in every way that their definitions allow, to learn what an `#include` can name.

use super::Unknown;
use super::directives::literal_len;
use std::cell::Cell;
use std::collections::{BTreeSet, HashMap, HashSet};

/// The most steps that one expansion may take, and how deep it may go.
const MAX_STEPS: usize = 20_000;
const MAX_DEPTH: usize = 200;
const HAS_INCLUDE: [&str; 3] = ["__has_include", "__has_include_next", "__has_embed"];

/// Every definition that was seen of each macro: the text after its name.
#[derive(Default)]
pub(super) struct Macros {
    definitions: HashMap<String, BTreeSet<String>>,
    steps: Cell<usize>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Token {
    text: String,
    follows_space: bool,
    /// The macros that it came out of, which it does not expand again.
    hidden: Vec<String>,
}

type Tokens = Vec<Token>;

impl Macros {
    /// Takes what follows `#define`.
    pub(super) fn define(&mut self, definition: &str) {
        let (name, rest) = split_word(definition);
        self.definitions.entry(name.into()).or_default().insert(rest.into());
    }

    /// All that the operand of an `#include` can expand to.
    pub(super) fn expansions(&self, operand: &str) -> Result<Vec<String>, Unknown> {
        let expansions = self.expand_all(&tokenize(operand), operand)?;
        expansions.iter().map(|tokens| self.spell_name(tokens)).collect()
    }

    /// All that the `conditions` can give to `__has_include`, directly or through macros.
    /// Each result keeps the place that its condition has.
    pub(super) fn probes<'a, Place>(
        &self,
        conditions: &'a BTreeSet<(Place, String)>,
    ) -> Result<Vec<(&'a Place, String)>, Unknown> {
        if conditions.is_empty() {
            return Ok(Vec::new());
        }
        let (probing, mut operands) = (self.probing(), Vec::new());
        let is_probing = |text: &str| probing.contains(text);
        for (place, condition) in conditions.iter().filter(|(_, text)| words(text).any(is_probing))
        {
            let tokens = tokenize(condition);
            for at in (0..tokens.len()).filter(|&at| is_probing(&tokens[at].text)) {
                let len = arguments(&tokens[at + 1..]).map_or(0, |(_, len)| len);
                for call in self.expand_all(&tokens[at..=at + len], condition)? {
                    for at in (0..call.len()).filter(|&at| HAS_INCLUDE.contains(&&*call[at].text)) {
                        if let Some((arguments, _)) = arguments(&call[at + 1..]) {
                            operands.push((place, self.spell_name(arguments[0])?));
                        }
                    }
                }
            }
        }
        Ok(operands)
    }

    /// `__has_include`, and the macros that can lead to it.
    fn probing(&self) -> HashSet<&str> {
        let mut users: HashMap<&str, Vec<&str>> = HashMap::new();
        for (name, bodies) in &self.definitions {
            for word in bodies.iter().flat_map(|body| words(body)) {
                users.entry(word).or_default().push(name);
            }
        }
        let (mut probing, mut pending) = (HashSet::new(), HAS_INCLUDE.to_vec());
        while let Some(name) = pending.pop() {
            if probing.insert(name) {
                pending.extend(users.get(name).into_iter().flatten());
            }
        }
        probing
    }

    fn spell_name(&self, tokens: &[Token]) -> Result<String, Unknown> {
        let name = spell(tokens);
        let built_in = words(&name).find(|word| {
            let is_reserved = word.match_indices("__").count() > 1 && word.ends_with("__");
            is_reserved && !self.definitions.contains_key(*word)
        });
        match built_in.filter(|_| name.starts_with(['"', '<'])) {
            Some(word) => Err(format!("a header's name depends on the compiler's own `{word}`")),
            None => Ok(name),
        }
    }

    fn expand_all(&self, tokens: &[Token], text: &str) -> Result<BTreeSet<Tokens>, Unknown> {
        self.steps.set(0);
        self.expand(tokens, 0).ok_or_else(|| format!("`{text}` can expand in too many ways"))
    }

    fn step(&self) -> Option<()> {
        (self.steps.replace(self.steps.get() + 1) < MAX_STEPS).then_some(())
    }

    fn expand(&self, tokens: &[Token], depth: usize) -> Option<BTreeSet<Tokens>> {
        self.step().filter(|()| depth < MAX_DEPTH)?;
        // Any macro may be undefined at that point, and then stays as it is.
        let mut results = only(tokens.to_vec());
        for (at, token) in tokens.iter().enumerate() {
            let definitions = self.definitions.get(&token.text);
            for definition in
                definitions.filter(|_| !token.hidden.contains(&token.text)).into_iter().flatten()
            {
                for replaced in self.replace(token, definition, &tokens[at + 1..], depth + 1)? {
                    for tail in self.expand(&replaced, depth + 1)? {
                        self.step()?;
                        results.insert([&tokens[..at], &tail].concat());
                    }
                }
            }
        }
        Some(results)
    }

    /// What the macro `name` and the tokens `after` it can become under one definition.
    fn replace(
        &self,
        name: &Token,
        definition: &str,
        after: &[Token],
        depth: usize,
    ) -> Option<Vec<Tokens>> {
        let (mut bound, mut used, mut body) = (HashMap::new(), 0, definition);
        if let Some((params, rest)) = definition.strip_prefix('(').and_then(|it| it.split_once(')'))
        {
            let Some((arguments, len)) = arguments(after) else { return Some(Vec::new()) };
            let mut start = 1;
            for (index, param) in params.split(',').map(str::trim).enumerate() {
                let argument = arguments.get(index).copied().unwrap_or_default();
                let all_the_rest = after.get(start..len - 1).unwrap_or_default();
                match param.strip_suffix("...").map(str::trim) {
                    Some("") => bound.insert("__VA_ARGS__", all_the_rest),
                    Some(param) => bound.insert(param, all_the_rest),
                    None => bound.insert(param, argument),
                };
                start += argument.len() + 1;
            }
            (used, body) = (len, rest);
        }
        let body = tokenize(body);
        let mut results = vec![Tokens::new()];
        for (at, token) in body.iter().enumerate() {
            let previous = at.checked_sub(1).map(|at| &*body[at].text);
            let is_pasted = previous == Some("##");
            let choices = match bound.get(&*token.text) {
                _ if token.text == "__VA_OPT__" => return None,
                _ if token.text == "#" || token.text == "##" => continue,
                Some(argument) if previous == Some("#") => {
                    only(tokenize(&format!("\"{}\"", spell(argument))))
                }
                Some(argument) => self.expand(argument, depth)?,
                None => only(vec![token.clone()]),
            };
            for start in std::mem::take(&mut results) {
                for choice in &choices {
                    self.step()?;
                    results.push(append(start.clone(), choice, token.follows_space, is_pasted));
                }
            }
        }
        for result in &mut results {
            for (at, token) in result.iter_mut().enumerate() {
                token.follows_space =
                    if at == 0 { name.follows_space } else { token.follows_space };
                token.hidden.extend(name.hidden.iter().chain([&name.text]).cloned());
                token.hidden.sort();
                token.hidden.dedup();
            }
            result.extend_from_slice(&after[used..]);
        }
        Some(results)
    }
}

fn append(mut tokens: Tokens, more: &[Token], follows_space: bool, is_pasted: bool) -> Tokens {
    let Some((first, rest)) = more.split_first() else { return tokens };
    match tokens.last_mut().filter(|_| is_pasted) {
        Some(last) => last.text += &first.text,
        None => tokens.push(Token { follows_space, ..first.clone() }),
    }
    tokens.extend_from_slice(rest);
    tokens
}

/// The arguments in the parentheses that `tokens` starts with, and how many tokens those span.
fn arguments(tokens: &[Token]) -> Option<(Vec<&[Token]>, usize)> {
    tokens.first().filter(|token| token.text == "(")?;
    let (mut arguments, mut start, mut depth) = (Vec::new(), 1, 0);
    for (at, token) in tokens.iter().enumerate() {
        match (&*token.text, depth) {
            ("(", _) => depth += 1,
            ("," | ")", 1) => {
                arguments.push(&tokens[std::mem::replace(&mut start, at + 1)..at]);
                if token.text == ")" {
                    return Some((arguments, at + 1));
                }
            }
            (")", _) => depth -= 1,
            _ => {}
        }
    }
    None
}

/// `BTreeSet::from` would compile a sort for this.
fn only(tokens: Tokens) -> BTreeSet<Tokens> {
    let mut set = BTreeSet::new();
    set.insert(tokens);
    set
}

fn is_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_' || letter == '$'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_word(letter)).filter(|word| !word.is_empty())
}

/// The word that `text` starts with, which may be empty, and the rest.
pub(super) fn split_word(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter| !is_word(letter)).unwrap_or(text.len()))
}

fn tokenize(mut text: &str) -> Tokens {
    let mut tokens = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        let rest = text.trim_start();
        let len = match first {
            '"' => literal_len(rest.as_bytes()),
            '#' if rest.starts_with("##") => 2,
            _ => split_word(rest).0.len().max(first.len_utf8()),
        };
        let follows_space = rest.len() < text.len();
        tokens.push(Token { text: rest[..len].into(), follows_space, hidden: Vec::new() });
        text = &rest[len..];
    }
    tokens
}

fn spell(tokens: &[Token]) -> String {
    let parts = tokens.iter().flat_map(|it| [if it.follows_space { " " } else { "" }, &it.text]);
    parts.collect::<String>().trim().into()
}
