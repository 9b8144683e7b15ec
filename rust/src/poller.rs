//! Many connections and listeners, which one thread can serve.

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use std::{fmt, ptr, thread};

use crate::call::{Handle, c_string, check, count, lock, patiently};
use crate::listener::Listening;
#[cfg(feature = "tokio")]
use crate::reactor::{Reactor, Watched};
use crate::shared::{Root, Shared};
use crate::{Connection, Device, Error, Listener, PollerOptions, Result, sys};

/// The most events that one wait gives.
const BATCH: usize = 64;

bitflags::bitflags! {
    /// What a member of a [`Poller`] is ready for.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Ready: u32 {
        /// It has a message, and room in its backlog for an answer. Reported until all are read.
        const MESSAGE = sys::FV_READY_MESSAGE;
        /// It has failed, or its peer has ended. Reported until it is closed or dropped.
        const ENDED = sys::FV_READY_ENDED;
        /// More operations have finished. Reported once, after [`Poller::watch_finished`].
        const FINISHED = sys::FV_READY_FINISHED;
    }
}

/// What [`Poller::wait`] has found. It holds a clone, so its source stays open while it lasts.
#[derive(Clone, Debug)]
pub enum PollEvent {
    /// A client waits for this listener's [`accept`](Listener::accept). Reported until none does.
    Client(Listener),
    /// This member is ready, and for what.
    Member(Connection, Ready),
}

/// A changing set of connections and listeners, which one thread can serve. Its clones share it.
///
/// Its members share completion queues, send buffers and, where the device can, receive buffers, so
/// they register no memory of their own. They are ordinary [`Connection`]s: any thread may use or
/// drop one while another waits here, and dropping its last clone closes it. Members and listeners
/// keep the poller open.
///
/// ```
/// use std::collections::HashMap;
/// use std::time::Duration;
///
/// use flatverbs::{ConnectionOptions, Device, PollEvent, PollerOptions};
///
/// let device = Device::open()?;
/// let poller = device.poller(&PollerOptions::new())?;
/// let listener = poller.listen("127.0.0.1", 0)?;
/// let client = device.dial("127.0.0.1", listener.port(), &ConnectionOptions::new(), None)?;
/// client.send_bytes(b"hello").post()?;
///
/// let (mut members, mut heard) = (HashMap::new(), None);
/// while heard.is_none() {
///     for event in poller.wait(None)? {
///         match event {
///             PollEvent::Client(listener) => {
///                 let member = listener.accept(Duration::ZERO)?;
///                 members.insert(member.id(), member);
///             }
///             PollEvent::Member(member, _) => heard = Some(member.recv(Duration::ZERO)?.data),
///         }
///     }
/// }
/// assert_eq!(heard.unwrap(), b"hello");
/// # Ok::<(), flatverbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Poller(pub(crate) Arc<Polling>);

pub(crate) struct Polling {
    handle: Handle<sys::fv_poller>,
    device: Device,
    retry_for: Duration,
    descriptor: RawFd,
    sources: Mutex<Sources>,
    /// For tasks that wait on the poller.
    #[cfg(feature = "tokio")]
    pub reactor: Reactor,
    /// For tasks that wait on its members.
    #[cfg(feature = "tokio")]
    pub members_reactor: Reactor,
}

/// Another thread may release what the library has just reported, so its pointers are only ever
/// looked up here. A member's context is a number that is never used again, as an address might be.
#[derive(Default)]
struct Sources {
    members: HashMap<usize, (Handle<sys::fv_connection>, Weak<Shared>)>,
    listeners: HashMap<Handle<sys::fv_listener>, Weak<Listening>>,
    last_number: usize,
}

/// A member's place in its poller.
pub(crate) struct Membership {
    pub poller: Poller,
    pub number: usize,
}

