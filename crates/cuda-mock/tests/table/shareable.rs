//! Exporting physical memory as a file descriptor, and importing it.

use crate::support::*;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

pub(crate) const PROGRAMS: &[Program] = programs![
    exports,
    wrong_descriptors,
    imports,
    fill_of_a_read_only_import,
    copy_to_a_read_only_import,
    launch_on_a_read_only_import,
];

const PAGE: u64 = 2 << 20;
const DESCRIPTOR: u32 = 1;
/// `CUmemAllocationProp`: pinned, on the first GPU.
const PRIVATE: [u32; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
const SHAREABLE: [u32; 8] = [1, DESCRIPTOR, 1, 0, 0, 0, 0, 0];
/// `CUmemAccessDesc`, for the first GPU.
const READ: [u32; 3] = [1, 0, 1];
const READ_WRITE: [u32; 3] = [1, 0, 3];

fn mapped(handle: u64, access: &[u32; 3]) -> u64 {
    let start = new!(cuMemAddressReserve(2 * PAGE, 0, 0, 0));
    ok!(cuMemMap(start, 2 * PAGE, 0, handle, 0));
    ok!(cuMemSetAccess(start, 2 * PAGE, access, 1));
    start
}

/// The descriptor of two pages that start with sevens, and that nothing else keeps.
fn exported() -> u64 {
    let handle = new!(cuMemCreate(2 * PAGE, &SHAREABLE, 0));
    let start = mapped(handle, &READ_WRITE);
    ok!(cuMemsetD32_v2(start, 7, WORDS));
    ok!(cuCtxSynchronize());
    let descriptor = new!(cuMemExportToShareableHandle(handle, DESCRIPTOR, 0));
    ok!(cuMemUnmap(start, 2 * PAGE));
    ok!(cuMemRelease(handle));
    descriptor
}

fn exports() {
    let (_, mut out) = (start(), 0_u64);
    show!(new!(cuDeviceGetAttribute(103, 0)));
    show!(new!(cuMemGetAllocationGranularity(&SHAREABLE, 0)));
    let [private, shareable] = [PRIVATE, SHAREABLE].map(|it| new!(cuMemCreate(PAGE, &it, 0)));
    see!(cuMemExportToShareableHandle(&mut out, private, DESCRIPTOR, 0));
    see!(cuMemExportToShareableHandle(&mut out, shareable, 0, 0));
    see!(cuMemExportToShareableHandle(&mut out, shareable, DESCRIPTOR, 1));
    let descriptor = new!(cuMemExportToShareableHandle(shareable, DESCRIPTOR, 0));
    // SAFETY: the command touches no memory.
    let flags = unsafe { libc::fcntl(descriptor as i32, libc::F_GETFD) };
    show!(flags == libc::FD_CLOEXEC);
    let imported = new!(cuMemImportFromShareableHandle(exported(), DESCRIPTOR));
    see!(cuMemExportToShareableHandle(&mut out, imported, DESCRIPTOR, 0));
}

fn wrong_descriptors() {
    let (_, mut out) = (start(), 0_u64);
    let held = (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    let files = (File::open("/dev/null").unwrap(), tempfile::tempfile().unwrap());
    files.1.set_len(PAGE).unwrap();
    let (pipe, socket) = (held.0.0.as_raw_fd(), held.1.0.as_raw_fd());
    let (null, file, closed) = (files.0.as_raw_fd(), files.1.as_raw_fd(), 999);
    see!(cuMemImportFromShareableHandle(&mut out, pipe, DESCRIPTOR));
    see!(cuMemImportFromShareableHandle(&mut out, socket, DESCRIPTOR));
    see!(cuMemImportFromShareableHandle(&mut out, null, DESCRIPTOR));
    see!(cuMemImportFromShareableHandle(&mut out, file, DESCRIPTOR));
    see!(cuMemImportFromShareableHandle(&mut out, closed, DESCRIPTOR));
    see!(cuMemImportFromShareableHandle(&mut out, exported(), DESCRIPTOR));
    see!(cuCtxSynchronize());
}

fn imports() {
    start();
    let descriptor = exported();
    let [first, second] =
        [0; 2].map(|_| new!(cuMemImportFromShareableHandle(descriptor, DESCRIPTOR)));
    show!(first == second);
    // SAFETY: the descriptor is this program's, which does not use it again.
    assert_eq!(unsafe { libc::close(descriptor as i32) }, 0);
    let [larger, smaller, later] = [0; 3].map(|_| new!(cuMemAddressReserve(4 * PAGE, 0, 0, 0)));
    see!(cuMemMap(larger, 3 * PAGE, 0, first, 0));
    see!(cuMemMap(smaller, PAGE, 0, first, 0));
    see!(cuMemMap(later, PAGE, PAGE, first, 0));
    let (reader, writer) = (mapped(first, &READ), mapped(second, &READ_WRITE));
    show!(new!(cuMemGetAccess(&READ, reader)));
    show!(read(reader));
    ok!(cuMemsetD32_v2(writer, 8, 2));
    ok!(cuCtxSynchronize());
    show!(read(reader));
}

fn read_only_import() -> u64 {
    start();
    mapped(new!(cuMemImportFromShareableHandle(exported(), DESCRIPTOR)), &READ)
}

fn fill_of_a_read_only_import() {
    let import = read_only_import();
    see!(cuMemsetD32Async(import, 1, WORDS, stream()));
    see!(cuCtxSynchronize());
}

fn copy_to_a_read_only_import() {
    let import = read_only_import();
    see!(cuMemcpyAsync(import, device(1), BYTES, stream()));
    see!(cuCtxSynchronize());
}

fn launch_on_a_read_only_import() {
    let import = read_only_import();
    show!(launch(0, function(c"add"), import, import, 2));
    see!(cuCtxSynchronize());
}
