//! A bar for each ratio, on a logarithmic axis. It is for users, so it shows no targets.

use crate::goal::Target;
use crate::report::{Group, Report};
use std::collections::BTreeSet;
use std::fmt::Write;

const WIDTH: usize = 980;
const TOP: usize = 64;
const ROW: usize = 24;
const LABELS_END: f64 = 480.0;
const DOUBLING: f64 = 60.0;
/// The axis runs from a quarter to 32 times.
const DOUBLINGS: std::ops::RangeInclusive<i32> = -2..=5;

fn position(speed: f64) -> f64 {
    let (least, most) = (f64::from(*DOUBLINGS.start()), f64::from(*DOUBLINGS.end()));
    LABELS_END + 14.0 + (speed.log2().clamp(least, most) - least) * DOUBLING
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

pub(crate) fn draw(reports: &[Report]) -> String {
    let (mut bars, mut bottom, even) = (String::new(), TOP, position(1.0));
    // The other scaling rows mostly compare Gangway with itself at another size.
    let rows = reports.iter().flat_map(|report| {
        report
            .rows
            .iter()
            .filter(|row| report.group != Group::Scaling || row.id.starts_with("sleep"))
    });
    for outcome in rows.map(|row| &row.outcome) {
        for score in &outcome.scores {
            let speed = match (score.value, score.target) {
                (Some(speed), Target::Speed(_) | Target::AnySpeed) => speed,
                (Some(time), Target::Time(_)) => time.recip(),
                _ => continue,
            };
            let label = escaped(&format!("{} / {}", outcome.work, score.against));
            let end = position(speed);
            let (left, width) = (end.min(even), (end - even).abs().max(1.0));
            let beyond = end.max(even) + 6.0;
            _ = writeln!(
                bars,
                r##"<g transform="translate(0 {bottom})"><text x="{LABELS_END}" y="16" text-anchor="end">{label}</text><rect x="{left:.1}" y="5" width="{width:.1}" height="14" fill="#2b7bba"/><text x="{beyond:.1}" y="16">{speed:.2}x</text></g>"##
            );
            bottom += ROW;
        }
    }
    let mut axis = String::new();
    for speed in DOUBLINGS.map(|doublings| 2_f64.powi(doublings)) {
        let (x, y) = (position(speed), bottom + 16);
        _ = writeln!(
            axis,
            r##"<path d="M{x} {TOP}V{bottom}" stroke="#ddd"/><text x="{x}" y="{y}" text-anchor="middle">{speed}x</text>"##
        );
    }
    let machines = BTreeSet::from_iter(reports.iter().map(Report::machine));
    let (height, machines) = (bottom + 30, escaped(&Vec::from_iter(machines).join("; ")));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12" fill="#222">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">Gangway's speed over each peer's</text>
<text x="16" y="46">{machines}. Each label names the work, and then what it is compared with.</text>
{axis}{bars}</svg>
"##
    )
}
