//! The job that shares a tensor with a second context.

use super::jobs::unchanged;
use super::scene::{A, E, LEN, Scene};
use super::trial::Trial;
use crate::case::Outcome;
use gangway_core::{Access, DType};
use gangway_runtime::Context;

pub(super) fn sharing(trial: &mut Trial) -> Outcome {
    let (mut made, mut handles, mut imports) = (Vec::new(), Vec::new(), Vec::new());
    let make = |it: &mut Scene| it.ctx.empty_shareable([LEN], DType::I32).map(|it| made.push(it));
    trial.call("empty_shareable", make, unchanged)?;
    trial.call("a copy in", |it| it.side.copy(&made[0], &it.tensors[A]), unchanged)?;
    trial.call(
        "export_shared",
        |_| made[0].export_shared().map(|it| handles.push(it)),
        unchanged,
    )?;
    let import = |it: &mut Scene| {
        // SAFETY: nothing writes the tensor after its export.
        unsafe { Context::new(it.backend.clone())?.import_shared(&handles[0], Access::Read) }
            .map(|it| imports.push(it))
    };
    trial.call("import_shared", import, unchanged)?;
    let copy_out =
        |it: &mut Scene| it.stream.upload_into(&it.tensors[E], &imports[0].to_vec::<i32>()?);
    trial.call("a copy out", copy_out, |m| m.copy(E, A))
}
