//! What goes on in one part of a storage while a stream stands still on another.

use crate::held_streams::waits_for;
use crate::simulated;
use gangway_core::{DType, Result};

#[test]
fn a_block_is_swapped_while_a_kernel_on_another_stands_still() -> Result<()> {
    let (sim, ctx, compute) = simulated()?;
    let (swap, cache) = (ctx.stream()?, compute.zeros([8, 4], DType::I32)?);
    let host = ctx.pinned_from([2, 4], &[5; 8])?;
    compute.synchronize()?;
    let hold = sim.hold(compute.handle())?;
    compute.add_assign(&cache.rows(..1)?, 1)?;
    compute.copy(&host.rows(1..)?, &cache.rows(..1)?)?;
    swap.copy(&cache.rows(7..)?, &host.rows(..1)?)?;
    swap.synchronize()?;
    assert_eq!(cache.rows(7..)?.to_vec::<i32>()?, [5; 4]);
    host.rows(..1)?.write::<i32>()?.fill(6);
    let read = || host.to_vec::<i32>();
    assert_eq!(waits_for(|| drop(hold), read)?, [6, 6, 6, 6, 1, 1, 1, 1]);
    Ok(())
}

#[test]
fn a_large_upload_into_a_view_waits_only_for_its_own_bytes() -> Result<()> {
    const LARGE: usize = (1 << 19) + 1;
    let (sim, ctx, compute) = simulated()?;
    let (side, x) = (ctx.stream()?, compute.empty([LARGE + 1], DType::I32)?);
    let (hold, values) = (sim.hold(compute.handle())?, vec![2; LARGE]);
    compute.fill(&x.rows(..1)?, 1)?;
    side.upload_into(&x.rows(1..)?, &values)?;
    waits_for(|| drop(hold), || side.upload_into(&x.rows(..LARGE)?, &values))?;
    assert_eq!(x.rows(..2)?.to_vec::<i32>()?, [2, 2]);
    Ok(())
}

#[test]
fn thousands_of_blocks_are_guarded_and_in_flight_at_once() -> Result<()> {
    const BLOCKS: usize = 3000;
    let (sim, ctx, stream) = simulated()?;
    let host = ctx.pinned_from([BLOCKS], &[0; BLOCKS])?;
    let blocks = (0..BLOCKS).map(|it| host.rows(it..=it)).collect::<Result<Vec<_>>>()?;
    let hold = sim.hold(stream.handle())?;
    blocks.iter().step_by(2).try_for_each(|block| stream.fill(block, 1))?;
    let odd = blocks.iter().skip(1).step_by(2);
    let mut guards = odd.map(|block| block.write::<i32>()).collect::<Result<Vec<_>>>()?;
    guards.iter_mut().for_each(|guard| guard.fill(2));
    drop((hold, guards));
    assert_eq!(host.to_vec::<i32>()?, [1, 2].repeat(BLOCKS / 2));
    Ok(())
}
