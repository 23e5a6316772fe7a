//! The tables of docs/performance.md, from the JSON of earlier runs. They show no targets.

use crate::goal::{Outcome, Target};
use crate::report::{self, Group, Report};
use crate::{Options, chart};
use gangway::Result;
use std::fmt::Write;

pub(crate) fn print(options: &Options) -> Result<()> {
    let read = options.tables.iter().map(|path| Report::read(path));
    let mut reports = merged(read.collect::<Result<_>>()?);
    let ids = reports.iter().flat_map(|report| &report.rows).map(|row| row.id.as_str());
    options.check_filters(&Vec::from_iter(ids))?;
    for report in &mut reports {
        report.rows.retain(|row| options.chooses(&row.id));
        for row in report.rows.extract_if(.., |row| row.outcome.our_figure().is_none()) {
            eprintln!("{} has no figure, and is left out", row.id);
        }
    }
    reports.retain(|report| !report.rows.is_empty());
    print!("{}", Vec::from_iter(reports.iter().map(table)).join("\n"));
    options.svg.iter().try_for_each(|path| report::write(path, &chart::draw(&reports)))
}

/// One report for each group and machine. A row that was run again replaces the earlier one.
fn merged(mut reports: Vec<Report>) -> Vec<Report> {
    reports.sort_by_key(|report| (report.group, report.machine()));
    reports.dedup_by(|later, first| {
        let is_same = (later.group, later.machine()) == (first.group, first.machine());
        for row in later.rows.extract_if(.., |_| is_same) {
            match first.rows.iter_mut().find(|earlier| earlier.id == row.id) {
                Some(earlier) => *earlier = row,
                None => first.rows.push(row),
            }
        }
        is_same
    });
    reports
}

fn table(report: &Report) -> String {
    let heading = match report.group {
        Group::Peers => "Transfers, launches and graphs",
        Group::Loading => "Loading and saving",
        Group::Swaps => "Swaps",
        Group::Scaling => "Memory and scaling",
    };
    let mut text = format!("## {heading}\n\n{}.\n\n", report.machine());
    text += "| Work | Gangway | Against | Its figure | Ratio |\n|---|--:|---|--:|--:|\n";
    for cells in report.rows.iter().flat_map(|row| lines(&row.outcome)) {
        _ = writeln!(text, "| {} |", cells.join(" | "));
    }
    text
}

/// Gangway's figure is on the first line alone. What was not measured has no line.
fn lines(outcome: &Outcome) -> Vec<[String; 5]> {
    let (mut ratios, mut amounts) = (Vec::<[String; 5]>::new(), Vec::new());
    let blank = String::new;
    for score in &outcome.scores {
        let Some(value) = score.value else { continue };
        let (against, value) = (score.against.clone(), score.target.describe(value, 2));
        if let Target::Growth(_) = score.target {
            amounts.push([against, value, blank(), blank(), blank()]);
        } else {
            let theirs = outcome.figure(&against).unwrap_or_default();
            ratios.push([blank(), blank(), against, theirs, value]);
        }
    }
    ratios.resize(ratios.len().max(1), Default::default());
    ratios[0][0].clone_from(&outcome.work);
    ratios[0][1] = outcome.our_figure().unwrap_or_default();
    [ratios, amounts].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::goal::{Goal, Score};
    use gangway_workloads::Timing;
    use serde_json::json;

    /// One row, in which Gangway moves 8 GB in `seconds`.
    fn report(group: Group, id: &str, seconds: f64) -> Report {
        let took = |seconds, rounds| {
            Ok(Timing { seconds, quartiles: [seconds / 2.0, seconds * 2.0], rounds })
        };
        let timings = vec![("Gangway", took(seconds, 5)), ("a", took(2.0, 5)), ("b", took(8.0, 1))];
        let goals: [Goal; 3] = [
            (&["none"], Target::Speed(7.0)),
            (&["a"], Target::Time(7.0)),
            (&["b"], Target::AnySpeed),
        ];
        let mut outcome = Outcome::new(id.to_uppercase(), Some(8_000_000_000), timings, &goals);
        outcome.scores.push(Score::new("Memory", Some(48.0), Target::Growth(7.0)));
        let mut row = json!(outcome);
        (row["id"], row["wall_seconds"]) = (id.into(), 1.into());
        let all = json!({"version": 1, "group": group, "device": "GPU", "cores": 2, "rows": [row]});
        serde_json::from_value(all).unwrap()
    }

    #[test]
    fn a_table_has_each_figure_once_with_its_spread() {
        let expected = "## Swaps

GPU, 2 cores.

| Work | Gangway | Against | Its figure | Ratio |
|---|--:|---|--:|--:|
| X | 8.00 GB/s (4.00–16.00) | a | 4.00 GB/s (2.00–8.00) | 0.50x time |
|  |  | b | 1.00 GB/s (1 round) | 8.00x speed |
| Memory | 48 MiB |  |  |  |
";
        assert_eq!(table(&report(Group::Swaps, "x", 1.0)), expected);
    }

    #[test]
    fn files_of_one_group_merge_and_the_later_row_wins() {
        let (swaps, peers) = (Group::Swaps, Group::Peers);
        let runs = [(swaps, "x", 1.0), (peers, "p", 2.0), (swaps, "y", 3.0), (swaps, "x", 4.0)];
        let all = merged(runs.map(|(group, id, seconds)| report(group, id, seconds)).into());
        let seconds = |it: &Report| {
            Vec::from_iter(it.rows.iter().flat_map(|row| row.outcome.sides[0].seconds))
        };
        assert_eq!(Vec::from_iter(all.iter().map(seconds)), [vec![2.0], vec![4.0, 3.0]]);
    }

    #[test]
    fn the_chart_leaves_out_the_scaling_rows_but_for_sleep() {
        let rows =
            [(Group::Loading, "rank"), (Group::Scaling, "sleep-wake"), (Group::Scaling, "churn")];
        let svg = chart::draw(&rows.map(|(group, id)| report(group, id, 1.0)));
        let shown = ["RANK / a", "SLEEP-WAKE / b", "CHURN"].map(|label| svg.contains(label));
        assert_eq!(shown, [true, true, false]);
    }
}
