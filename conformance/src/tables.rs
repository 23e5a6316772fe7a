//! The Markdown tables of the documentation.

use crate::case::area_of;
use crate::cases::AREAS;
use crate::{Report, Verdict};

/// The backend support table: a column for each report and a row for each area, then a list of the
/// failures and expected failures.
pub fn support_table(reports: &[Report]) -> String {
    let mut areas = Vec::new();
    for case in reports.iter().flat_map(|report| &report.cases) {
        if !areas.contains(&area_of(&case.id)) {
            areas.push(area_of(&case.id));
        }
    }
    // The cases of the first areas run interleaved. An area that is not known goes last.
    areas.sort_by_key(|area| AREAS.iter().position(|(it, _)| it == area).unwrap_or(AREAS.len()));
    let mut table = head("Area", reports);
    for area in areas {
        let cells = reports.iter().map(|report| support(report, area));
        table += &row([format!("`{area}`")].into_iter().chain(cells));
    }
    let notes: String = reports.iter().flat_map(failure_notes).collect();
    if notes.is_empty() { table } else { format!("{table}\n{notes}") }
}

fn support(report: &Report, area: &str) -> String {
    let cases = || report.cases.iter().filter(|case| area_of(&case.id) == area);
    let labels = [
        (Verdict::Passed, "passed"),
        (Verdict::Failed, "**failed**"),
        (Verdict::ExpectedFailure, "expected to fail"),
        (Verdict::Skipped, "skipped"),
    ];
    let counts = labels.into_iter().filter_map(|(verdict, label)| {
        let count = cases().filter(|case| case.outcome == verdict).count();
        (count > 0).then(|| format!("{count} {label}"))
    });
    let cell = counts.collect::<Vec<_>>().join(", ");
    if cell.is_empty() { "not run".into() } else { cell }
}

fn failure_notes(report: &Report) -> impl Iterator<Item = String> {
    let failures = (report.cases.iter())
        .filter(|case| matches!(case.outcome, Verdict::Failed | Verdict::ExpectedFailure));
    failures.map(|case| {
        let reason =
            case.reason.iter().flat_map(|reason| reason.lines()).next().unwrap_or_default();
        format!("- `{}`, `{}`, {}: {reason}\n", report.device, case.id, case.outcome)
    })
}

/// The head of a table with a column for each report.
pub(crate) fn head(first_column: &str, reports: &[Report]) -> String {
    let devices = reports.iter().map(|report| format!("`{}`", report.device));
    let names = row([first_column.to_owned()].into_iter().chain(devices));
    format!("{names}|{}\n", "---|".repeat(reports.len() + 1))
}

pub(crate) fn row(cells: impl IntoIterator<Item = String>) -> String {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}

#[cfg(test)]
mod tests {
    use super::row;
    use crate::cases::AREAS;
    use std::{env, fs};

    fn rules_page() -> String {
        let mut page = String::from(
            "# Conformance rules\n\n\
             The rules that [the suite](conformance.md) checks, and the capabilities that each needs.\n\
             This page is generated from the cases.\n",
        );
        for (area, cases) in AREAS {
            page += &format!("\n## `{area}`\n\n| Case | Rule | Needs |\n|---|---|---|\n");
            for case in *cases {
                let needs: Vec<_> = case.needs.iter().map(|need| format!("`{need}`")).collect();
                page += &row([format!("`{}`", case.name), case.rule.into(), needs.join(", ")]);
            }
        }
        page
    }

    #[test]
    fn the_page_of_rules_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/conformance-rules.md");
        if env::var_os("GANGWAY_UPDATE_DOCS").is_some() {
            fs::write(path, rules_page()).unwrap();
        }
        assert!(
            fs::read_to_string(path).is_ok_and(|page| page == rules_page()),
            "docs/conformance-rules.md is out of date: run \
             `GANGWAY_UPDATE_DOCS=1 cargo test -p gangway-conformance --lib`"
        );
    }
}
