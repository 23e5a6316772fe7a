//! What the cache keeps on disk, among processes and threads, and when its folder is unfit.

use gangway_kernel_cache::{Cache, Key, Settings, kernel_cache_stats};
use rstest::rstest;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, thread};
use tempfile::TempDir;

const KEYS: &str = "GANGWAY_CACHE_TEST_KEYS";
const BLOCK: u64 = 4096;

/// With its header it takes one block.
fn image(number: u8) -> Vec<u8> {
    vec![number; 3000]
}

fn key(number: u8) -> Key<'static> {
    Key::new("test").field([number])
}

fn get(cache: &Cache, number: u8) {
    let found = cache.get_or_compile("k", &key(number), || Ok::<_, ()>(image(number)));
    assert_eq!(*found.unwrap(), image(number));
}

/// Whether a cache with nothing in memory compiles.
fn compiles(settings: &Settings, number: u8) -> bool {
    let cache = Cache::new(settings.clone());
    get(&cache, number);
    cache.stats().compiles == 1
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.join("kernels-v1")).into_iter().flatten().flatten();
    files.map(|it| it.path()).filter(|it| it.extension().is_some_and(|it| it == "entry")).collect()
}

fn scratch() -> (TempDir, Settings) {
    let folder = TempDir::new().unwrap();
    let settings = Settings::in_folder(folder.path());
    (folder, settings)
}

/// Starts this program again to get `keys` entries, with `home` as its home folder.
fn start(home: &Path, keys: u8, variables: &[(&str, &str)]) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "a_second_process_compiles_nothing", "--nocapture"]);
    for name in ["DIR", "MAX_BYTES", "DISABLE"] {
        command.env_remove(format!("GANGWAY_CACHE_{name}"));
    }
    command.env("HOME", home).env_remove("XDG_CACHE_HOME").env(KEYS, keys.to_string());
    command.envs(variables.iter().copied()).current_dir(home);
    command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
}

fn compiles_of(child: Child) -> u64 {
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap().parse().unwrap()
}

const HERE: (&str, &str) = ("GANGWAY_CACHE_DIR", "here");

/// It is also the child process of every test.
#[test]
fn a_second_process_compiles_nothing() {
    if let Ok(keys) = env::var(KEYS) {
        (0..keys.parse().unwrap()).for_each(|number| get(Cache::global(), number));
        return eprint!("{}", kernel_cache_stats().compiles);
    }
    let home = TempDir::new().unwrap();
    assert_eq!([(); 2].map(|()| compiles_of(start(home.path(), 3, &[HERE]))), [3, 0]);
}

#[cfg(target_os = "linux")]
#[rstest]
#[case(&[], Some(".cache/gangway"))]
#[case(&[HERE, ("GANGWAY_CACHE_DISABLE", "0"), ("GANGWAY_CACHE_MAX_BYTES", "lots")], Some("here"))]
#[case(&[("GANGWAY_CACHE_DISABLE", "1")], None)]
#[case(&[("GANGWAY_CACHE_MAX_BYTES", "0")], None)]
fn the_environment_moves_it_or_turns_it_off(
    #[case] variables: &[(&str, &str)],
    #[case] folder: Option<&str>,
) {
    let home = TempDir::new().unwrap();
    assert_eq!(compiles_of(start(home.path(), 2, variables)), 2);
    match folder {
        Some(folder) => assert_eq!(entries(&home.path().join(folder)).len(), 2),
        None => assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0),
    }
}

#[test]
fn processes_that_write_and_evict_at_once_get_whole_entries_and_keep_the_bound() {
    let (home, bound) = (TempDir::new().unwrap(), (20 * BLOCK).to_string());
    let variables = [HERE, ("GANGWAY_CACHE_MAX_BYTES", &bound)];
    let children = [200, 170, 140, 200].map(|keys| start(home.path(), keys, &variables));
    assert!(children.map(compiles_of).iter().sum::<u64>() >= 200);
    // Processes that end together can each leave a last entry over the bound.
    assert!((1..=24).contains(&entries(&home.path().join("here")).len()));
    assert_eq!(fs::read_dir(home.path().join("here/kernels-v1/tmp")).unwrap().count(), 0);
}

