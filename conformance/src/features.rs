//! The table of what each backend has natively, by a fallback in the runtime, or not at all.

use crate::tables::{head, row};
use crate::{Report, Verdict, case};
use gangway_core::Capability::{self, *};

/// What the runtime does for a backend that does not claim a capability.
enum Without {
    /// It gives the same results another way, if the backend has all of these.
    Fallback(&'static [Capability]),
    /// It returns an error.
    Refuses,
    /// This table does not say.
    Unlisted,
}

fn without(capability: Capability) -> Without {
    match capability {
        Fill | BatchedCopies | CoherentHostMemory | ReadOnlyRegistration | PinByRegistration
        | NativeGraphs | GraphEvents | BlockCopies | PitchedCopies | OverlappingHostReads
        | VirtualMemory | StreamPriorities | PeerCopies => Without::Fallback(&[]),
        ResizableLaunches | UntouchedRanges => Without::Fallback(&[Kernels]),
        ForeignCapture => Without::Fallback(&[RawHandles]),
        Kernels | DeviceAddresses | WriteCombined | HostRegistration | RawHandles | RawGraphs
        | HostParameters | AdoptedStreams | AdoptedMemory | Modules | StructArguments
        | IndirectBuffers | ClusterLaunch | CooperativeLaunch | TimedEvents | ShareableMemory
        | ImportedGraphs => Without::Refuses,
        _ => Without::Unlisted,
    }
}

/// The table of features, in Markdown: a column for each report and a row for each capability.
///
/// A report from Gangway 0.1.0 lists no capabilities, so they are inferred from its cases. A note
/// under the table says so, and explains any cell that is unknown.
pub fn feature_table(reports: &[Report]) -> String {
    let mut table = head("Feature", reports);
    // Observing blocks is a service to the backend, and gives its users nothing.
    for &capability in Capability::ALL.iter().filter(|&&it| it != BlockObserver) {
        let cells = reports.iter().map(|report| cell(report, capability));
        table += &row([format!("`{capability}`")].into_iter().chain(cells));
    }
    let notes: String = reports.iter().filter_map(note).collect();
    if notes.is_empty() { table } else { format!("{table}\n{notes}") }
}

fn cell(report: &Report, capability: Capability) -> String {
    let word = match (claims(report, capability), without(capability)) {
        (None, _) => "unknown",
        (Some(true), _) => return native(report, capability),
        (Some(false), Without::Refuses) => "no",
        (Some(false), Without::Unlisted) => "not native",
        (Some(false), Without::Fallback(needs)) => {
            let has = |claim| needs.iter().any(|&need| claims(report, need) == claim);
            match (has(Some(false)), has(None)) {
                (true, _) => "no",
                (false, true) => "not native",
                (false, false) => "fallback",
            }
        }
    };
    word.into()
}

fn native(report: &Report, capability: Capability) -> String {
    let counts = [(Verdict::Failed, "**failed**"), (Verdict::ExpectedFailure, "expected to fail")];
    let counts = counts.into_iter().filter_map(|(verdict, label)| {
        let count = count_needing(report, capability, verdict);
        (count > 0).then(|| format!(", {count} {label}"))
    });
    format!("native{}", counts.collect::<String>())
}

fn count_needing(report: &Report, capability: Capability, verdict: Verdict) -> usize {
    let needs = |id| case::find(id).is_some_and(|case| case.needs.contains(&capability));
    report.cases.iter().filter(|case| case.outcome == verdict && needs(&case.id)).count()
}

/// Whether the backend claims `capability`, if the report tells.
fn claims(report: &Report, capability: Capability) -> Option<bool> {
    if let Some(listed) = &report.capabilities {
        return listed.get(capability.name()).copied();
    }
    let mut reasons = report.cases.iter().filter_map(|case| {
        let lacking = case.reason.as_deref()?.strip_prefix("the backend does not claim ")?;
        lacking.split(';').next().filter(|_| case.outcome == Verdict::Skipped)
    });
    if reasons.any(|lacking| lacking.contains(&format!("`{capability}`"))) {
        return Some(false);
    }
    // A case of that release can have come to need a later capability, which its pass does not show.
    let is_released = capability as u32 <= AdoptedMemory as u32;
    (is_released && count_needing(report, capability, Verdict::Passed) > 0).then_some(true)
}

fn note(report: &Report) -> Option<String> {
    let known = Capability::ALL.iter().filter(|&&it| claims(report, it).is_some()).count();
    let text = match &report.capabilities {
        Some(listed) => {
            let is_newer = |name: &&String| Capability::ALL.iter().all(|it| it.name() != *name);
            let newer: Vec<_> =
                listed.keys().filter(is_newer).map(|it| format!("`{it}`")).collect();
            if !newer.is_empty() {
                format!("a newer Gangway made the report, and also knows {}.", newer.join(", "))
            } else if known < Capability::ALL.len() {
                "the Gangway that made the report had none of the unknown features.".into()
            } else {
                return None;
            }
        }
        None if known == 0 => {
            "the report lists no capabilities, and none of its cases shows one.".into()
        }
        None => "the report lists no capabilities, as those of Gangway 0.1.0 do not, so they are \
                 inferred from its cases. A feature is unknown if it is newer, or if no case of it \
                 passed. Run `gangway conform` again to find out."
            .to_owned(),
    };
    Some(format!("- `{}`: {text}\n", report.device))
}
