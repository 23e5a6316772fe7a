//! Large copies between host and device.

use crate::{Setup, Workload, expect_same, timed};
use gangway::{DType, Result};

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the device.
    Up,
    /// To the host.
    Down,
}

pub(crate) fn pinned(setup: &Setup, direction: Direction) -> Result<Workload<'_>> {
    let (ctx, data) = (&setup.ctx, setup.data());
    let (stream, shape) = (ctx.stream()?, [data.len()]);
    let (to, from) = match direction {
        Direction::Up => (stream.zeros(shape, DType::U8)?, ctx.pinned_from(shape, data)?),
        Direction::Down => {
            let host = ctx.pinned(shape, DType::U8)?;
            stream.zero(&host)?;
            (host, stream.upload(shape, data)?)
        }
    };
    Ok(Workload::new(
        to,
        move |to, repeats| timed(repeats, |_| stream.copy(to, &from), || stream.synchronize()),
        move |to| match direction {
            Direction::Up => expect_same(&to.to_bytes()?, data),
            Direction::Down => expect_same(&to.read_bytes()?, data),
        },
    ))
}

pub(crate) fn staged(setup: &Setup, direction: Direction) -> Result<Workload<'_>> {
    let (stream, data) = (setup.ctx.stream()?, setup.data());
    Ok(match direction {
        Direction::Up => Workload::new(
            stream.zeros([data.len()], DType::U8)?,
            move |to, repeats| {
                timed(repeats, |_| stream.upload_into(to, data), || stream.synchronize())
            },
            |to| expect_same(&to.to_bytes()?, data),
        ),
        Direction::Down => {
            let from = stream.upload([data.len()], data)?;
            Workload::new(
                vec![0_u8; data.len()],
                move |to, repeats| timed(repeats, |_| from.copy_to_slice(to), || Ok(())),
                |to| expect_same(to, data),
            )
        }
    })
}
