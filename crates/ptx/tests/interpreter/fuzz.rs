//! Any text gets an error or a run: no panic, no overflow and no hang.
//!
//! `GANGWAY_PTX_FUZZ_SECONDS` makes the test run that long, from `GANGWAY_PTX_FUZZ_SEED` or the time.

use crate::support::Job;
use crate::support::forms::Form;
use crate::{host, planted};
use fastrand::Rng;
use gangway_ptx::{Error, Strictness};
use std::time::{Duration, Instant, SystemTime};

const NUMBERS: &str = "0 1 -1 2 3 4 7 8 15 16 31 32 33 64 255 1024 65536 524288 -524289 0x7fffffff \
    0x80000000 4294967295 0x8000000000000000 0xffffffffffffffff 0xfff0000100000000 \
    0xfff00002ffb80000 0xfff00001fffffffc 0f7FC00000 0d7FF0000000000000 1e999 09";
const JUNK: [&str; 16] =
    ["{", "}", "[", "]", "(", ")", ";", ",", "\"", "/*", "é", "\0", "@", "|", "<", "::"];
const MODIFIERS: &str = "u8 s8 b16 s16 u32 s32 b32 u64 s64 b64 f16 bf16x2 f32 f64 pred tf32 b128 v2 v4 \
    v8 shared local global const param volatile release acquire cta sat ftz rz rpi wide hi cc approx";

/// The statements that programs are made of. Each capital after `$` is a choice from `CHOICES`.
const STATEMENTS: &[&str] = &[
    "ld$O$T $R, [$A];",
    "st$O$T [$A], $V;",
    "ld.v4.u32 {$R, $R, $R, $R}, [$A];",
    "st.v2.u64 [$A], {%d0, %ai};",
    "atom.$U.u32 $R, [$A], $V;",
    "atom.cas.b32 $R, [$A], $V, $V;",
    "$U.u32 $R, $V, $V;",
    "shr.u32 $R, $V, $V;",
    "selp.b32 $R, $V, $V, %p;",
    "mad.wide.s32 %d0, $V, 4, %a;",
    "setp.lt.u32 %p, $V, $V;",
    "setp.eq.u32 %q, $V, $V;",
    "bra L$N;",
    "bar.sync $N;",
    "barrier.sync 1, 64;",
    "bar.arrive 1, 64;",
    "membar.gl;",
    "bar.red.popc.u32 $R, 0, %p;",
    "bar.warp.sync $M;",
    "activemask.b32 %r0;",
    "exit;",
    "shfl.sync.down.b32 $R|%p, $V, $V, 31, $M;",
    "vote.sync.ballot.b32 $R, %p, $M;",
    "match.any.sync.b32 $R, $V, $M;",
    "call ($R), f, ($V);",
    "cp.async.commit_group;",
    "cp.async.ca.shared.global [%st], [%ci], 4, $N;",
    "cp.async.wait_group $N;",
    "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {$R, $R}, [s];",
    "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {$R, $R}, {$R, $R}, {$R}, {$R, $R};",
];
const CHOICES: [(&str, &str); 8] = [
    ("$R", "%r0 %r1 %r2 %r3"),
    ("$V", "%r0 %r1 %r2 %r3 %t %i %k 0 1 17"),
    ("$A", "%a %b %ai %bi %ci %d0 %ai+8 s s+16 l l+8 next"),
    ("$T", ".u8 .s16 .u32 .u32 .u64"),
    ("$O", ".weak .weak .volatile .relaxed.cta .acquire.gpu .release.gpu"),
    ("$U", "add min and or"),
    ("$M", "-1 -1 -1 %r0 0xffff"),
    ("$N", "0 0 1 2 3"),
];

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(words.split_whitespace())).unwrap()
}

fn generate(rng: &mut Rng) -> Job {
    let mut body = String::from("mov.u64 %d0, %a;");
    for label in 0..4 {
        body += &format!("L{label}: ");
        for _ in 0..rng.usize(..6) {
            body += ["", "", "", "@%p ", "@!%q ", "@%first "][rng.usize(..6)];
            body += STATEMENTS[rng.usize(..STATEMENTS.len())];
        }
    }
    for (mark, words) in CHOICES {
        while body.contains(mark) {
            body = body.replacen(mark, pick(rng, words), 1);
        }
    }
    let function = ".func (.reg .b32 %v) f(.reg .b32 %n) { .reg .pred %p; .local .b32 x;
        ld.local.u32 %v, [x]; and.b32 %n, %n, 7; setp.eq.u32 %p, %n, 0; @%p ret;
        vote.sync.ballot.b32 %v, %p, -1; sub.u32 %n, %n, 1; call (%v), f, (%n); }";
    crate::job(function, &body, rng.u32(1..4), [1, 2, 32, 33, 64, 96][rng.usize(..6)])
}

