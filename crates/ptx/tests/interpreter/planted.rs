//! Kernels with one bug each. `«bug¦mended»` marks where a kernel and its mended twin differ.

use crate::support::Job;
use gangway_ptx::FindingKind::{self, *};

pub(crate) struct Planted {
    pub(crate) name: &'static str,
    pub(crate) kind: FindingKind,
    shape: (u32, u32),
    body: &'static str,
}

impl Planted {
    pub(crate) fn job(&self, is_mended: bool) -> Job {
        let parts = self.body.split(['«', '¦', '»']).enumerate();
        let skipped = if is_mended { 1 } else { 2 };
        let body: String = parts.filter(|(i, _)| i % 3 != skipped).map(|(_, part)| part).collect();
        crate::job(DECLARATIONS, &body, self.shape.0, self.shape.1)
    }
}

const DECLARATIONS: &str = "
    .const .u32 table[4] = {1, 2, 3, 4}; .global .u32 counter;
    .func (.param .b32 value) get(.param .b64 from) {
        .reg .b64 %p; .reg .b32 %v;
        ld.param.b64 %p, [from]; ld.u32 %v, [%p]; st.param.b32 [value], %v; ret;
    }";

macro_rules! planted {
    ($($name:ident: $kind:ident $shape:tt $body:literal)*) => {
        &[$(Planted { name: stringify!($name), kind: $kind, shape: $shape, body: $body }),*]
    };
}

