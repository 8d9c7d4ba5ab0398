//! Stream sockets, over TCP or a file, whose waits cannot miss a signal.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll, ppoll};
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockType, SockaddrLike, SockaddrStorage, UnixAddr,
    accept4, bind, getpeername, getsockopt, listen, recv, send, setsockopt, socket, sockopt,
};

use super::signal::{self, Signals};

/// A listening socket that never blocks.
pub struct Listener {
    fd: OwnedFd,
    local: bool,
}

impl Listener {
    pub fn tcp(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let fd = Self::open(family)?;
        setsockopt(&fd, sockopt::ReuseAddr, &true)?;
        if address.is_ipv6() {
            setsockopt(&fd, sockopt::Ipv6V6Only, &true)?;
        }
        // Accepted sockets inherit these, which saves two calls for each connection.
        setsockopt(&fd, sockopt::TcpNoDelay, &true)?;
        setsockopt(&fd, sockopt::KeepAlive, &true)?;
        Self::listen(fd, &SockaddrStorage::from(address), false)
    }

    pub fn unix(path: &Path) -> io::Result<Self> {
        Self::listen(Self::open(AddressFamily::Unix)?, &UnixAddr::new(path)?, true)
    }

    fn open(family: AddressFamily) -> nix::Result<OwnedFd> {
        socket(family, SockType::Stream, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)
    }

    fn listen(fd: OwnedFd, address: &dyn SockaddrLike, local: bool) -> io::Result<Self> {
        bind(fd.as_raw_fd(), address)?;
        listen(&fd, Backlog::MAXCONN)?;
        Ok(Self { fd, local })
    }

    /// Whether this is a Unix socket.
    pub fn is_local(&self) -> bool {
        self.local
    }

    /// Takes a waiting connection, if it is still there.
    pub fn accept(&self) -> io::Result<Option<Socket>> {
        match accept4(&self.fd, SockFlag::SOCK_CLOEXEC) {
            Ok(fd) => Ok(Some(Socket { fd, local: self.local })),
            Err(Errno::EAGAIN | Errno::ECONNABORTED) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Waits until some of `fds` can be read or `deadline` passes, and says which can.
pub fn readable(fds: &[BorrowedFd<'_>], deadline: Option<Instant>) -> io::Result<Vec<bool>> {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let millis = deadline.saturating_duration_since(Instant::now()).as_millis() + 1;
        PollTimeout::try_from(millis).unwrap_or(PollTimeout::MAX)
    });
    match poll(&mut fds, timeout) {
        Ok(_) | Err(Errno::EINTR) => Ok(fds.iter().map(|fd| fd.any() == Some(true)).collect()),
        Err(errno) => Err(errno.into()),
    }
}

/// Who is at the other end.
#[derive(Clone, Copy)]
pub enum Peer {
    Local { uid: u32 },
    Network(SocketAddr),
}

/// What to wait for.
#[derive(Clone, Copy)]
pub enum Readiness {
    Read,
    Write,
}

/// A connection.
pub struct Socket {
    fd: OwnedFd,
    local: bool,
}

impl Socket {
    pub fn peer(&self) -> io::Result<Peer> {
        if self.local {
            return Ok(Peer::Local { uid: getsockopt(&self.fd, sockopt::PeerCredentials)?.uid() });
        }
        let address: SockaddrStorage = getpeername(self.fd.as_raw_fd())?;
        let v4 = address.as_sockaddr_in().map(|v4| SocketAddr::from(*v4));
        let v6 = address.as_sockaddr_in6().map(|v6| SocketAddr::from(*v6));
        v4.or(v6).map(Peer::Network).ok_or_else(|| Errno::EAFNOSUPPORT.into())
    }

    /// From now on SIGTERM makes every read end, as if the peer had closed the connection.
    pub fn end_reads_on_terminate(&self) {
        signal::shut_on_terminate(Some(self.fd.as_raw_fd()));
    }

    /// Reads, sleeping through signals until there is something to read.
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match recv(self.fd.as_raw_fd(), buffer, MsgFlags::empty()) {
                Err(Errno::EINTR) => {}
                result => return Ok(result?),
            }
        }
    }

    /// Reads what has arrived, if anything has.
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        unless_blocked(recv(self.fd.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT))
    }

    /// Writes what fits, if anything does.
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<Option<usize>> {
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
        unless_blocked(send(self.fd.as_raw_fd(), bytes, flags))
    }

    /// Sleeps until the socket is ready, `deadline` passes or a signal arrives. Does not sleep if
    /// one of `unless` is pending.
    pub fn wait(&self, until: Readiness, unless: Signals, deadline: Option<Instant>) {
        let events = match until {
            Readiness::Read => PollFlags::POLLIN,
            Readiness::Write => PollFlags::POLLOUT,
        };
        wait_for_any(&mut [PollFd::new(self.as_fd(), events)], unless, deadline);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// As [`Socket::wait`], for the first of several.
pub fn wait_for_any(fds: &mut [PollFd<'_>], unless: Signals, deadline: Option<Instant>) {
    let timeout = deadline.map(|at| at.saturating_duration_since(Instant::now()).into());
    signal::held_back(|open| {
        if !unless.any_pending() {
            // Whatever ended the wait, the caller's next read or write finds out.
            let _ = ppoll(fds, timeout, Some(open));
        }
    });
}

impl Drop for Socket {
    fn drop(&mut self) {
        signal::shut_on_terminate(None);
    }
}

fn unless_blocked(result: nix::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Ok(count) => Ok(Some(count)),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(None),
        Err(errno) => Err(errno.into()),
    }
}
