//! Contexts, and each thread's stack of them.

use crate::call::Call;
use crate::device::Device;
use crate::ffi::{In, Out, exports};
use crate::handle::{Handle, Object};
use crate::status::{Result, Status, ensure, unsupported, valid};
use crate::thread;
use gangway_core::Ordinal;
use gangway_sim::raw::Mark;

/// The values of `CUlimit` in a new context.
const LIMITS: [usize; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];
const SCHEDULING_FLAGS: u32 = 0x07;
const ALL_FLAGS: u32 = 0xff;
/// Every context maps pinned memory, whether or not it was asked to.
const MAP_HOST: u32 = 0x08;

pub(crate) struct Context {
    pub(crate) gpu: Ordinal,
    /// A thread can still have it current once it is destroyed.
    is_alive: bool,
    flags: u32,
    cache_config: u32,
    limits: [usize; LIMITS.len()],
    /// The work of its destroyed streams, and of those among them that the default stream waits for.
    pub(crate) orphaned: Mark,
    pub(crate) orphaned_blocking: Mark,
    /// The contexts that it has enabled peer access to.
    pub(crate) peers: Vec<Handle<Context>>,
}

impl Object for Context {
    const NOUN: &str = "context";
    const MISSING: Status = Status::INVALID_CONTEXT;
}

impl Context {
    fn new(gpu: Ordinal, flags: u32) -> Self {
        let (orphaned, orphaned_blocking) = Default::default();
        Self {
            gpu,
            is_alive: true,
            flags,
            cache_config: 0,
            limits: LIMITS,
            orphaned,
            orphaned_blocking,
            peers: Vec::new(),
        }
    }
}

fn check_flags(flags: u32) -> Result {
    valid(flags <= ALL_FLAGS && (flags & SCHEDULING_FLAGS).count_ones() <= 1)
}

impl Call {
    /// The current context, which must be alive.
    pub(crate) fn context(&self) -> Result<Handle<Context>> {
        self.living(thread::current_context().ok_or(Status::INVALID_CONTEXT)?)
    }

    pub(crate) fn living(&self, context: Handle<Context>) -> Result<Handle<Context>> {
        ensure(self.contexts.get(context)?.is_alive, Status::CONTEXT_IS_DESTROYED).map(|()| context)
    }

    pub(crate) fn gpu_of(&self, context: Handle<Context>) -> Result<Ordinal> {
        Ok(self.contexts.get(context)?.gpu)
    }

    pub(crate) fn current(&mut self) -> Result<&mut Context> {
        let context = self.context()?;
        self.contexts.get_mut(context)
    }

    fn limit(&mut self, which: u32) -> Result<&mut usize> {
        Ok(self.current()?.limits.get_mut(which as usize).ok_or(Status::INVALID_VALUE)?)
    }

    fn create_context(&mut self, made: Out<Handle<Context>>, flags: u32, device: Device) -> Result {
        let gpu = self.ordinal(device)?;
        made.check().and(check_flags(flags))?;
        let context = self.contexts.insert(Context::new(gpu, flags));
        thread::with(|thread| thread.contexts.push(context));
        made.set(context)
    }

    /// Waits for a context's work, and takes away all that it owns.
    fn destroy_context(&mut self, context: Handle<Context>) -> Result {
        let work = self.all_work(context)?;
        let outcome = self.unless_faulted(|system| system.synchronize(&work));
        self.contexts.get_mut(context)?.is_alive = false;
        for other in self.contexts.find(|other| other.peers.contains(&context)) {
            self.contexts.get_mut(other)?.peers.retain(|&peer| peer != context);
        }
        for stream in self.streams.find(|stream| stream.context == context) {
            self.destroy_stream(stream)?;
        }
        self.events.retain(|event| event.context != context);
        self.modules.retain(|module| module.context != context);
        self.functions.retain(|function| function.context != context);
        outcome.and(self.discard_memory_of(context))
    }

    fn active_primary(&mut self, gpu: Ordinal) -> Option<Handle<Context>> {
        self.gpu(gpu).primary.and_then(|context| self.living(context).ok())
    }
}