impl Device {
    /// Makes a poller that has no members yet.
    pub fn poller(&self, options: &PollerOptions) -> Result<Poller> {
        let flags = if options.private_recvs {
            sys::FV_POLLER_PRIVATE_RECVS
        } else {
            0
        };
        // SAFETY: the device is alive, and the options state their size.
        let handle = Handle::create(|out| unsafe {
            sys::fv_poller_create(self.as_raw(), &options.connection.raw, flags, out)
        })?;
        let mut polling = Polling {
            handle,
            device: self.clone(),
            retry_for: options.connection.retry_for,
            descriptor: -1,
            sources: Mutex::default(),
            #[cfg(feature = "tokio")]
            reactor: Reactor::new(Watched::Poller(handle)),
            #[cfg(feature = "tokio")]
            members_reactor: Reactor::new(Watched::Members(handle)),
        };
        // SAFETY: the poller is alive.
        polling.descriptor = count(unsafe { sys::fv_poller_fd(handle.get()) })? as RawFd;
        Ok(Poller(Arc::new(polling)))
    }
}

impl Poller {
    /// As [`Device::listen`]. Its clients become members when they are accepted. One that cannot be
    /// served, for lack of descriptors, memory or queue pairs, is told why, and no call here fails.
    pub fn listen(&self, host: &str, port: u16) -> Result<Listener> {
        let host = c_string("host", host)?;
        // SAFETY: the poller is alive, and the host ends in a NUL.
        let handle = Handle::create(|out| unsafe {
            sys::fv_poller_listen(self.as_raw(), host.as_ptr(), port, out)
        })?;
        let listener = Listener::owning(&self.0.device, handle, Some(self.clone()));
        let listening = Arc::downgrade(&listener.0);
        lock(&self.0.sources).listeners.insert(handle, listening);
        Ok(listener)
    }

    /// As [`Device::connection`]: a member that has no peer yet. Its [`dial`](Connection::dial)
    /// does not wait for the server, and so suits the thread that serves the others.
    pub fn connection(&self) -> Result<Connection> {
        // SAFETY: the poller is alive, and `create` gives a place to write.
        self.adopt(Handle::create(|out| unsafe {
            sys::fv_poller_connection(self.as_raw(), out)
        })?)
    }

