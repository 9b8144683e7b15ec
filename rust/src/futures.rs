//! Every wait as a future. Each repeats the blocking call with a timeout of zero.

use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::time::Duration;

use crate::call::{check, count};
use crate::home::Home;
use crate::reactor::{Reactor, Waitable};
use crate::request::Returned;
use crate::work::Work;
use crate::{
    Connection, ConnectionOptions, Device, Error, ErrorKind, Failure, Group, Listener, Message,
    Operation, Outcome, Request, Result, sys,
};

const NOW: Duration = Duration::ZERO;

/// How long closing may hold up its thread, while it waits for the peer to hang up too.
const LINGER: Duration = Duration::from_millis(5);

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

impl Waitable for Home {
    fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    fn descriptor(&self) -> Result<RawFd> {
        count(self.fd()).map(|fd| fd as RawFd)
    }

    fn rearm(&self) -> Result<()> {
        check(self.arm())
    }
}

impl Waitable for Listener {
    fn reactor(&self) -> &Reactor {
        &self.reactor
    }

    fn descriptor(&self) -> Result<RawFd> {
        self.fd().map(|fd| fd.as_raw_fd())
    }

    /// A listener's descriptor needs no arming.
    fn rearm(&self) -> Result<()> {
        Ok(())
    }
}

/// The result, unless it only says "not yet".
fn unless<T>(not_yet: ErrorKind, result: Result<T>) -> Option<Result<T>> {
    match result {
        Err(error) if error.kind() == not_yet => None,
        result => Some(result),
    }
}

fn in_time<T>(result: Result<T>) -> Option<Result<T>> {
    unless(ErrorKind::TimedOut, result)
}

impl<'c, W: Work> Request<'c, W> {
    /// As [`post`](Self::post), but a full backlog suspends the task, with no time limit.
    /// If it is cancelled, nothing was posted.
    pub async fn post_async(mut self) -> Result<Operation<'c, W::Output>, Failure<Returned<W>>> {
        if self.flags & sys::FV_POST_NO_WAIT != 0 {
            return self.post();
        }
        let home = std::sync::Arc::clone(&self.connection.home);
        let attempt = || unless(ErrorKind::WouldBlock, self.submit(sys::FV_POST_NO_WAIT));
        let posted = home.until(attempt).await.and_then(|posted| posted);
        self.conclude(posted)
    }
}

/// Posts the request when it is first polled, and waits for it. Cancelling it after that is the
/// same as dropping the [`Operation`].
impl<'c, W: Work + 'c> IntoFuture for Request<'c, W> {
    type Output = Result<W::Output, Failure<Returned<W>>>;
    type IntoFuture = Boxed<'c, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.post_async().await?.wait_async().await })
    }
}

impl<T: Outcome> Operation<'_, T> {
    /// Waits until it has finished, so that [`wait`](Self::wait) returns at once. Cancelling this
    /// keeps the operation, so it is the way to get a buffer back after a timeout.
    pub async fn finished(&mut self) -> Result<()> {
        let (connection, ticket) = (self.connection(), self.ticket());
        connection
            .home
            .until(|| connection.has_finished(ticket).then_some(()))
            .await
    }

    async fn wait_async(mut self) -> Result<T, Failure<T::Returned>> {
        match self.finished().await {
            Ok(()) => self.wait(),
            Err(error) => Err(self.give_up(error)),
        }
    }
}

/// Cancelling it is the same as dropping the operation: the work goes on.
impl<'c, T: Outcome> IntoFuture for Operation<'c, T> {
    type Output = Result<T, Failure<T::Returned>>;
    type IntoFuture = Boxed<'c, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.wait_async())
    }
}

impl Device {
    /// As [`dial`](Self::dial). A name is resolved on tokio's blocking pool.
    pub async fn dial_async(
        &self,
        host: &str,
        port: u16,
        options: &ConnectionOptions,
    ) -> Result<Connection> {
        let connection = self.connection(options)?;
        if host.parse::<IpAddr>().is_ok() {
            connection.dial(host, port)?;
        } else {
            let (dialling, name) = (connection.clone(), host.to_owned());
            let resolved = tokio::task::spawn_blocking(move || dialling.dial(&name, port)).await;
            resolved.map_err(|error| {
                Error::new(libc::ECANCELED, format!("cannot resolve {host:?}: {error}"))
            })??;
        }
        connection.wait_connected_async().await?;
        Ok(connection)
    }
}

impl Listener {
    /// As [`accept`](Self::accept). Cancelling it loses no client.
    pub async fn accept_async(&self) -> Result<Connection> {
        self.until(|| in_time(self.accept(NOW))).await?
    }
}

impl Connection {
    /// As [`wait_connected`](Self::wait_connected).
    pub async fn wait_connected_async(&self) -> Result<()> {
        self.home
            .until(|| in_time(self.wait_connected(NOW)))
            .await?
    }

    /// As [`recv`](Self::recv). Cancelling it loses no message.
    pub async fn recv_async(&self) -> Result<Message> {
        self.home.until(|| in_time(self.recv(NOW))).await?
    }

    /// As [`drain`](Self::drain). It does not wait for what is posted after it starts.
    pub async fn drain_async(&self) -> Result<()> {
        let last = self.info()?.last_ticket;
        let drained = self
            .home
            .until(|| in_time(check(self.wait_for(last, Some(NOW)))))
            .await?;
        self.free_finished();
        drained
    }

    /// Drains, then closes, even if work was lost. Cancelling it leaves the connection open.
    pub async fn close_async(&self) -> Result<()> {
        self.finish().await.and(self.close(LINGER))
    }

    /// Drains, but does not report again what had failed before.
    async fn finish(&self) -> Result<()> {
        if self.finished() < self.info()?.last_ticket {
            self.drain_async().await?;
        }
        Ok(())
    }
}

impl Group {
    /// As [`connect_all`](Self::connect_all).
    pub async fn connect_all_async(&self) -> Result<()> {
        self.home.until(|| in_time(self.connect_all(NOW))).await?
    }

    /// As [`recv`](Self::recv). Cancelling it loses no message.
    pub async fn recv_async(&self) -> Result<Message> {
        self.home.until(|| in_time(self.recv(NOW))).await?
    }

    /// As [`Connection::close_async`], for all its connections. One's failure does not cut the
    /// others short.
    pub async fn close_async(&self) -> Result<()> {
        let mut finished = Ok(());
        for member in self.members() {
            finished = finished.and(member.finish().await);
        }
        finished.and(self.close(LINGER))
    }
}