exports!(
    fn cuDevicePrimaryCtxRetain(
        call: &mut Call,
        out: Out<Handle<Context>>,
        device: Device,
    ) -> Result {
        let gpu = call.ordinal(device)?;
        out.check()?;
        let context = match call.gpu(gpu).primary {
            Some(context) => context,
            None => call.contexts.insert(Context::new(gpu, 0)),
        };
        if call.living(context).is_err() {
            *call.contexts.get_mut(context)? = Context::new(gpu, 0);
        }
        call.gpu(gpu).primary = Some(context);
        call.gpu(gpu).retains += 1;
        out.set(context)
    }

    fn cuDevicePrimaryCtxRelease_v2(call: &mut Call, device: Device) -> Result {
        let gpu = call.ordinal(device)?;
        let retains = call.gpu(gpu).retains.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        call.gpu(gpu).retains = retains;
        let last = call.active_primary(gpu).filter(|_| retains == 0);
        last.map_or(Ok(()), |context| call.destroy_context(context))
    }

    fn cuDevicePrimaryCtxReset_v2(call: &mut Call, device: Device) -> Result {
        let gpu = call.ordinal(device)?;
        call.active_primary(gpu).map_or(Ok(()), |context| call.destroy_context(context))
    }

    fn cuDevicePrimaryCtxGetState(
        call: &mut Call,
        device: Device,
        flags: Out<u32>,
        is_active: Out<u32>,
    ) -> Result {
        let gpu = call.ordinal(device)?;
        let active = call.active_primary(gpu).and_then(|context| call.contexts.get(context).ok());
        flags.set(active.map_or(0, |context| context.flags))?;
        is_active.set(active.is_some().into())
    }

    fn cuCtxCreate_v2(
        call: &mut Call,
        made: Out<Handle<Context>>,
        flags: u32,
        device: Device,
    ) -> Result {
        call.create_context(made, flags, device)
    }

    fn cuCtxCreate_v3(
        call: &mut Call,
        made: Out<Handle<Context>>,
        _affinities: In<u8>,
        affinity_count: i32,
        flags: u32,
        device: Device,
    ) -> Result {
        match affinity_count {
            0 => call.create_context(made, flags, device),
            _ => Err(unsupported("execution affinity")),
        }
    }

    /// The parameters are a list of affinities, its length, and a pointer for graphics.
    fn cuCtxCreate_v4(
        call: &mut Call,
        made: Out<Handle<Context>>,
        parameters: In<[u64; 3]>,
        flags: u32,
        device: Device,
    ) -> Result {
        match parameters.get().unwrap_or_default() {
            [_, count, 0] if count as u32 == 0 => call.create_context(made, flags, device),
            _ => Err(unsupported("execution affinity, or CUDA in graphics")),
        }
    }

    fn cuCtxDestroy_v2(call: &mut Call, context: Handle<Context>) -> Result {
        valid(context != Handle::NULL)?;
        let gpu = call.gpu_of(call.living(context)?)?;
        ensure(call.gpu(gpu).primary != Some(context), Status::INVALID_CONTEXT)?;
        if thread::current_context() == Some(context) {
            thread::with(|thread| thread.contexts.pop());
        }
        call.destroy_context(context)
    }

    fn cuCtxGetCurrent(_: &mut Call, context: Out<Handle<Context>>) -> Result {
        context.set(thread::current_context().unwrap_or(Handle::NULL))
    }

    fn cuCtxSetCurrent(call: &mut Call, context: Handle<Context>) -> Result {
        let new = (context != Handle::NULL).then(|| call.contexts.get(context)).transpose()?;
        thread::with(|thread| {
            thread.contexts.pop();
            thread.contexts.extend(new.map(|_| context));
        });
        Ok(())
    }

    fn cuCtxPushCurrent_v2(call: &mut Call, context: Handle<Context>) -> Result {
        valid(context != Handle::NULL)?;
        call.contexts.get(context).map(|_| thread::with(|thread| thread.contexts.push(context)))
    }

    fn cuCtxPopCurrent_v2(_: &mut Call, popped: Out<Handle<Context>>) -> Result {
        let context = thread::with(|thread| thread.contexts.pop());
        popped.set_if_wanted(context.ok_or(Status::INVALID_CONTEXT)?);
        Ok(())
    }

    fn cuCtxGetDevice(call: &mut Call, device: Out<Device>) -> Result {
        device.set(Device(call.current()?.gpu.0 as i32))
    }

    fn cuCtxSynchronize(call: &mut Call) -> Result {
        let context = call.context()?;
        call.ruin_captures_in(context)?;
        call.synchronize(&call.all_work(context)?)
    }

    fn cuCtxGetFlags(call: &mut Call, flags: Out<u32>) -> Result {
        flags.set(call.current()?.flags | MAP_HOST)
    }

    fn cuCtxSetFlags(call: &mut Call, flags: u32) -> Result {
        check_flags(flags)?;
        call.current().map(|context| context.flags = flags)
    }

    fn cuCtxGetLimit(call: &mut Call, value: Out<usize>, which: u32) -> Result {
        value.set(*call.limit(which)?)
    }

    fn cuCtxSetLimit(call: &mut Call, which: u32, value: usize) -> Result {
        call.limit(which).map(|limit| *limit = value)
    }

    fn cuCtxGetCacheConfig(call: &mut Call, config: Out<u32>) -> Result {
        config.set(call.current()?.cache_config)
    }

    fn cuCtxSetCacheConfig(call: &mut Call, config: u32) -> Result {
        valid(config <= 3)?;
        call.current().map(|context| context.cache_config = config)
    }
);
