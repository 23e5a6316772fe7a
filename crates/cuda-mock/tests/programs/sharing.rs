//! Shareable memory on two GPUs, and with a failure at each of its driver calls.

use crate::{Case, cases};
use gangway::{Access, Context, DType, ErrorKind, Result, SharedHandle, Tensor};

pub(crate) const CASES: &[Case] = cases! {
    two_gpus, "--gpus", "2", "--leaks" => 0;
    two_gpus, "--gpus", "2", "--peer-access", "--leaks" => 0;
    one_failure, "--leaks", "--fail", "cuMemCreate" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemAddressReserve" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemMap" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemSetAccess" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemExportToShareableHandle" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemImportFromShareableHandle" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemAddressReserve:2" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemMap:2" => 0, "fails";
    one_failure, "--leaks", "--fail", "cuMemSetAccess:2" => 0, "fails";
};

fn export(ctx: &Context) -> Result<SharedHandle> {
    let tensor = ctx.empty_shareable([2], DType::I32)?;
    ctx.stream()?.upload_into(&tensor, &[1, 2])?;
    tensor.export_shared()
}

fn import(ctx: &Context, handle: &SharedHandle) -> Result<Tensor> {
    // SAFETY: nothing writes the tensor after its export.
    unsafe { ctx.import_shared(handle, Access::Read) }
}

fn two_gpus() {
    let [first, second] = ["cuda:0", "cuda:1"].map(|name| gangway::open(name).unwrap());
    let (handle, other) = (export(&first).unwrap(), export(&second).unwrap());
    assert_eq!(import(&second, &handle).unwrap_err().kind(), ErrorKind::WrongPlace);
    let mixed = SharedHandle::new(other.into_parts().0, handle.description()).unwrap();
    assert_eq!(import(&first, &mixed).unwrap_err().kind(), ErrorKind::InvalidArgument);

    let copy = second.stream().unwrap().to_device(&import(&first, &handle).unwrap()).unwrap();
    assert_eq!(copy.to_vec::<i32>().unwrap(), [1, 2]);
}

/// A pool that is refused memory asks again, so the first attempt need not fail.
fn one_failure() {
    let [maker, user] = [0; 2].map(|_| gangway::open("cuda").unwrap());
    let attempt = || import(&user, &export(&maker)?)?.to_vec::<i32>();
    assert_eq!(attempt().or_else(|_| attempt()).unwrap(), [1, 2]);
}