#[test]
fn threads_compile_once_between_them() {
    let cache = Cache::new(Settings::memory_only());
    let compile = || {
        thread::sleep(Duration::from_millis(30));
        Ok::<_, ()>(image(1))
    };
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| cache.get_or_compile("k", &key(1), compile)));
    });
    assert_eq!((cache.stats().compiles, cache.stats().memory_hits), (1, 3));
}

#[test]
fn the_least_recently_used_entries_go() {
    let (_folder, mut settings) = scratch();
    settings.max_bytes = 5 * BLOCK;
    for number in [0, 1, 2, 3, 4, 0, 5] {
        compiles(&settings, number);
    }
    assert_eq!(
        [0, 3, 4, 5, 1].map(|it| compiles(&settings, it)),
        [false, false, false, false, true]
    );
}

#[test]
fn it_deletes_its_own_stale_files_and_no_others() {
    let (folder, mut settings) = scratch();
    settings.max_bytes = BLOCK;
    compiles(&settings, 0);
    let [stale, fresh] = ["a", "b"].map(|digit| format!("tmp/{}.partial", digit.repeat(32)));
    let path = |name: &str| folder.path().join("kernels-v1").join(name);
    let old = [&*stale, "tmp/mine.partial", "mine.entry", "../notes"];
    for name in old {
        File::create(path(name)).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    File::create(path(&fresh)).unwrap();
    assert!(compiles(&settings, 1) && compiles(&settings, 0));
    assert_eq!(old.map(|name| path(name).exists()), [false, true, true, true]);
    assert!(path(&fresh).exists());
}

#[rstest]
#[case::empty(Vec::clear)]
#[case::cut_short(|bytes: &mut Vec<u8>| bytes.truncate(100))]
#[case::another_version(|bytes: &mut Vec<u8>| bytes[7] += 1)]
#[case::one_bit(|bytes: &mut Vec<u8>| bytes[2000] ^= 1)]
fn a_damaged_entry_costs_one_compile(#[case] damage: fn(&mut Vec<u8>)) {
    let (folder, settings) = scratch();
    compiles(&settings, 1);
    let path = entries(folder.path()).remove(0);
    let mut bytes = fs::read(&path).unwrap();
    damage(&mut bytes);
    fs::write(path, bytes).unwrap();
    assert!(compiles(&settings, 1) && !compiles(&settings, 1));
}

#[rstest]
#[case::the_folder("kernels-v1")]
#[case::the_temporaries("kernels-v1/tmp")]
fn a_folder_that_cannot_be_written_costs_compiles(#[case] blocked: &str) {
    // Permissions do not stop root, and a file in a folder's place does.
    let (folder, settings) = scratch();
    let blocked = folder.path().join(blocked);
    fs::create_dir_all(blocked.parent().unwrap()).and_then(|()| fs::write(blocked, "")).unwrap();
    assert!(compiles(&settings, 1) && compiles(&settings, 1));
}

#[cfg(unix)]
#[rstest]
fn what_others_can_write_is_not_loaded(#[values(true, false)] is_the_folder: bool) {
    use std::os::unix::fs::PermissionsExt;
    let (folder, settings) = scratch();
    compiles(&settings, 1);
    let own = folder.path().join("kernels-v1");
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let path = if is_the_folder { own } else { entries(folder.path()).remove(0) };
    fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    assert!(compiles(&settings, 1));
}

#[test]
fn an_entry_that_the_driver_refuses_is_replaced() {
    let (_folder, settings) = scratch();
    let cache = Cache::new(settings.clone());
    assert_eq!(cache.get_or_compile("k", &key(1), || Err("no")), Err("no"));
    cache.get_or_compile("k", &key(1), || Ok::<_, ()>(image(9))).unwrap();
    let load = |bytes: &[u8]| if bytes[0] == 1 { Ok(()) } else { Err("refused") };
    assert_eq!(cache.load_or_compile("k", &key(1), load, || Ok(image(1))), Ok(()));
    assert!(!compiles(&settings, 1));
    cache.evict(&key(1));
    assert!(compiles(&settings, 1));
}
