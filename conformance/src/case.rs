//! One rule, and the ways in which checking it can end.

use crate::cases::{AREAS, order};
use crate::fixture::Fixture;
use gangway_core::{Capability, Error, Origin};
use std::fmt::Display;

/// How a case ends, unless it panics.
pub(crate) type Outcome = Result<(), Stop>;

/// Why a case ended early.
#[derive(Debug)]
pub(crate) enum Stop {
    /// A call failed at this line. It is a skip if the cause is a kernel with no body.
    Error(Error, Origin),
    /// The backend broke the rule.
    Failed(String),
    /// The backend does not claim these capabilities.
    Lacks(Vec<Capability>),
    /// A limit or property that the device reports keeps the case from running.
    Limit(String),
}

impl Stop {
    /// A failure at the calling line. `message` says what was expected and what was seen.
    #[track_caller]
    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(format!("{message} (at {})", Origin::caller()))
    }
}

impl From<Error> for Stop {
    #[track_caller]
    fn from(error: Error) -> Self {
        Self::Error(error, Origin::caller())
    }
}

impl From<std::io::Error> for Stop {
    #[track_caller]
    fn from(error: std::io::Error) -> Self {
        Self::Error(error.into(), Origin::caller())
    }
}

/// A rule and the function that checks it.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) rule: &'static str,
    pub(crate) needs: &'static [Capability],
    pub(crate) own_process: bool,
    pub(crate) check: fn(&Fixture) -> Outcome,
}

impl Case {
    /// `rule` is one line, which the documentation quotes.
    pub(crate) const fn new(
        name: &'static str,
        rule: &'static str,
        check: fn(&Fixture) -> Outcome,
    ) -> Self {
        Self { name, rule, needs: &[], own_process: false, check }
    }

    /// Skips the case on a backend that lacks any of these.
    pub(crate) const fn needs(self, needs: &'static [Capability]) -> Self {
        Self { needs, ..self }
    }

    /// Runs the case on the main thread of a fresh process with no backend open. The process then
    /// exits, and the case fails unless it does so with status 0.
    pub(crate) const fn own_process(self) -> Self {
        Self { own_process: true, ..self }
    }
}

/// Every case, with its id, in the order run.
pub(crate) fn all() -> impl Iterator<Item = (String, &'static Case)> {
    let mut all: Vec<_> = (AREAS.iter())
        .flat_map(|(area, cases)| cases.iter().map(move |it| (format!("{area}::{}", it.name), it)))
        .collect();
    all.sort_by_cached_key(|(id, case)| order::rank(id, case));
    all.into_iter()
}

pub(crate) fn area_of(id: &str) -> &str {
    id.split_once("::").map_or(id, |(area, _)| area)
}

pub(crate) fn find(id: &str) -> Option<&'static Case> {
    let (area, name) = id.split_once("::")?;
    let (_, cases) = AREAS.iter().find(|(other, _)| *other == area)?;
    cases.iter().find(|case| case.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::HashSet;

    #[test]
    fn ids_are_unique_and_rules_are_one_line() {
        let mut seen = HashSet::new();
        for (id, case) in all() {
            assert!(case.rule.ends_with('.') && !case.rule.contains('\n'), "the rule of {id}");
            assert!(seen.insert(id.clone()), "two cases are named {id}");
        }
    }

    #[test]
    fn every_capability_is_tested() {
        for capability in Capability::ALL {
            let tested = all().any(|(_, case)| case.needs.contains(capability));
            assert!(tested, "no case needs `{capability}`");
        }
    }
}
