//! Learning the rank from the launcher, and passing NCCL's id through a file. All ranks are on one
//! machine, and NCCL uses only its loopback interface.

use gangway::{BackendKind, Context, Rank};
use gangway_nccl::UniqueId;
use std::error::Error;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};
use tempfile::{NamedTempFile, TempPath};

/// The rank and the count, as torchrun, Open MPI and MPICH give them.
const LAUNCHERS: [[&str; 2]; 3] = [
    ["RANK", "WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"],
    ["PMI_RANK", "PMI_SIZE"],
];

#[derive(clap::Args)]
pub(crate) struct Launch {
    /// A file that does not exist, and is the same for every rank. Rank 0 writes NCCL's id there.
    #[arg(long, value_name = "FILE")]
    id_file: PathBuf,
    /// This rank, when no launcher sets it.
    #[arg(long, requires = "ranks")]
    rank: Option<usize>,
    /// How many there are, when no launcher sets it.
    #[arg(long, requires = "rank")]
    ranks: Option<usize>,
    /// Lets several ranks use one GPU. They then talk through sockets, which is slow.
    #[arg(long)]
    share_gpus: bool,
}

/// The id, with the file that rank 0 removes at the end.
pub(crate) struct SharedId {
    id: UniqueId,
    _file: Option<TempPath>,
}

impl SharedId {
    pub(crate) fn get(&self) -> &UniqueId {
        &self.id
    }
}

impl Launch {
    /// Finds this rank, and opens its GPU.
    ///
    /// # Safety
    ///
    /// It sets environment variables, so the process has no other thread.
    pub(crate) unsafe fn start(&self) -> Result<(Rank, Context), Box<dyn Error>> {
        let number = |name| env::var(name).ok()?.parse::<usize>().ok();
        let launched =
            || LAUNCHERS.iter().find_map(|[rank, ranks]| number(rank).zip(number(ranks)));
        let (index, count) = (self.rank.zip(self.ranks).or_else(launched))
            .ok_or("start it with torchrun or mpirun, or pass --rank and --ranks")?;
        let rank = Rank::new(index, count)?;
        // SAFETY: the caller's contract.
        unsafe {
            env::set_var("NCCL_SOCKET_IFNAME", "lo");
            env::set_var("NCCL_IB_DISABLE", "1");
            // NCCL refuses two ranks on one GPU, unless each claims to be on a machine of its own.
            if self.share_gpus {
                env::set_var("NCCL_HOSTID", format!("rank{index}"));
            }
        }
        let gpus = BackendKind::Cuda.devices()?.len();
        if gpus < count && !self.share_gpus {
            return Err(format!("{count} ranks have {gpus} GPUs; pass --share-gpus").into());
        }
        Ok((rank, gangway::open(&format!("cuda:{}", index % gpus))?))
    }

    pub(crate) fn share_id(
        &self,
        rank: Rank,
        timeout: Duration,
    ) -> Result<SharedId, Box<dyn Error>> {
        let shared =
            if rank.index() == 0 { write(&self.id_file) } else { read(&self.id_file, timeout) };
        shared.map_err(|error| format!("{}: {error}", self.id_file.display()).into())
    }
}

/// The file appears whole. One that is there already may have another run's id, so it is refused.
fn write(path: &Path) -> Result<SharedId, Box<dyn Error>> {
    let (id, path) = (UniqueId::generate()?, std::path::absolute(path)?);
    let mut file = NamedTempFile::new_in(path.parent().ok_or("it is not a file's name")?)?;
    file.write_all(id.as_bytes())?;
    file.persist_noclobber(&path)?;
    Ok(SharedId { id, _file: Some(TempPath::try_from_path(path)?) })
}

fn read(path: &Path, timeout: Duration) -> Result<SharedId, Box<dyn Error>> {
    let start = Instant::now();
    loop {
        match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound && start.elapsed() < timeout => {
                thread::sleep(Duration::from_millis(10));
            }
            bytes => return Ok(SharedId { id: UniqueId::from_bytes(&bytes?)?, _file: None }),
        }
    }
}
