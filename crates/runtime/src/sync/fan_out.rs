//! Starting several threads on one job, quickly.

use std::ops::Range;
use std::thread::{self, Scope};

/// Runs `work` on `count` threads, the caller's included, and gives each its number.
///
/// Those that cannot start are left out, so the threads must take their work as they go.
pub(crate) fn on_threads(name: &str, count: usize, work: &(dyn Fn(usize) + Sync)) {
    if count > 0 {
        thread::scope(|scope| start(scope, name, 0..count, work));
    }
}

/// Starting a thread takes tens of microseconds, so each new one starts half of those that remain.
fn start<'s>(
    scope: &'s Scope<'s, '_>,
    name: &'s str,
    mut numbers: Range<usize>,
    work: &'s (dyn Fn(usize) + Sync),
) {
    while numbers.len() > 1 {
        let theirs = numbers.start.midpoint(numbers.end)..numbers.end;
        numbers.end = theirs.start;
        let builder = thread::Builder::new().name(name.into());
        _ = builder.spawn_scoped(scope, move || start(scope, name, theirs, work));
    }
    work(numbers.start);
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use std::collections::HashSet;
    use std::sync::Mutex;
    use std::thread;

    #[rstest]
    fn each_number_runs_once_on_a_thread_of_its_own(#[values(0, 1, 2, 7, 16)] count: usize) {
        let ran = Mutex::new(Vec::new());
        super::on_threads("test", count, &|n| {
            ran.lock().unwrap().push((n, thread::current().id()))
        });
        let (mut numbers, threads): (Vec<_>, HashSet<_>) =
            ran.into_inner().unwrap().into_iter().unzip();
        numbers.sort_unstable();
        assert_eq!((numbers, threads.len()), (Vec::from_iter(0..count), count));
    }
}