    /// As [`Device::dial`], for a member.
    pub fn dial(
        &self,
        host: &str,
        port: u16,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Connection> {
        let member = self.connection()?;
        member.dial(host, port)?;
        member.wait_connected(timeout)?;
        Ok(member)
    }

    /// Waits until something is ready, and gives up to 64 events: none when the time is up. Each
    /// source has one, and those that stay ready take turns. It fails once the poller is closed.
    ///
    /// Another thread may deal with an event first, so accept and receive with a timeout of zero.
    /// [`Ready::MESSAGE`] is held back while the member's backlog is full, so that answering never
    /// blocks, and a client that sends without reading stalls only itself. An answer through a
    /// [`Messenger`](crate::Messenger) can block, so give it a timeout.
    pub fn wait(&self, timeout: impl Into<Option<Duration>>) -> Result<Vec<PollEvent>> {
        let timeout = timeout.into().map(|whole| (Instant::now(), whole));
        let mut found = [sys::fv_ready::default(); BATCH];
        loop {
            let left = timeout.map(|(start, whole)| whole.saturating_sub(start.elapsed()));
            // SAFETY: the poller is alive, and the capacity is the array's length.
            let listed = count(patiently(left, |left| unsafe {
                sys::fv_poller_wait(self.as_raw(), found.as_mut_ptr(), BATCH, left)
            }))?;
            let sources = lock(&self.0.sources);
            let known = found[..listed].iter().filter_map(|raw| sources.event(raw));
            let events = Vec::from_iter(known);
            drop(sources);
            if listed == 0 || !events.is_empty() {
                return Ok(events);
            }
            // Other threads are in the middle of adding or dropping these. The library arms the
            // descriptor only when it finds nothing, so returning now would strand an event loop.
            thread::yield_now();
        }
    }

    /// Whether to report [`Ready::FINISHED`] for a member. One that asks for it does its own flow
    /// control: its messages are reported however full its backlog is.
    pub fn watch_finished(&self, member: &Connection, watch: bool) -> Result<()> {
        let membership = member.shared.membership.as_ref();
        let Some(membership) = membership.filter(|its| Arc::ptr_eq(&its.poller.0, &self.0)) else {
            let message = "cannot watch a connection that is not this poller's member";
            return Err(Error::new(libc::EINVAL, message.to_owned()));
        };
        let events = if watch { sys::FV_READY_FINISHED } else { 0 };
        let context = ptr::without_provenance_mut(membership.number);
        // SAFETY: the member is alive, and the library never follows the context.
        check(unsafe { sys::fv_poller_watch(member.as_raw(), events, context) })
    }

    /// As [`Connection::close`], for all its members at once, and closes its listeners. One's
    /// failure does not cut the others short.
    pub fn close(&self, timeout: impl Into<Option<Duration>>) -> Result<()> {
        let finished = self.shutdown(timeout.into());
        self.abort();
        finished
    }

    /// As [`Connection::abort`], for all its members at once, and closes its listeners.
    pub fn abort(&self) {
        // SAFETY: the poller is alive, and aborting frees no handle.
        unsafe { sys::fv_poller_abort(self.as_raw()) };
        self.0.device.reclaim_until(|| false);
    }

    /// The C library's handle, which stays this poller's. Do not add members or listeners through
    /// it, nor change their contexts: [`wait`](Self::wait) must know them all.
    pub fn as_raw(&self) -> *mut sys::fv_poller {
        self.0.handle.get()
    }

    pub(crate) fn shutdown(&self, timeout: Option<Duration>) -> Result<()> {
        // SAFETY: the poller is alive.
        check(patiently(timeout, |left| unsafe {
            sys::fv_poller_shutdown(self.as_raw(), left)
        }))
    }

    /// Takes over a new member of this poller's.
    pub(crate) fn adopt(&self, handle: Handle<sys::fv_connection>) -> Result<Connection> {
        let mut sources = lock(&self.0.sources);
        sources.last_number += 1;
        let (poller, number) = (self.clone(), sources.last_number);
        let membership = Some(Membership { poller, number });
        let shared = Shared::new(&self.0.device, Root::Connection(handle), membership);
        let entry = (handle, Arc::downgrade(&shared));
        sources.members.insert(number, entry);
        drop(sources);

        let member = Connection::sharing(handle, shared);
        self.watch_finished(&member, false)?;
        Ok(member)
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn any_member(&self) -> Option<Connection> {
        let sources = lock(&self.0.sources);
        sources.members.keys().find_map(|&key| sources.member(key))
    }

    pub(crate) fn retry_for(&self) -> Duration {
        self.0.retry_for
    }

    /// Must come before the release, after which another listener may have its address.
    pub(crate) fn forget_listener(&self, listener: Handle<sys::fv_listener>) {
        lock(&self.0.sources).listeners.remove(&listener);
    }
}

impl Membership {
    /// Must come before the member's release.
    pub fn end(&self) {
        lock(&self.poller.0.sources).members.remove(&self.number);
        #[cfg(feature = "tokio")]
        self.poller.0.members_reactor.forget(self.number);
    }
}

impl Sources {
    fn member(&self, number: usize) -> Option<Connection> {
        let (handle, shared) = self.members.get(&number)?;
        Some(Connection::sharing(*handle, shared.upgrade()?))
    }

    fn event(&self, raw: &sys::fv_ready) -> Option<PollEvent> {
        if let Some(listener) = Handle::new(raw.listener) {
            let listening = self.listeners.get(&listener)?.upgrade()?;
            return Some(PollEvent::Client(Listener(listening)));
        }
        let member = self.member(raw.context.addr())?;
        let ready = Ready::from_bits_truncate(raw.events);
        Some(PollEvent::Member(member, ready))
    }
}

/// Readable whenever [`wait`](Poller::wait) would find something, and now and then besides. It needs
/// no arming. If it is edge-triggered, wait with a timeout of zero until that gives no events.
impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is valid until the poller is released.
        unsafe { BorrowedFd::borrow_raw(self.0.descriptor) }
    }
}

impl AsRawFd for Poller {
    fn as_raw_fd(&self) -> RawFd {
        self.0.descriptor
    }
}

impl Drop for Polling {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        for reactor in [&self.reactor, &self.members_reactor] {
            reactor.stop();
        }
        // SAFETY: this is the handle's last use.
        unsafe { sys::fv_poller_release(self.handle.get()) }
    }
}

impl fmt::Debug for Poller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = lock(&self.0.sources).members.len();
        write!(f, "Poller({members} members)")
    }
}
