//! Making the replays of imported graphs take turns.

use crate::context::Context;
use crate::driver::ForkSafe;
use crate::graph::PoolId;
use crate::pool::{PoolKind, Request, Reuse};
use crate::storage::Storage;
use crate::sync::{Mutex, WeakMap, rank};
use crate::tensor::Tensor;
use gangway_core::{Origin, Result};

/// Each pool's token, for as long as a graph uses it.
#[derive(Default)]
struct Tokens(Mutex<rank::Leaf, WeakMap<PoolId, ForkSafe<Storage>>>);

/// A byte that stands for the other library's memory in all the imported graphs of `pool`. Replays
/// are ordered as if they wrote it.
///
/// Scratch would not do: a graph that one is replayed into has its own, and a pool's can move.
pub(super) fn token(context: &Context, pool: PoolId, origin: Origin) -> Result<Tensor> {
    let request = Request { kind: PoolKind::Device, len: 1, reuse: Reuse::Idle, origin };
    let fresh = Storage::allocate(context, request)?;
    let mut tokens = context.extension::<Tokens>().0.lock();
    let token = tokens.get(&pool).unwrap_or_else(|| fresh.clone());
    tokens.insert(pool, &token);
    Ok(Tensor::flat(token))
}
