//! Running a program as the ranks of a group, each a process. They share the first GPU, and NCCL
//! uses only loopback. On the mock driver a stand-in takes NCCL's place.

use gangway::{BackendKind, Communicator, Context, DeviceClass, Execution, Rank, Result};
use gangway_nccl::{NcclGroup, UniqueId};
use gangway_test_support::c_library;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};
use tempfile::TempDir;

const PROGRAM: &str = "GANGWAY_TEST_PROGRAM";
const LIBRARY: &str = "libnccl.so.2";
/// No step of a right program comes near it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Program = fn(Process) -> Result<()>;

/// One rank.
pub(crate) struct Process {
    pub(crate) rank: Rank,
    pub(crate) ctx: Context,
    /// All ranks have the same.
    pub(crate) folder: PathBuf,
}

impl Process {
    /// The program that this process was started to run, and its rank.
    pub(crate) fn started() -> Option<(String, Result<Self>)> {
        let number = |name| env::var(name).unwrap().parse().unwrap();
        let open = || {
            let rank = Rank::new(number("RANK"), number("WORLD_SIZE"))?;
            Ok(Self { rank, ctx: gangway::open("cuda")?, folder: env::temp_dir() })
        };
        Some((env::var(PROGRAM).ok()?, open()))
    }

    /// What rank 0 makes. The others wait for it.
    pub(crate) fn shared_file(
        &self,
        name: &str,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let (path, draft) = (self.folder.join(name), self.folder.join("draft"));
        if self.rank.index() == 0 {
            make(&draft)?;
            fs::rename(&draft, &path)?;
        }
        wait_until(|| path.exists());
        Ok(path)
    }

    pub(crate) fn id(&self) -> Result<UniqueId> {
        let write = |path: &Path| Ok(fs::write(path, UniqueId::generate()?.as_bytes())?);
        UniqueId::from_bytes(&fs::read(self.shared_file("id", write)?)?)
    }

    pub(crate) fn join(&self) -> Result<Communicator> {
        let group = NcclGroup::join(&self.ctx, &self.id()?, self.rank, PATIENCE)?;
        Ok(Communicator::new(&self.ctx, group)?.timeout(PATIENCE))
    }

    /// The stand-in cannot wait for another rank inside a native graph.
    pub(crate) fn execution(&self) -> Execution {
        match self.ctx.info().class == DeviceClass::Simulator && self.rank.count() > 1 {
            true => Execution::Emulated,
            false => Execution::Native,
        }
    }
}

pub(crate) fn wait_until(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "waited too long");
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn stand_in(flags: &[&str]) -> (TempDir, PathBuf) {
    let flags = Vec::from_iter(flags.iter().chain(&["-ldl"]).map(OsStr::new));
    let folder = c_library(LIBRARY, include_str!("stand_in.c"), &flags);
    let path = folder.path().join(LIBRARY);
    (folder, path)
}

pub(crate) struct Launcher {
    pub(crate) folder: TempDir,
    stand_in: Option<(TempDir, PathBuf)>,
}

impl Launcher {
    /// Fails with `DriverUnavailable` on a machine with no GPU or no NCCL.
    pub(crate) fn new() -> Result<Self> {
        let is_mock = BackendKind::Cuda.devices()?[0].class == DeviceClass::Simulator;
        if !is_mock {
            gangway_nccl::version()?;
        }
        Ok(Self { folder: tempfile::tempdir()?, stand_in: is_mock.then(|| stand_in(&[])) })
    }

    pub(crate) fn has_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// Runs one of this test's programs, and returns what each rank printed.
    pub(crate) fn run_program(&self, name: &str, count: usize) -> Result<Vec<String>> {
        let this = env::current_exe()?;
        self.run(count, |index| {
            let mut command = Command::new(&this);
            command.env(PROGRAM, name).env("NCCL_HOSTID", format!("rank{index}"));
            command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
            command.env("RANK", index.to_string()).env("WORLD_SIZE", count.to_string());
            command
        })
    }

    /// Requires every rank's command to succeed in time.
    pub(crate) fn run(
        &self,
        count: usize,
        command: impl Fn(usize) -> Command,
    ) -> Result<Vec<String>> {
        let log = |index| self.folder.path().join(format!("log{index}"));
        let mut children = Vec::new();
        for index in 0..count {
            let (mut command, log) = (command(index), fs::File::create(log(index))?);
            command.envs(self.stand_in.iter().map(|(_, path)| ("GANGWAY_NCCL", path)));
            command.env("TMPDIR", self.folder.path()).stdout(log.try_clone()?).stderr(log);
            children.push(command.spawn()?);
        }
        let start = Instant::now();
        let statuses = loop {
            let statuses: Vec<_> = children.iter_mut().map(|it| it.try_wait().unwrap()).collect();
            let has_failed = statuses.iter().flatten().any(|status| !status.success());
            if has_failed || !statuses.contains(&None) || start.elapsed() > PATIENCE {
                break statuses;
            }
            thread::sleep(Duration::from_millis(10));
        };
        for child in &mut children {
            child.kill()?;
            child.wait()?;
        }
        let printed =
            (0..count).map(|it| fs::read_to_string(log(it))).collect::<Result<Vec<_>, _>>()?;
        let all_passed = statuses.iter().all(|status| status.is_some_and(|it| it.success()));
        assert!(all_passed, "the ranks ended with {statuses:?}:\n{}", printed.join("\n---\n"));
        Ok(printed)
    }
}
