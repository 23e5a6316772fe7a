//! The interpreter's speed with every check on, in one thread's CPU time.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};
use support::{Arg, HEADER, Job};

const ADD: &str = ".entry k(.param .u64 out, .param .u64 x, .param .u64 y, .param .u32 n) {
    .reg .b64 %d<8>; .reg .b32 %r<5>; .reg .f32 %f<3>; .reg .pred %p;
    ld.param.u64 %d0, [out]; ld.param.u64 %d1, [x]; ld.param.u64 %d2, [y]; ld.param.u32 %r0, [n];
    mov.u32 %r1, %ctaid.x; mov.u32 %r2, %ntid.x; mov.u32 %r3, %tid.x; mad.lo.s32 %r4, %r1, %r2, %r3;
    setp.ge.u32 %p, %r4, %r0; @%p bra END;
    mul.wide.u32 %d3, %r4, 4; add.s64 %d4, %d1, %d3; add.s64 %d5, %d2, %d3; add.s64 %d6, %d0, %d3;
    ld.global.f32 %f0, [%d4]; ld.global.f32 %f1, [%d5]; add.f32 %f2, %f0, %f1; st.global.f32 [%d6], %f2;
    END: ret; }";

/// One block for each row, which ends with a tree of sums in shared memory.
const MATVEC: &str = ".entry k(.param .u64 out, .param .u64 w, .param .u64 x, .param .u32 n) {
    .reg .b64 %d<8>; .reg .b32 %r<9>; .reg .f32 %f<3>; .reg .pred %p; .shared .f32 s[128];
    ld.param.u64 %d0, [out]; ld.param.u64 %d1, [w]; ld.param.u64 %d2, [x]; ld.param.u32 %r0, [n];
    mov.u32 %r1, %ctaid.x; mov.u32 %r2, %tid.x; mov.u32 %r3, %r2; mov.f32 %f0, 0f00000000;
    DOT: mad.lo.s32 %r4, %r1, %r0, %r3; mul.wide.u32 %d3, %r4, 4; add.s64 %d4, %d1, %d3;
    mul.wide.u32 %d5, %r3, 4; add.s64 %d6, %d2, %d5; ld.global.f32 %f1, [%d4]; ld.global.f32 %f2, [%d6];
    fma.rn.f32 %f0, %f1, %f2, %f0; add.s32 %r3, %r3, 128; setp.lt.u32 %p, %r3, %r0; @%p bra DOT;
    mad.lo.s32 %r5, %r2, 4, s; st.shared.f32 [%r5], %f0; bar.sync 0; mov.u32 %r6, 64;
    TREE: setp.ge.u32 %p, %r2, %r6; @%p bra NEXT; mad.lo.s32 %r7, %r6, 4, %r5;
    ld.shared.f32 %f1, [%r7]; ld.shared.f32 %f2, [%r5]; add.f32 %f0, %f1, %f2; st.shared.f32 [%r5], %f0;
    NEXT: bar.sync 0; shr.u32 %r6, %r6, 1; setp.ne.u32 %p, %r6, 0; @%p bra TREE;
    setp.eq.u32 %p, %r2, 0; mad.wide.u32 %d7, %r1, 4, %d0; @%p st.global.f32 [%d7], %f0; ret; }";

/// The time that this thread has run, where the system tells, and else the time on the wall.
fn clock(start: Instant) -> Duration {
    let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = text.split(' ').next().and_then(|field| field.parse().ok());
    nanoseconds.map_or_else(|| start.elapsed(), Duration::from_nanos)
}

fn measure(name: &str, mut job: Job, elements: u32, launches: u32) -> gangway_ptx::Result<()> {
    let (loaded, args, start) = (job.load()?, job.args.clone(), Instant::now());
    let (before, mut instructions) = (clock(start), 0);
    for seed in 0..launches {
        job.args[0].clone_from(&args[0]);
        instructions += job.launch(&loaded, seed.into())?.instructions;
    }
    let seconds = (clock(start) - before).as_secs_f64();
    let (rate, launch) = (instructions as f64 / seconds / 1e6, seconds / f64::from(launches) * 1e6);
    let element = launch * 1e3 / f64::from(elements);
    println!(
        "{name:28} {rate:5.0} M thread-instructions/s {element:6.1} ns/element {launch:9.1} µs/launch"
    );
    Ok(())
}

fn main() -> gangway_ptx::Result<()> {
    for (label, is_declared) in [("read-only inputs", true), ("all writable", false)] {
        let job = |text: &str, (blocks, threads), [out, x, y]: [u32; 3], n: u32| {
            let input = |count| {
                let values = Arg::words((0..count).map(|i| (i as f32).to_bits()));
                if is_declared { values.read_only() } else { values }
            };
            let size = Arg::Scalar(n.to_le_bytes().into());
            let args = vec![Arg::unwritten(4 * out as usize), input(x), input(y), size];
            Job::new(format!("{HEADER}{text}"), blocks, threads, args)
        };
        let n = 1 << 20;
        measure(&format!("add, {label}"), job(ADD, (n / 256, 256), [n; 3], n), n, 8)?;
        measure(
            &format!("matvec, {label}"),
            job(MATVEC, (1024, 128), [1024, n, 1024], 1024),
            n,
            8,
        )?;
        measure(&format!("tiny add, {label}"), job(ADD, (1, 32), [32; 3], 32), 32, 50_000)?;
    }
    Ok(())
}