pub(crate) const ALL: &[Planted] = planted! {
    into_the_next_view: OutOfBounds (4, 64) "st.global.u32 [%ai+«4¦0»], 1;"
    into_the_last_view: OutOfBounds (1, 1) "ld.global.u32 %r0, [%b+«-4¦4»];"
    through_a_spill_and_a_call: OutOfBounds (1, 1) "st.local.u64 [l], %a; ld.local.u64 %d0, [l];
        add.u64 %d0, %d0, «1024¦1020»; call (%r0), get, (%d0);"
    through_a_table: OutOfBounds (1, 1) "st.global.u64 [%a], %c; ld.global.u64 %d0, [%a];
        ld.u32 %r0, [%d0+«1024¦1020»];"
    by_a_difference_of_pointers: OutOfBounds (1, 1) "sub.u64 %d0, «%ai¦%c», %a;
        add.u64 %d0, %d0, %a; ld.u32 %r0, [%d0+«2048¦0»];"
    past_a_shared_array: OutOfBounds (1, 64) "st.shared.u32 [%st+«4¦0»], 1;"
    past_a_local_array: OutOfBounds (1, 1) "st.local.u32 [l+«16¦12»], 1;"
    past_a_constant: OutOfBounds (1, 1) "ld.const.u32 %r0, [table+«16¦12»];"
    misaligned_vector: Misaligned (1, 1) "ld.global.v2.u32 {%r0, %r1}, [%a+«4¦8»];"
    misaligned_shared: Misaligned (1, 1) "st.shared.u32 [s+«2¦4»], 1;"
    store_to_an_input: ReadOnly (1, 32) "st.global.u32 [«%ci¦%ai»], 1;"
    store_to_a_constant: ReadOnly (1, 1) "mov.u64 %d0, «table¦counter»; red.add.u32 [%d0], 1;"

    unwritten_in_a_sum: NeverWritten (1, 32) "ld.global.u32 %r0, [«%bi¦%ci»];
        add.u32 %r0, %r0, 1; st.shared.u32 [%st], %r0; ld.shared.u32 %r1, [%st]; st.u32 [%ai], %r1;"
    unwritten_is_doubled: NeverWritten (1, 1) "st.local.u8 [l], 1; ld.local.u16 %r0, [l];
        shl.b32 %r0, %r0, «1¦16»; or.b32 %r0, %r0, 1; st.u32 [%a], %r0;"
    unwritten_in_a_broadcast: NeverWritten (1, 128) "setp.lt.u32 %p, %t, «3¦4»; @%p st.shared.u32 [%st], 1;
        bar.sync 0; and.b32 %r0, %t, 12; add.u32 %r0, %r0, s; ld.shared.u32 %r0, [%r0];
        add.u32 %r0, %r0, 1; st.u32 [%ai], %r0;"
    unwritten_in_a_branch: NeverWritten (2, 32) "«¦st.shared.u32 [%st], 0;» ld.shared.u32 %r0, [%st];
        st.shared.u32 [%st], 1; setp.eq.u32 %p, %r0, 0; @%p bra END; END:"
    unwritten_in_an_address: NeverWritten (1, 1) "st.local.u32 [l], 0; ld.local.u32 %r0, [l+«4¦0»];
        mad.wide.u32 %d0, %r0, 4, %a; st.u32 [%d0], 1;"
    unwritten_in_an_atomic: NeverWritten (1, 32) "red.global.add.u32 [«%b¦%a»], 1;"
    padding_is_used: NeverWritten (1, 1) "st.local.u8 [l], 1; st.local.u32 [l+4], 2;
        ld.local.u64 %d0, [l]; st.u64 [%a], %d0; ld.u32 %r0, [%a]; and.b32 %r0, %r0, «511¦255»;
        add.u32 %r0, %r0, 1; st.u32 [%a+8], %r0;"
    garbage_is_selected: NeverWritten (1, 32) "ld.u32 %r0, [%bi]; add.u32 %r0, %r0, 1;
        setp.lt.u32 %p, %t, «31¦32»; selp.b32 %r0, 0, %r0, %p; st.u32 [%ai], %r0;"
    copy_is_not_waited_for: NeverWritten (1, 32) "cp.async.ca.shared.global [%st], [%ci], 4;
        cp.async.commit_group; cp.async.wait_group «1¦0»; ld.shared.u32 %r0, [%st]; st.u32 [%ai], %r0;"

    between_warps: Race (2, 64) "st.shared.u32 [%st], %t; «bar.warp.sync -1¦bar.sync 0»;
        xor.b32 %r0, %st, 128; ld.shared.u32 %r0, [%r0];"
    within_a_warp: Race (1, 32) "st.shared.u32 [%st], %t; «¦bar.warp.sync -1;»
        xor.b32 %r0, %st, 4; ld.shared.u32 %r0, [%r0];"
    between_half_warps: Race (1, 32) "st.shared.u32 [%st], %t; setp.lt.u32 %p, %t, 16;
        selp.b32 %r1, 0xffff, 0xffff0000, %p; bar.warp.sync %r1;
        xor.b32 %r0, %st, «64¦32»; ld.shared.u32 %r0, [%r0];"
    write_after_many_reads: Race (1, 64) "@%first st.shared.u32 [s], 1; bar.sync 0;
        ld.shared.u32 %r0, [s]; «bar.warp.sync -1¦bar.sync 0»; @%first st.shared.u32 [s], 2;"
    write_after_reads_of_many_warps: Race (2, 128) "@%first st.shared.u32 [s], 1; bar.sync 0;
        ld.shared.u32 %r0, [s]; bar.sync 0; ld.shared.u32 %r0, [s]; «bar.warp.sync -1¦bar.sync 0»;
        @%first st.shared.u32 [s], 2;"
    write_after_a_broadcast: Race (1, 32) "st.shared.u32 [%st], 1; bar.sync 0; and.b32 %r1, %st, -64;
        ld.shared.v2.u32 {%r0, %r2}, [%r1]; «¦bar.warp.sync -1;» setp.eq.u32 %p, %t, 16;
        @%p st.shared.u32 [%st+4], 2;"
    read_wins_the_race: Race (1, 64) "@%first st.shared.u32 [s], 1; «bar.warp.sync -1¦bar.sync 0»;
        ld.shared.u32 %r0, [s]; add.u32 %r0, %r0, 1; st.u32 [%ai], %r0;"
    between_blocks: Race (3, 32) "@%first st.global.u32 [%a], «%k¦7»;"
    different_values: Race (2, 64) "st.shared.u32 [s], «%t¦5»; ld.shared.u32 %r0, [s];"
    same_value_after_another: Race (1, 64) "@%first st.u32 [%a], «1¦2»; st.u32 [%a], 2;"
    lost_update: Race (4, 1) "«ld.u32 %r0, [%a]; add.u32 %r0, %r0, 1; st.u32 [%a], %r0¦red.add.u32 [%a], 1»;"
    neighbouring_bytes: Race (1, 64) "cvt.u64.u32 %d0, %t; «and.b64 %d0, %d0, 62;¦»
        add.u64 %d0, %d0, %a; @%first ld.u32 %r0, [%a+64]; st.u8 [%d0], %t;"
    counter_is_cleared_late: Race (1, 64) "@%first st.u32 [%a], 0; «¦bar.sync 0;» red.add.u32 [%a], 1;"
    sum_is_read_early: Race (1, 64) "atom.add.u32 %r1, [%a], 1; «¦bar.sync 0;» @%first ld.u32 %r0, [%a];"
    atomic_of_one_block: Race (2, 32) "red.relaxed.«cta¦gpu».global.add.u32 [%a], 1;"
    last_block: Race (6, 32) "st.u32 [%bi], %i; bar.sync 0; @!%first bra WAIT; «membar.cta¦membar.gl»;
        atom.inc.u32 %r0, [%a], 99; st.shared.u32 [s], %r0; WAIT: bar.sync 0;
        ld.shared.u32 %r0, [s]; setp.ne.u32 %p, %r0, 5; @%p exit; @%first st.u32 [%a], 0;
        mad.wide.u32 %d0, %t, 24, %b; ld.u32 %r1, [%d0];"
    spin_lock: Race (3, 40) "LOCK: atom.cas.b32 %r0, [%a], 0, 1; setp.ne.u32 %p, %r0, 0; @%p bra LOCK;
        ld.u32 %r1, [%a+4]; add.u32 %r1, %r1, 1; st.u32 [%a+4], %r1; «¦membar.gl;» atom.exch.b32 %r0, [%a], 0;"
    message_passing: Race (5, 1) "setp.eq.u32 %p, %k, 4; @%p st.u32 [%b], 7; @%p st.release.gpu.u32 [%a], 1;
        POLL: ld.«relaxed¦acquire».gpu.u32 %r0, [%a]; setp.eq.u32 %p, %r0, 0; @%p bra POLL; ld.u32 %r1, [%b];"
    producer_and_consumer: Race (1, 96) "shr.u32 %r0, %t, 5; setp.eq.u32 %p, %r0, 2; @%p exit;
        setp.eq.u32 %p, %r0, 0; @%p bra MAKE; «¦bar.sync 1, 64;» ld.shared.u32 %r1, [%st-128]; exit;
        MAKE: st.shared.u32 [%st], %t; bar.arrive 1, 64;"
    copy_of_another_thread: Race (1, 64) "cp.async.ca.shared.global [%st], [%ci], 4;
        «bar.sync 0; cp.async.wait_all¦cp.async.wait_all; bar.sync 0»; xor.b32 %r0, %st, 128; ld.shared.u32 %r0, [%r0];"

    barrier_in_each_branch: Divergence (1, 64) "setp.lt.u32 %p, %t, «32¦64»; @%p bra LOW;
        bar.sync 0; exit; LOW: bar.sync 0;"
    barrier_is_skipped: Divergence (1, 64) "setp.ge.u32 %p, %t, 40; @%p «bra PAST¦exit»;
        bar.sync 0; PAST: st.shared.u32 [%st], 1;"
    barrier_splits_a_warp: Divergence (1, 32) "@%first bra LOW; «bar¦barrier».sync 1; exit; LOW: «bar¦barrier».sync 1;"
    barrier_expects_too_many: Divergence (1, 128) "setp.ge.u32 %p, %t, 64; @%p exit; bar.sync 1, «96¦64»;"
    shuffle_is_skipped: Divergence (1, 32) "@%first «bra SKIP¦exit»;
        shfl.sync.idx.b32 %r0, %t, 5, 31, -1; SKIP: bar.sync 0;"
    mask_lacks_the_lane: Divergence (1, 32) "bar.warp.sync «0xffff¦-1»;"
    shuffle_from_an_exited_lane: Divergence (1, 32) "@%first exit;
        shfl.sync.idx.b32 %r0, %t, «0¦1», 31, -1; st.u32 [%ai], %r0;"

    trap: Trap (2, 32) "setp.eq.u32 %p, %i, «63¦64»; @%p trap;"
    wild_call: Trap (1, 1) "mov.u64 %d0, «8¦get»; P: .callprototype (.param .b32 _) _ (.param .b64 _);
        call (%r0), %d0, (%a), P;"
    endless_loop: Budget (1, 1) "mov.u32 %r0, 1; L: add.u32 %r0, %r0, «2¦1»; setp.ne.u32 %p, %r0, 8; @%p bra L;"
};
