//! Reading past the page cache.
#![cfg(target_os = "linux")]

use gangway_core::{ByteSize, DType, ErrorKind, Result};
use gangway_params::{Checkpoint, DiskReads, Loader, Saver};
use gangway_runtime::Tensor;
use gangway_runtime::memmap2::Mmap;
use std::fs::File;
use std::os::fd::AsRawFd;

/// Asks for the file to leave the page cache if `evict`, and counts the pages that are there.
fn cached_pages(file: &File, evict: bool) -> Result<usize> {
    // SAFETY: the descriptor is open, nothing writes the file, and `pages` has a byte for each page.
    unsafe {
        if evict {
            libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED);
        }
        let map = Mmap::map(file)?;
        let mut pages = vec![0; map.len().div_ceil(4096)];
        assert_eq!(libc::mincore(map.as_ptr().cast_mut().cast(), map.len(), pages.as_mut_ptr()), 0);
        Ok(pages.iter().filter(|&page| page & 1 == 1).count())
    }
}

#[test]
fn direct_reads_give_the_same_bytes_and_leave_the_page_cache_alone() -> Result<()> {
    // The usual temporary folder is often in memory.
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR"))?.into_temp_path();
    let weight = Tensor::from_vec([301, 1001], (0..301 * 1001).map(|it| it as f32).collect())?;
    let odd = Tensor::from_vec([3], vec![1_u8, 2, 3])?;
    Saver::new().save([("w", &weight), ("odd", &odd)], &file)?;
    let (mut checkpoint, opened) = (Checkpoint::open(&file)?, File::open(&file)?);
    checkpoint.insert("cut", checkpoint.get("w")?.narrow(1, 5..99)?.to_dtype(DType::BF16)?);
    let (ctx, expected) = (gangway::open("sim")?, Loader::new().load_pageable(&checkpoint)?);
    drop(file);

    let before = cached_pages(&opened, true)?;
    for budget in [ByteSize::kib(40), ByteSize::mib(8)] {
        let loader = || Loader::new().budget(budget).disk_reads(DiskReads::Direct);
        let on_device = match loader().load(&checkpoint, &ctx) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                eprintln!("skipped: {error}");
                return Ok(());
            }
            loaded => loaded?,
        };
        let streamed = loader().iterate(&checkpoint, &ctx, budget)?.collect::<Result<_>>()?;
        for loaded in [on_device, streamed, loader().load_pageable(&checkpoint)?] {
            for (name, tensor) in &expected {
                assert!(loaded.get(name)?.to_bytes()? == tensor.to_bytes()?, "{name}");
            }
        }
    }
    assert!(cached_pages(&opened, false)? <= before);
    Ok(())
}