/// Runs of letters and digits, and each other character alone.
fn pieces(text: &str) -> Vec<&str> {
    let runs = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric());
    let split = runs
        .map(|run| run.split_at(run.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).len()));
    split.flat_map(<[_; 2]>::from).filter(|piece| !piece.is_empty()).collect()
}

fn mutate(rng: &mut Rng, text: &str, donor: &str) -> String {
    let (mut own, other) = (pieces(text), pieces(donor));
    for _ in 0..rng.usize(1..4) {
        let mut find = |test: fn(&[&str]) -> bool| {
            rng.choice(Vec::from_iter((1..own.len()).filter(|&at| test(&own[at - 1..=at]))))
                .unwrap_or(0)
        };
        let number = find(|pair| pair[1].starts_with(|c: char| c.is_ascii_digit()));
        let (modifier, statement) = (find(|pair| pair[0] == "."), find(|pair| pair[0] == ";"));
        let at = rng.usize(..own.len());
        match rng.u8(..12) {
            0..4 => own[number] = pick(rng, NUMBERS),
            4..7 => own[modifier] = pick(rng, MODIFIERS),
            7 | 8 => {
                let statements: Vec<_> = other.split_inclusive(|&piece| piece == ";").collect();
                own.splice(statement..statement, rng.choice(statements).unwrap().iter().copied());
            }
            9 => own[at] = other[rng.usize(..other.len())],
            10 => own[at] = JUNK[rng.usize(..JUNK.len())],
            _ => own.drain(at..own.len().min(at + (1 << rng.u8(..10)))).for_each(drop),
        }
        own.push(" ");
    }
    own.concat()
}

fn case(seed: u64, samples: &[Job], forms: &[Form]) -> Job {
    let rng = &mut Rng::with_seed(seed);
    let sample = |rng: &mut Rng| match rng.u8(..8) {
        0..3 => samples[rng.usize(..samples.len())].clone(),
        3 => Job { grid: [1; 3], ..forms[rng.usize(..forms.len())].job() },
        _ => generate(rng),
    };
    let mut job = sample(rng);
    if rng.u8(..4) > 0 {
        let donor = sample(rng).ptx;
        job.ptx = mutate(rng, &job.ptx, &donor);
    }
    job.strictness = if rng.bool() { Strictness::Practical } else { Strictness::Pedantic };
    Job { budget: 200_000, memory_limit: 64 << 20, cooperative: rng.bool(), ..job }
}

#[test]
fn any_text_gets_an_error_or_a_run() {
    let variable = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let duration = variable("GANGWAY_PTX_FUZZ_SECONDS").map(Duration::from_secs);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() << 24;
    let first = variable("GANGWAY_PTX_FUZZ_SEED").unwrap_or(duration.map_or(0, |_| now));
    let mut samples: Vec<_> =
        planted::ALL.iter().flat_map(|c| [c.job(false), c.job(true)]).collect();
    samples.extend((0..8).flat_map(|_| [host::recursion("%t"), host::printing()]));
    let (forms, start, mut counts) = (Form::all(), Instant::now(), [0; 3]);

    let goes_on = |seed: &u64| duration.map_or(seed - first < 3000, |most| start.elapsed() < most);
    for seed in (first..).take_while(goes_on) {
        let (job, began) = (case(seed, &samples, &forms), Instant::now());
        let Ok(result) =
            std::panic::catch_unwind(|| job.clone().run(seed).map_err(|e| (e.to_string(), e)))
        else {
            panic!("seed {seed} panics on\n{}", job.ptx);
        };
        assert!(duration.is_none() || began.elapsed().as_secs() < 20, "seed {seed} is slow");
        counts[match result {
            Ok(_) => 0,
            Err((_, Error::Finding(_))) => 1,
            Err(_) => 2,
        }] += 1;
    }
    println!("from seed {first}: {counts:?} ran to the end, gave a finding, and were refused");
    assert!(counts.iter().all(|&count| count > 100), "{counts:?}");
}
