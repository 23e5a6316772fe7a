//! Things that are made for a call and never given back.

use crate::Broken;
use crate::bases::Base;
use gangway_core::layer::{Call, Layer};
use gangway_core::{
    AllocationRequest, Backend, ByteSize, Command, MemoryInfo, Origin, Result, StreamHandle,
};
use parking_lot::Mutex;
use std::hint::black_box;
use std::mem::forget;
use std::thread;

pub(crate) fn all() -> Vec<Broken> {
    let (sim, submissions) = (Base::Discrete, "device::submissions_leak_nothing");
    let (objects, graphs) =
        ("device::streams_and_events_leak_nothing", "graph_capture::graphs_leak_nothing");
    vec![
        Broken::new("only_blocking_reclaims_command_buffers", submissions, sim, Pool::default),
        Broken::new("command_buffers_leak_device_memory", submissions, sim, || {
            Leak(Call::RecordEvent, |inner| {
                let request = AllocationRequest::new(ByteSize::new(256), Origin::caller());
                inner.allocator().allocate(&request).map(drop)
            })
        }),
        Broken::new("descriptor_sets_leak", "device::launches_leak_nothing", sim, || {
            DescriptorLeak
        }),
        Broken::new("each_stream_leaks_its_pool", objects, sim, || {
            Leak(Call::CreateStream, |_| {
                forget(black_box(vec![1_u8; 4096]));
                Ok(())
            })
        }),
        Broken::new("each_event_leaks", objects, sim, || Leak(Call::CreateEvent, record)),
        Broken::new("each_stream_leaks_a_thread", objects, sim, || {
            Leak(Call::CreateStream, |_| {
                let idle = || loop {
                    thread::park()
                };
                Ok(thread::Builder::new().stack_size(1 << 16).spawn(idle).map(drop)?)
            })
        }),
        Broken::new("each_instantiation_leaks", graphs, sim, || Leak(Call::Instantiate, record)),
        Broken::new("each_patch_leaks", graphs, sim, || Leak(Call::Patch, record)),
        Broken::new(
            "free_memory_never_changes",
            "allocator::free_memory_follows_allocations",
            sim,
            || AllFree,
        ),
    ]
}

/// Leaks as little as `malloc` can give.
fn record(_: &Backend) -> Result<()> {
    forget(black_box(Box::new(0_u64)));
    Ok(())
}

struct Leak(Call, fn(&Backend) -> Result<()>);

unsafe impl Layer for Leak {
    fn around<T>(
        &self,
        inner: &Backend,
        call: Call,
        proceed: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if call == self.0 {
            self.1(inner)?;
        }
        proceed()
    }
}

/// Takes a command buffer for each event, and frees them only in `synchronize_event`.
#[derive(Default)]
struct Pool(Mutex<Vec<Vec<u8>>>);

unsafe impl Layer for Pool {
    fn around<T>(&self, _: &Backend, call: Call, proceed: impl FnOnce() -> Result<T>) -> Result<T> {
        match call {
            Call::RecordEvent => self.0.lock().push(vec![1; 200]),
            Call::SynchronizeEvent => self.0.lock().clear(),
            _ => {}
        }
        proceed()
    }
}

struct DescriptorLeak;

unsafe impl Layer for DescriptorLeak {
    unsafe fn submit(
        &self,
        inner: &Backend,
        stream: StreamHandle,
        command: &Command<'_>,
        origin: Origin,
    ) -> Result<()> {
        if let Command::Launch(launch) = command {
            forget(black_box(launch.args.to_vec()));
        }
        inner.device().submit(stream, command, origin)
    }
}

struct AllFree;

unsafe impl Layer for AllFree {
    fn memory_info(&self, inner: &Backend) -> Result<MemoryInfo> {
        let total = inner.info().total_memory;
        Ok(MemoryInfo::new(total, Some(total)))
    }
}
