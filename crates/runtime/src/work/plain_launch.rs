//! The short way to the device, for an eager launch of numbers and tensors that stay where they are.
//!
//! The driver's own launch pushes the runtime's code out of the processor's nearest caches, so each
//! instruction here costs twice what it would in a loop. This builds no [`Op`](super::Op), and reads
//! each argument once. It must order and queue a launch just as [`Queue::submit`] would.

use super::{Argument, Arguments, Kernel, Queue};
use crate::context::{Effect, Epoch};
use crate::driver::Driver;
use crate::order::{Tracker, Use};
use crate::tensor::Tensor;
use gangway_core::kernel::LaunchConfig;
use gangway_core::{Arg, Command, Launch, Origin, Result};

/// A launch whose arguments are being added.
pub(crate) struct PlainLaunch<'a> {
    queue: &'a Queue,
    epoch: Epoch,
    args: Arguments<Arg>,
    uses: Arguments<Use<'a>>,
    touches_host: bool,
}

impl<'a> PlainLaunch<'a> {
    /// The stream was found not to be captured.
    #[inline(always)]
    pub(crate) fn new(queue: &'a Queue) -> Self {
        let (epoch, args, uses) = (queue.context.epoch(), Arguments::new(), Arguments::new());
        Self { queue, epoch, args, uses, touches_host: false }
    }

    /// Adds the next argument. `None` if that is a tensor whose memory can move, or has no place yet.
    #[inline(always)]
    pub(crate) fn add(&mut self, argument: Argument<&'a Tensor>) -> Option<()> {
        self.args.push(match argument {
            Argument::Buffer { at: tensor, access, .. } => {
                let storage = tensor.storage();
                let region = storage.fixed_region()?.part(tensor.offset, tensor.byte_len);
                self.touches_host |= storage.is_host();
                self.uses.push(storage.used_in(tensor.bytes(), access));
                Arg::Buffer { region, access }
            }
            Argument::Constant(constant) => Arg::Scalar(constant.scalar),
            Argument::Empty => Arg::EmptyBuffer,
        });
        Some(())
    }

    /// Orders the launch and queues it. `None` if it was not queued, because some of the context's
    /// memory has moved since it was begun.
    ///
    /// # Safety
    ///
    /// That of [`Queue::submit`], for a launch of these arguments with a grid that is not empty.
    #[inline(always)]
    pub(crate) unsafe fn run(
        &self,
        kernel: &Kernel,
        config: &LaunchConfig,
        origin: Origin,
    ) -> Result<Option<()>> {
        let context = &self.queue.context;
        let (driver, tracker): (&Driver, &Tracker) = (context.driver(), context.tracker());
        context.check(kernel.spec().name(), Effect::RunsEagerly)?;
        let submission = tracker.admit(self.queue.index, &self.uses, None, 0)?;
        if self.epoch != context.epoch() {
            return Ok(None);
        }
        kernel.note_use(&submission);
        let stream = submission.stream.handle();
        let command = Command::Launch(Launch::new(kernel.code().get(), *config, &self.args));
        // SAFETY: the submission has the stream, and has ordered all the memory of the arguments.
        driver.call(|it| unsafe { it.device().submit(stream, &command, origin) })?;
        submission.finish(self.touches_host);
        Ok(Some(()))
    }
}
