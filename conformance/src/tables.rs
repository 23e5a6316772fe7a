//! The Markdown tables of the documentation.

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
    let devices = reports.iter().map(|report| format!("`{}`", report.device));
    let mut table = row(["Area".to_owned()].into_iter().chain(devices));
    table += &format!("|{}\n", "---|".repeat(reports.len() + 1));
    for area in areas {
        let cells = reports.iter().map(|report| support(report, area));
        table += &row([format!("`{area}`")].into_iter().chain(cells));
    }
    let notes: String = reports.iter().flat_map(failure_notes).collect();
    if notes.is_empty() { table } else { format!("{table}\n{notes}") }
}

/// Every case's rule and needs, in one table for each area.
pub fn rules_table() -> String {
    let sections = AREAS.iter().map(|(area, cases)| {
        let rows = cases.iter().map(|case| {
            let needs: Vec<_> = case.needs.iter().map(|need| format!("`{need}`")).collect();
            row([format!("`{}`", case.name), case.rule.into(), needs.join(", ")])
        });
        format!(
            "## `{area}`\n\n| Case | Rule | Needs |\n|---|---|---|\n{}",
            rows.collect::<String>()
        )
    });
    sections.collect::<Vec<_>>().join("\n")
}

fn area_of(id: &str) -> &str {
    id.split_once("::").map_or(id, |(area, _)| area)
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

fn row(cells: impl IntoIterator<Item = String>) -> String {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.replace('|', "\\|")).collect();
    format!("| {} |\n", cells.join(" | "))
}
