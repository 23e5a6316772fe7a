//! More shards than the process may keep open, and files larger than it may write. The limits are
//! process-wide, so these tests have a
//! binary of their own, and take turns.
#![cfg(target_os = "linux")]

use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, Durability, Parameters, Saver};
use gangway_runtime::Tensor;
use rstest::rstest;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tempfile::TempDir;

const LIMIT: usize = 1024;
const MANY: usize = 1433;

fn limit_open_files() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    let limit = libc::rlimit { rlim_cur: LIMIT as _, rlim_max: LIMIT as _ };
    // SAFETY: the pointer is to a live `rlimit`, which is only read.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens files until no more can be opened.
fn use_up_descriptors() -> Vec<File> {
    std::iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

/// A file whose one tensor is called `number` and holds `value`.
fn contents(number: usize, value: u16) -> Vec<u8> {
    let header = format!(r#"{{"{number}":{{"dtype":"U16","shape":[1],"data_offsets":[0,2]}}}}"#);
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &value.to_le_bytes()].concat()
}

fn shard(folder: &TempDir, number: usize, count: usize) -> PathBuf {
    folder.path().join(format!("model-{number:05}-of-{count:05}.safetensors"))
}

fn sharded(count: usize) -> TempDir {
    let folder = TempDir::new().unwrap();
    for number in 1..=count {
        fs::write(shard(&folder, number, count), contents(number, number as u16)).unwrap();
    }
    folder
}

fn load_and_check(checkpoint: &Checkpoint) -> Result<()> {
    for (name, tensor) in &checkpoint.load(&gangway::open("sim")?)? {
        assert_eq!(tensor.to_vec::<u16>()?, [name.parse::<u16>().unwrap()]);
    }
    Ok(())
}

#[test]
fn more_shards_than_descriptors_are_saved() {
    let _turn = limit_open_files();
    let (folder, mut saver) =
        (TempDir::new().unwrap(), Saver::new().durability(Durability::PageCache));
    let tensor = |it: usize| (it.to_string(), Tensor::from_vec([1], vec![it as u16]).unwrap());
    saver
        .save_sharded(&Parameters::from_iter((0..MANY).map(tensor)), &folder, ByteSize::ZERO)
        .unwrap();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    assert_eq!(checkpoint.len(), MANY);
    load_and_check(&checkpoint).unwrap();
}

/// A limit on a file's size fails a write as a full disk does.
#[rstest]
fn a_full_disk_leaves_the_old_checkpoint(#[values(false, true)] is_sharded: bool) {
    let (_turn, folder) = (limit_open_files(), sharded(1));
    let set_limit = |size| {
        let limit = libc::rlimit { rlim_cur: size, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a live `rlimit`, and ignoring the signal runs no handler.
        unsafe {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            assert_eq!(libc::setrlimit(libc::RLIMIT_FSIZE, &limit), 0);
        }
    };
    // It is far above the size of any log that the test's output may go to.
    let large = Tensor::zeros([1 << 30], DType::U8).unwrap();
    let tensors = [("small", &large.rows(..9).unwrap()), ("large", &large)];
    set_limit(1 << 29);
    let saved = match is_sharded {
        true => Saver::new().save_sharded(tensors, &folder, ByteSize::ZERO),
        false => Saver::new().save(tensors, shard(&folder, 1, 1)),
    };
    set_limit(libc::RLIM_INFINITY);
    let error = saved.unwrap_err();
    assert_eq!(error.detail::<io::Error>().map(io::Error::kind), Some(io::ErrorKind::FileTooLarge));
    assert!(error.to_string().contains(folder.path().to_str().unwrap()), "{error}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    assert_eq!(fs::read(shard(&folder, 1, 1)).unwrap(), contents(1, 1));
}

#[rstest]
#[case::one_checkpoint(1, MANY, LIMIT / 2)]
#[case::several(3, 600, LIMIT / 2)]
#[case::many_small_ones(MANY, 1, LIMIT / 4)]
fn shards_outnumber_descriptors(#[case] times: usize, #[case] shards: usize, #[case] free: usize) {
    let _turn = limit_open_files();
    let folder = sharded(shards);
    let free_before = use_up_descriptors().len();
    let open: Vec<_> = (0..times).map(|_| Checkpoint::open(&folder).unwrap()).collect();
    assert_eq!(use_up_descriptors().len(), free);
    assert_eq!(open[times - 1].len(), shards);
    load_and_check(&open[times - 1]).unwrap();
    drop(open);
    assert_eq!(use_up_descriptors().len(), free_before);
}

#[test]
fn the_programs_own_files_count() {
    let _turn = limit_open_files();
    let folder = sharded(MANY);
    let mut own = use_up_descriptors();
    let error = Checkpoint::open(&folder).unwrap_err();
    assert!(error.to_string().contains("`ulimit -n`"), "{error}");
    assert!(error.kind() == ErrorKind::Io && error.detail::<std::io::Error>().is_some());
    own.truncate(LIMIT - 64);
    load_and_check(&Checkpoint::open(&folder).unwrap()).unwrap();
}

#[test]
fn low_descriptors_that_were_closed_are_not_taken_for_room() {
    let _turn = limit_open_files();
    let folder = sharded(MANY);
    let mut own = use_up_descriptors();
    own.drain(..LIMIT / 2 - 12);
    load_and_check(&Checkpoint::open(&folder).unwrap()).unwrap();
}

/// The new file has the old one's size and modification time.
fn rename_another_over(path: &Path) {
    let other = path.with_extension("new");
    fs::write(&other, contents(MANY, 0)).unwrap();
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    File::open(&other).unwrap().set_modified(modified).unwrap();
    fs::rename(other, path).unwrap();
}

fn put_a_pipe_at(path: &Path) {
    fs::remove_file(path).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(path).status().unwrap().success());
}

#[rstest]
#[case::replaced(rename_another_over, "removed or replaced")]
#[case::removed(|path: &Path| fs::remove_file(path).unwrap(), "removed or replaced")]
#[case::pipe(put_a_pipe_at, "removed or replaced")]
#[case::written(|path: &Path| fs::write(path, contents(1, 0)).unwrap(), "was written")]
fn a_reopened_file_must_be_the_same(#[case] change: fn(&Path), #[case] cause: &str) {
    let _turn = limit_open_files();
    let folder = sharded(MANY);
    let (checkpoint, last) = (Checkpoint::open(&folder).unwrap(), shard(&folder, MANY, MANY));
    change(&last);
    let read_alone = checkpoint.get(&MANY.to_string()).unwrap().to_host();
    for error in [load_and_check(&checkpoint).unwrap_err(), read_alone.unwrap_err()] {
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::BadCheckpoint, "{message}");
        assert!(message.contains(last.to_str().unwrap()) && message.contains(cause), "{message}");
    }
}

#[test]
fn files_are_reopened_where_they_were_found() {
    let _turn = limit_open_files();
    let (folder, links) = (sharded(MANY), TempDir::new().unwrap());
    std::os::unix::fs::symlink(&folder, links.path().join("latest")).unwrap();
    std::env::set_current_dir(&links).unwrap();
    let checkpoint = Checkpoint::open("latest").unwrap();
    std::env::set_current_dir("/").unwrap();
    drop(links);
    load_and_check(&checkpoint).unwrap();
}

#[test]
fn a_small_checkpoint_stays_open_beside_a_large_one() {
    let _turn = limit_open_files();
    let (large, small) = (sharded(MANY), sharded(4));
    let open = [&large, &small].map(|folder| Checkpoint::open(folder).unwrap());
    drop(small);
    load_and_check(&open[1]).unwrap();
}
