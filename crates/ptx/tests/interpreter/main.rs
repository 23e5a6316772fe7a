//! The crate's tests, in one program because each program is compiled with optimisation.

mod checks;
mod fuzz;
mod host;
mod planted;
mod recorded;
#[path = "../support/mod.rs"]
mod support;

use support::{Arg, HEADER, Job};

/// A kernel around `body`, after the module's `declarations`, on three buffers of 256 words: `a` is
/// zeros, `b` is unwritten, and `c` counts up and is read-only.
///
/// `%t` is the thread, `%k` the block, `%i` the thread's index in the grid, and `%first` whether `%t`
/// is 0. `%ai`, `%bi` and `%ci` point to element `%i`, and `%st` to element `%t` of the shared `s`.
fn job(declarations: &str, body: &str, blocks: u32, threads: u32) -> Job {
    let ptx = format!(
        "{HEADER}{declarations}
        .visible .entry k(.param .u64 a, .param .u64 b, .param .u64 c) {{
        .reg .b64 %a, %b, %c, %ai, %bi, %ci, %d<4>; .reg .b32 %t, %k, %i, %st, %r<8>;
        .reg .pred %first, %p, %q; .shared .align 16 .b32 s[64], next[4]; .local .align 8 .b32 l[4];
        ld.param.u64 %a, [a]; ld.param.u64 %b, [b]; ld.param.u64 %c, [c];
        mov.u32 %t, %tid.x; mov.u32 %k, %ctaid.x; mad.lo.u32 %i, %k, %ntid.x, %t;
        mad.wide.u32 %ai, %i, 4, %a; mad.wide.u32 %bi, %i, 4, %b; mad.wide.u32 %ci, %i, 4, %c;
        mad.lo.u32 %st, %t, 4, s; setp.eq.u32 %first, %t, 0;
        {body}
        }}"
    );
    let args = vec![Arg::words([0; 256]), Arg::unwritten(1024), Arg::words(0..256).read_only()];
    Job { budget: 50_000_000, ..Job::new(ptx, blocks, threads, args) }
}

fn finding(mut job: Job, seed: u64) -> gangway_ptx::Finding {
    match job.run(seed) {
        Err(gangway_ptx::Error::Finding(finding)) => *finding,
        other => panic!("seed {seed} gives {other:?} for\n{}", job.ptx),
    }
}
