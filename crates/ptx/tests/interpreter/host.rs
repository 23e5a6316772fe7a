//! What a host sees: modules, launches, output and limits.

use crate::support::{HEADER, Job};
use crate::{finding, job};
use gangway_ptx::{Error, FindingKind, Launch, Memory, Module, Permission, Stretch, View};
use rstest::rstest;

/// The declaration of a C string.
fn string(name: &str, text: &str) -> String {
    let bytes: Vec<_> = text.bytes().chain([0]).map(|byte| byte.to_string()).collect();
    format!(".global .b8 {name}[] = {{{}}};", bytes.join(", "))
}

/// Recursion, called through a table that points to a function and to another variable.
pub(crate) fn recursion(depth: &str) -> Job {
    let declarations = ".func (.reg .b32 %sum) total(.reg .b32 %n) {
            .reg .pred %p; .reg .b32 %m; mov.u32 %sum, 0; setp.eq.u32 %p, %n, 0; @%p ret;
            sub.u32 %m, %n, 1; call (%m), total, (%m); add.u32 %sum, %m, %n; ret;
        }
        .global .u32 bias[2][2] = {{0}, {100}}; .global .u64 table[2] = {total, generic(bias)+8};";
    let body = format!(
        "ld.global.v2.u64 {{%d0, %d1}}, [table]; P: .callprototype (.reg .b32 _) _ (.reg .b32 _);
        call (%r0), %d0, ({depth}), P; ld.u32 %r1, [%d1]; add.u32 %r0, %r0, %r1; st.u32 [%bi], %r0;"
    );
    job(declarations, &body, 1, 40)
}

pub(crate) fn printing() -> Job {
    let declarations = string("text", "%u: %.1f%% %s\n")
        + &string("word", "x > 0")
        + ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);
        .extern .func __assertfail(.param .b64 m, .param .b64 f, .param .b32 l, .param .b64 n, .param .b64 s);";
    let body = ".local .align 8 .b8 list[24]; mov.u64 %d0, text; mov.u64 %d1, word; cvta.local.u64 %d2, list;
        st.u32 [%d2], %t; st.f64 [%d2+8], 2.5; st.u64 [%d2+16], %d1; call (%r0), vprintf, (%d0, %d2);
        @!%first call __assertfail, (%d1, %d1, 7, %d1, 1);";
    job(&declarations, body, 1, 1)
}

#[test]
fn diverged_lanes_recurse_through_a_table() {
    let mut job = recursion("%t");
    job.run(0).unwrap();
    assert_eq!(
        job.args[1].to_words()[..40],
        Vec::from_iter((0..40).map(|n| 100 + n * (n + 1) / 2))
    );
}

#[test]
fn printed_text_comes_back_even_from_a_failed_assert() {
    assert_eq!(printing().run(0).unwrap().output, "0: 2.5% x > 0\n");
    let found = finding(Job { block: [2, 1, 1], ..printing() }, 0);
    assert_eq!((found.kind, found.output.lines().count()), (FindingKind::Assert, 2));
    assert!(found.detail.ends_with(":7: x > 0: Assertion `x > 0` failed"), "{found}");
}

#[test]
fn a_cooperative_grid_meets_at_a_barrier_in_its_workspace() {
    let body = "st.u32 [%bi], %i; bar.sync 0; @!%first bra WAIT;
        mov.b64 %d0, {%envreg2, %envreg1}; red.release.gpu.add.u32 [%d0+4], 1;
        POLL: ld.acquire.gpu.u32 %r0, [%d0+4]; setp.ne.u32 %p, %r0, 8; @%p bra POLL;
        WAIT: bar.sync 0; sub.u32 %r0, 255, %i; mad.wide.u32 %d0, %r0, 4, %b; ld.u32 %r0, [%d0]; st.u32 [%ai], %r0;";
    let mut job = Job { cooperative: true, ..job("", body, 8, 32) };
    job.run(3).unwrap();
    assert_eq!(job.args[0].to_words(), Vec::from_iter((0..256).rev()));
}

#[test]
fn dynamic_shared_memory_has_the_size_of_the_launch() {
    let job = job(".extern .shared .align 4 .b8 pool[];", "st.shared.u32 [pool+8], 1;", 1, 1);
    Job { shared: 12, ..job.clone() }.run(0).unwrap();
    let place = finding(Job { shared: 8, ..job }, 0).place.unwrap();
    assert_eq!(place.to_string(), "bytes 8..12 of shared `pool`, which has 8");
}

#[test]
fn a_lacking_instruction_refuses_only_its_kernel() {
    let text = format!(
        "\u{feff}{HEADER}.entry bad() {{\r\n tex.1d.v4.f32.s32 {{a, b, c, d}}, [t, {{i}}];\r\n}}
        .entry good(.param .u8 x, .param .align 16 .b8 y[20]) .maxntid 8, 4 {{ .shared .b16 s[5]; }}
        .section .debug_info {{ .b8 1, 2 .b32 .debug_abbrev }}\0"
    );
    let module = Module::parse(&text).unwrap();
    let refusal = module.load("bad").unwrap_err();
    assert_eq!(refusal.to_string(), "PTX line 5: `tex.1d.v4.f32.s32` is not supported");
    let kernel = module.load("good").unwrap();
    let (entry, last) = (kernel.entry(), &kernel.entry().parameters()[1]);
    assert_eq!((last.offset, last.size, last.alignment), (16, 20, 16));
    assert_eq!((entry.static_shared(), entry.max_threads()), (10, Some(32)));
}

#[test]
fn a_pointer_in_a_struct_keeps_to_its_own_of_two_overlapping_views() {
    let text = format!(
        "{HEADER}.entry k(.param .align 8 .b8 s[16]) {{
        .reg .b64 %p; mov.u64 %p, s; ld.param.u64 %p, [%p+8]; st.u32 [%p], 1; }}"
    );
    let (kernel, mut bytes) = (Module::parse(&text).unwrap().load("k").unwrap(), [0; 8]);
    let mut memory = Memory::new();
    memory.add_stretch(Stretch::new(64, &mut bytes));
    memory.add_view(View::new("out", 64..72, Permission::Writable).passed_at(0));
    let input = memory.add_view(View::new("in", 64..72, Permission::ReadOnly).passed_at(8));
    let parameters = [64_u64.to_le_bytes(); 2].concat();
    let result = kernel.run(&Launch::new([1; 3], [1; 3], &parameters), &mut memory);
    let Err(Error::Finding(found)) = result else { panic!("{result:?}") };
    assert_eq!(found.place.unwrap().owner, gangway_ptx::Owner::View(input));
}

#[rstest]
#[case("calls in progress", recursion("1000"))]
#[case("threads in a block", job("", "", 1, 1025))]
#[case("nested braces", job("", &["{".repeat(99), "}".repeat(99)].concat(), 1, 1))]
#[case("bytes of local memory", job("", ".local .b8 big[600000];", 1, 1))]
#[case("bytes of shared memory", job("", ".shared .b8 big[600000];", 1, 1))]
#[case("bytes of variables", job(".global .b64 big[4000000000][4000000000];", "", 1, 1))]
#[case("bytes of the interpreter's memory", Job { memory_limit: 999, ..job("", "", 1, 1) })]
fn input_past_a_limit_is_refused(#[case] limit: &str, #[case] mut job: Job) {
    let result = job.run(0);
    assert!(matches!(result, Err(Error::Limit { what, .. }) if what == limit), "{result:?}");
}
