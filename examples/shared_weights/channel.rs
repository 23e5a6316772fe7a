//! Sending a handle over a Unix socket: a length that carries the descriptor, then the description.

use gangway::{Error, ErrorKind, Result, SharedHandle};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

pub(crate) fn send(mut socket: &UnixStream, handle: &SharedHandle) -> Result<()> {
    let (description, descriptors) = (handle.description().as_bytes(), [handle.as_fd()]);
    let len = (description.len() as u64).to_le_bytes();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let sent = sendmsg(socket, &[IoSlice::new(&len)], &mut control, SendFlags::empty());
    socket.write_all(&len[sent.map_err(io::Error::from)?..])?;
    Ok(socket.write_all(description)?)
}

pub(crate) fn receive(mut socket: &UnixStream) -> Result<SharedHandle> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut len, mut control) = ([0; 8], RecvAncillaryBuffer::new(&mut space));
    let received =
        recvmsg(socket, &mut [IoSliceMut::new(&mut len)], &mut control, RecvFlags::empty());
    let received = received.map_err(io::Error::from)?.bytes;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let descriptor =
        descriptor.ok_or_else(|| Error::new(ErrorKind::Io, "no descriptor arrived"))?;
    // A descriptor's close-on-exec flag does not travel with it.
    rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC).map_err(io::Error::from)?;
    socket.read_exact(&mut len[received..])?;
    let mut description = Vec::new();
    socket.take(u64::from_le_bytes(len)).read_to_end(&mut description)?;
    SharedHandle::new(descriptor, description)
}

/// A child process, which is killed with SIGKILL when this is dropped.
pub(crate) struct Process {
    child: Child,
    /// The other end is the child's standard input.
    pub(crate) socket: UnixStream,
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Result<Self> {
        let (socket, other_end) = UnixStream::pair()?;
        Ok(Self { child: command.stdin(OwnedFd::from(other_end)).spawn()?, socket })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// In a child, its end of the socket.
pub(crate) fn to_parent() -> Result<UnixStream> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Tells the other process that this one's turn is over.
pub(crate) fn signal(mut socket: &UnixStream) -> Result<()> {
    Ok(socket.write_all(&[1])?)
}

/// Waits for a [`signal`]. It fails if the other process has ended.
pub(crate) fn wait(mut socket: &UnixStream) -> Result<()> {
    let signalled = socket.read_exact(&mut [0]);
    signalled.map_err(|error| Error::from(error).context("waiting for the other process"))
}
