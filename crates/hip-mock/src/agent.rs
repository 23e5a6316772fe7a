//! The machine that the mock describes: one CPU and three GPUs.

use super::{Out, Status, hsa, memory, succeed};
use std::ffi::{c_char, c_void};
use std::sync::LazyLock;
use std::time::Instant;

/// The architecture of each GPU, by ordinal.
pub const ARCHITECTURES: [&str; 3] =
    ["gfx90a:sramecc+:xnack-", "gfx942:sramecc+:xnack-", "gfx1100"];

const TICKS_PER_SECOND: u64 = 1_000_000_000;

/// `hsa_agent_t`. It serves as its own `hsa_isa_t`.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(super) struct Agent(pub(super) u64);

impl Agent {
    pub(super) const CPU: Self = Self(1);

    fn all() -> impl Iterator<Item = Self> {
        (1..=1 + ARCHITECTURES.len() as u64).map(Self)
    }

    fn architecture(self) -> &'static str {
        if self == Self::CPU { "host" } else { ARCHITECTURES[self.0 as usize - 2] }
    }

    fn processor(self) -> &'static str {
        self.architecture().split(':').next().unwrap()
    }
}

pub(super) type Visit<T> = extern "C" fn(T, *mut c_void) -> Status;

/// Calls back for each item, until a call says to stop.
pub(super) fn visit_each<T>(
    items: impl IntoIterator<Item = T>,
    visit: Visit<T>,
    data: *mut c_void,
) -> Status {
    let mut statuses = items.into_iter().map(|item| visit(item, data));
    statuses.find(|&status| status != Status::SUCCESS).unwrap_or(Status::SUCCESS)
}

pub(super) fn ticks() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64 + 1
}

/// The values of `hsa_agent_info_t` and `hsa_amd_agent_info_t` that need a particular answer.
mod attribute {
    pub(super) const NAME: u32 = 0;
    pub(super) const PROFILE: u32 = 4;
    pub(super) const WAVEFRONT_SIZE: u32 = 6;
    pub(super) const WORKGROUP_MAX_DIM: u32 = 7;
    pub(super) const WORKGROUP_MAX_SIZE: u32 = 8;
    pub(super) const GRID_MAX_DIM: u32 = 9;
    pub(super) const QUEUE_MAX_SIZE: u32 = 14;
    pub(super) const DEVICE: u32 = 17;
    pub(super) const CACHE_SIZE: u32 = 18;
    pub(super) const EXTENSIONS: u32 = 20;
    pub(super) const VERSION_MAJOR: u32 = 21;
    pub(super) const VERSION_MINOR: u32 = 22;
    pub(super) const CACHELINE_SIZE: u32 = 0xa001;
    pub(super) const COMPUTE_UNIT_COUNT: u32 = 0xa002;
    pub(super) const BDFID: u32 = 0xa006;
    pub(super) const PRODUCT_NAME: u32 = 0xa009;
    pub(super) const MAX_WAVES_PER_CU: u32 = 0xa00a;
    pub(super) const SIMDS_PER_CU: u32 = 0xa00b;
    pub(super) const HDP_FLUSH: u32 = 0xa00e;
    pub(super) const DOMAIN: u32 = 0xa00f;
    pub(super) const COOPERATIVE_QUEUES: u32 = 0xa010;
    pub(super) const UUID: u32 = 0xa011;
    pub(super) const SVM_DIRECT_HOST_ACCESS: u32 = 0xa013;
    pub(super) const COOPERATIVE_COMPUTE_UNIT_COUNT: u32 = 0xa014;
    pub(super) const MEMORY_AVAILABLE: u32 = 0xa015;
    pub(super) const TIMESTAMP_FREQUENCY: u32 = 0xa016;
    pub(super) const MEMORY_PROPERTIES: u32 = 0xa114;
}

succeed!(hsa_init, hsa_shut_down);

hsa! {
    fn hsa_status_string(_: Status, text: Out) -> Status {
        text.put::<*const c_char>(c"refused by the mock".as_ptr())
    }

    fn hsa_system_get_info(attribute: u32, value: Out) -> Status {
        const TIMESTAMP: u32 = 2;
        const TIMESTAMP_FREQUENCY: u32 = 3;
        match attribute {
            TIMESTAMP => value.put(ticks()),
            TIMESTAMP_FREQUENCY => value.put(TICKS_PER_SECOND),
            // The others ask for optional features, such as shared virtual memory.
            _ => value.put(false),
        }
    }

    fn hsa_iterate_agents(visit: Visit<Agent>, data: *mut c_void) -> Status {
        visit_each(Agent::all(), visit, data)
    }

    fn hsa_agent_get_info(agent: Agent, attribute: u32, value: Out) -> Status {
        use attribute::*;
        match attribute {
            DEVICE => value.put(u32::from(agent != Agent::CPU)),
            NAME => value.put_text(agent.processor()),
            PRODUCT_NAME => value.put_text(&format!("Mock {}", agent.processor())),
            UUID => value.put_text(&format!("GPU-{:016x}", agent.0)),
            // Each GPU is device 3 of a bus of its own.
            BDFID => value.put((0x40 + agent.0 as u32) << 8 | 3 << 3),
            DOMAIN => value.put(2_u32),
            // The base profile is that of a GPU with memory of its own.
            PROFILE => value.put(0_u32),
            VERSION_MAJOR | VERSION_MINOR => value.put(1_u16),
            WAVEFRONT_SIZE if agent.processor() == "gfx1100" => value.put(32_u32),
            WAVEFRONT_SIZE | CACHELINE_SIZE => value.put(64_u32),
            WORKGROUP_MAX_SIZE => value.put(1024_u32),
            WORKGROUP_MAX_DIM => value.put([1024_u16; 3]),
            GRID_MAX_DIM => value.put([i32::MAX as u32, 65_535, 65_535]),
            QUEUE_MAX_SIZE => value.put(16_384_u32),
            CACHE_SIZE => value.put([16_384_u32; 4]),
            MAX_WAVES_PER_CU => value.put(32_u32),
            COMPUTE_UNIT_COUNT | COOPERATIVE_COMPUTE_UNIT_COUNT | SIMDS_PER_CU => value.put(4_u32),
            MEMORY_AVAILABLE => value.put(memory::available(agent)),
            TIMESTAMP_FREQUENCY => value.put(TICKS_PER_SECOND),
            COOPERATIVE_QUEUES | SVM_DIRECT_HOST_ACCESS => value.put(false),
            EXTENSIONS => value.put([0_u8; 128]),
            HDP_FLUSH => value.put([0_usize; 2]),
            MEMORY_PROPERTIES => value.put([0_u8; 8]),
            // The others are 32-bit counts, clock rates and identifiers.
            _ => value.put(1_u32),
        }
    }

    fn hsa_agent_iterate_isas(agent: Agent, visit: Visit<Agent>, data: *mut c_void) -> Status {
        visit_each([agent], visit, data)
    }

    fn hsa_isa_get_info_alt(isa: Agent, attribute: u32, value: Out) -> Status {
        const NAME_LENGTH: u32 = 0;
        const NAME: u32 = 1;
        let name = format!("amdgcn-amd-amdhsa--{}", isa.architecture());
        match attribute {
            NAME_LENGTH => value.put(name.len() as u32 + 1),
            NAME => value.put_text(&name),
            _ => Status::INVALID_ARGUMENT,
        }
    }
}
