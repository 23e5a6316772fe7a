//! Collectives on Gangway's tensors over NCCL, eagerly and in graphs.
//!
//! One rank makes a [`UniqueId`], and the launcher passes it to the others. Each then
//! [joins](NcclGroup::join), and uses its group through a [`Communicator`](gangway::Communicator).
//!
//! ```no_run
//! use gangway::params::Reduction;
//! use gangway::{Communicator, Rank};
//! use gangway_nccl::{NcclGroup, UniqueId};
//! use std::time::Duration;
//!
//! # let (rank, id) = (Rank::new(0, 1)?, UniqueId::generate()?);
//! let ctx = gangway::open("cuda")?;
//! let group = NcclGroup::join(&ctx, &id, rank, Duration::from_secs(60))?;
//! let ranks = Communicator::new(&ctx, group)?;
//!
//! let stream = ctx.stream()?;
//! let x = stream.upload([2], &[1.0_f32, 2.0])?;
//! ranks.all_reduce(&stream, &x, &x, Reduction::Sum)?;
//! ranks.wait(&stream)?;
//! # Ok::<(), gangway::Error>(())
//! ```
//!
//! NCCL 2.18 or later is loaded at the first call. It is the file that `GANGWAY_NCCL` names, or else
//! `libnccl.so.2`. A process that has an NCCL loaded already, as PyTorch's has, gets that one.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/nccl.md")]
struct Manual;

mod collective;
mod comm;
mod exit;
mod group;
mod id;
mod library;

pub use group::NcclGroup;
pub use id::UniqueId;
pub use library::{Version, version};
