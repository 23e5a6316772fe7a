//! Launching kernels.

use super::arguments::{Binder, bind};
use super::{Operand, Stream};
use crate::refuse;
use crate::tensor::Tensor;
use crate::work::{
    Argument, ConfigSlots, Extras, Kernel, Op, PlainLaunch, ResizableConfig, Untouched,
};
use gangway_core::kernel::{LaunchConfig, Param};
use gangway_core::{Access, Error, Origin, Result};
use std::borrow::Cow;
use std::sync::Arc;

impl Stream {
    /// Runs `kernel`. Device, pinned and mapped tensors are all passed where they lie.
    ///
    /// The number, types and alignments of the arguments are checked against the signature, and
    /// `config` against the device. A grid with no blocks runs nothing.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// use gangway::{DType, KernelSpec, LaunchConfig, Param, args};
    ///
    /// let params = [Param::write("out", DType::U32), Param::scalar("n", DType::U32)];
    /// let spec = KernelSpec::new("count", params).portable("GW_FOR_EACH(i, n) out[i] = i;");
    /// let count = ctx.load_kernel(&spec.host(|call| {
    ///     let out = call.buffer::<u32>("out")?;
    ///     (0..call.scalar::<u32>("n")?).for_each(|i| out.set(i as usize, i));
    ///     Ok(())
    /// }))?;
    /// let out = stream.empty([3], DType::U32)?;
    /// // SAFETY: each body writes the first `n` elements.
    /// unsafe { stream.launch(&count, LaunchConfig::for_elements(3), args![&out, 3]) }?;
    /// assert_eq!(out.to_vec::<u32>()?, [0, 1, 2]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// The kernel's body matches its signature. With this `config` and these arguments it touches
    /// no memory but its tensors, each only as its parameter declares, and its module's variables. If the launch is captured,
    /// this also holds for tensors of the same shapes with any contents that they are replaced by,
    /// and for any value that a [`ScalarSlot`](crate::ScalarSlot) is set to.
    ///
    /// Of a whole [`GrowableTensor`](crate::GrowableTensor), each run touches only the rows that are
    /// committed when it is queued. The runtime checks that for any smaller view, and for one that
    /// replaces an ordinary tensor in a graph.
    #[track_caller]
    pub unsafe fn launch(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        args: &[Operand<'_>],
    ) -> Result<()> {
        let origin = Origin::caller();
        // SAFETY: the contracts are the same.
        unsafe {
            match self.launch_plain(kernel, &config, args, origin)? {
                Some(()) => Ok(()),
                None => self.launch_any(kernel, config, ConfigSlots::default(), args, None, origin),
            }
        }
    }

    /// Like [`launch`](Self::launch), with a grid or a dynamic shared size that a graph can
    /// [change](crate::Graph::set) between replays. A replay skips a launch whose grid is empty.
    ///
    /// ```
    /// # let ctx = gangway::open("sim")?;
    /// # let stream = ctx.stream()?;
    /// use gangway::{DType, KernelSpec, LaunchConfig, Param, ResizableConfig, ScalarSlot, args};
    ///
    /// let spec = KernelSpec::new("mark", [Param::read_write("rows", DType::U32)]);
    /// let mark = ctx.load_kernel(&spec.portable("rows[GW_BLOCK_ID(0)] = 1;").host(|call| {
    ///     let rows = call.buffer::<u32>("rows")?;
    ///     (0..call.config().grid[0]).for_each(|row| rows.set(row as usize, 1));
    ///     Ok(())
    /// }))?;
    /// let (rows, used) = (stream.zeros([3], DType::U32)?, ScalarSlot::new(0));
    /// let config = ResizableConfig::new(LaunchConfig::linear(1, 1)).grid_x(&used);
    /// // SAFETY: `used` is never over 3.
    /// let body = |s: &gangway::Stream| unsafe { s.launch_resizable(&mark, config, args![&rows]) };
    /// let (mut graph, ()) = stream.graph().replaceable().capture(body)?;
    /// graph.set(&used, 2)?;
    /// graph.replay()?;
    /// assert_eq!(rows.to_vec::<u32>()?, [1, 1, 0]);
    /// # Ok::<(), gangway::Error>(())
    /// ```
    ///
    /// # Safety
    ///
    /// That of [`launch`](Self::launch), for every configuration that the slots give.
    #[track_caller]
    pub unsafe fn launch_resizable(
        &self,
        kernel: &Kernel,
        config: ResizableConfig,
        args: &[Operand<'_>],
    ) -> Result<()> {
        let (config, slots) = config.resolve()?;
        // SAFETY: the contracts are the same.
        unsafe { self.launch_any(kernel, config, slots, args, None, Origin::caller()) }
    }

    /// Like [`launch`](Self::launch), with the promise that the kernel leaves some parts of its
    /// tensors alone. Other streams and the host can use those while it runs, so that blocks are
    /// swapped beside a kernel that takes the whole cache. The simulator checks the promise.
    ///
    /// Without [`UntouchedRanges`](gangway_core::Capability::UntouchedRanges) the launch takes its
    /// tensors whole. It cannot be captured: give the promise to
    /// [`replay_with_untouched`](crate::Graph::replay_with_untouched).
    ///
    /// # Safety
    ///
    /// That of [`launch`](Self::launch), and the kernel neither reads nor writes what is `untouched`.
    #[track_caller]
    pub unsafe fn launch_with_untouched(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        args: &[Operand<'_>],
        untouched: &Untouched,
    ) -> Result<()> {
        untouched.check_reachable(self.context())?;
        let (slots, untouched) = (ConfigSlots::default(), Some(untouched.clone()));
        // SAFETY: the contracts are the same.
        unsafe { self.launch_any(kernel, config, slots, args, untouched, Origin::caller()) }
    }

    /// Makes a launch if it can be a [`PlainLaunch`]. `None` if it cannot, and nothing was queued.
    ///
    /// # Safety
    ///
    /// That of [`launch`](Self::launch).
    #[inline(always)]
    unsafe fn launch_plain(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        args: &[Operand<'_>],
        origin: Origin,
    ) -> Result<Option<()>> {
        if !kernel.is_plain() || config.is_empty() || self.0.is_captured() {
            return Ok(None);
        }
        self.check_kernel(kernel, args)?;
        let mut launch = PlainLaunch::new(&self.0);
        for (param, &arg) in kernel.spec().params().iter().zip(args) {
            let bound = bind(self.context(), param, arg).map_err(|it| blame(it, kernel, param))?;
            if launch.add(bound).is_none() {
                return Ok(None);
            }
        }
        kernel.check_config(self.context(), config, false)?;
        // SAFETY: the arguments and the grid were just checked, and the caller vouches for the body.
        unsafe { launch.run(kernel, config, origin) }
    }

    /// Makes a launch of any sort.
    ///
    /// # Safety
    ///
    /// That of [`launch_resizable`](Self::launch_resizable), and any promise is kept.
    #[inline(never)]
    unsafe fn launch_any(
        &self,
        kernel: &Kernel,
        config: LaunchConfig,
        slots: ConfigSlots,
        args: &[Operand<'_>],
        untouched: Option<Untouched>,
        origin: Origin,
    ) -> Result<()> {
        self.check_kernel(kernel, args)?;
        // The arrays must outlive the arguments that name them.
        let arrays: Vec<Tensor>;
        let mut binder = Binder::new(self.context());
        for (param, &arg) in kernel.spec().params().iter().zip(args) {
            binder.add(param, arg).map_err(|error| blame(error, kernel, param))?;
        }
        kernel.check_config(self.context(), &config, !slots.is_empty())?;
        let Binder { args: mut bound, extras, tables, .. } = binder;
        let array = |&(_, len): &(usize, usize)| self.0.allocate_table(len, origin);
        arrays = tables.iter().map(array).collect::<Result<_>>()?;
        for (&(position, _), array) in tables.iter().zip(&arrays) {
            bound[position] = Argument::tensor(array, Access::Read, size_of::<u64>());
        }
        bound
            .extend(kernel.variables().iter().map(|it| Argument::tensor(&it.tensor, it.access, 1)));
        let args = (!kernel.spec().signature().is_plain()).then_some(extras);
        let has_extras = args.is_some() || !slots.is_empty() || untouched.is_some();
        let extras = has_extras.then(|| Arc::new(Extras { args, slots, untouched }));
        if config.is_empty() && slots.is_empty() {
            return self.context().driver().check();
        }
        let (kernel, args) = (Cow::Borrowed(kernel), Cow::Borrowed(&*bound));
        // SAFETY: the arguments and the grid were just checked, and the caller vouches for the body.
        unsafe { self.0.submit(&Op::Launch { kernel, config, args, extras }, None, origin) }
    }

    #[inline(always)]
    fn check_kernel(&self, kernel: &Kernel, args: &[Operand<'_>]) -> Result<()> {
        if !kernel.belongs_to(self.context()) {
            refuse!(WrongPlace, "kernel `{}` was loaded on another context", kernel.spec().name());
        }
        let (given, wanted) = (args.len(), kernel.spec().params().len());
        if given != wanted {
            let name = kernel.spec().name();
            refuse!(InvalidArgument, "kernel `{name}` takes {wanted} arguments, not {given}");
        }
        Ok(())
    }
}

#[cold]
fn blame(error: Error, kernel: &Kernel, param: &Param) -> Error {
    error.context(format_args!("argument `{}` of kernel `{}`", param.name(), kernel.spec().name()))
}
