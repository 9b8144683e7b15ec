//! Every wait as a future. Each repeats the blocking call with a timeout of zero.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use crate::call::{CANCELLED, check};
use crate::inbox::{Inbox, Taken};
use crate::reactor::Event;
use crate::request::Returned;
use crate::work::Work;
use crate::{
    Connection, ConnectionOptions, Device, Error, ErrorKind, Failure, Group, Listener, Message,
    Messages, Operation, Outcome, PollEvent, Poller, Request, Result, sys,
};

const NOW: Duration = Duration::ZERO;

type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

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

async fn on_blocking_pool(
    what: &str,
    call: impl FnOnce() -> Result<()> + Send + 'static,
) -> Result<()> {
    let ended = tokio::task::spawn_blocking(call).await;
    ended.map_err(|error| Error::new(libc::ECANCELED, format!("cannot {what}: {error}")))?
}

impl<'c, W: Work> Request<'c, W> {
    /// As [`post`](Self::post), but a full backlog suspends the task, with no time limit.
    /// If it is cancelled, nothing was posted.
    pub async fn post_async(self) -> Result<Operation<'c, W::Output>, Failure<Returned<W>>> {
        let waits = self.flags & sys::FV_POST_NO_WAIT == 0;
        let (shared, event) = (
            Arc::clone(&self.connection.shared),
            self.connection.change(),
        );
        // The attempt that posts also concludes, since a waker may panic before `until` returns.
        let mut request = Some(self);
        let attempt = || {
            let posted = match request.as_mut()?.submit(sys::FV_POST_NO_WAIT) {
                posted if waits => unless(ErrorKind::WouldBlock, posted)?,
                posted => posted,
            };
            Some(request.take()?.conclude(posted))
        };
        let concluded = shared.reactor.until(event, attempt).await;
        concluded.unwrap_or_else(|error| request.expect("nothing was posted").conclude(Err(error)))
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
        if self.is_withdrawn() {
            return Ok(());
        }
        self.connection().finish(self.ticket()).await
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
        self.connection(options)?.dialled(host, port).await
    }

    /// As [`close`](Self::close), on tokio's blocking pool. It goes on if it is cancelled.
    pub async fn close_async(&self) -> Result<()> {
        let device = self.clone();
        on_blocking_pool("close the device", move || device.close()).await
    }
}

impl Listener {
    /// As [`accept`](Self::accept). Cancelling it loses no client.
    pub async fn accept_async(&self) -> Result<Connection> {
        let attempt = || in_time(self.accept(NOW));
        self.0.reactor.until(Event::default(), attempt).await?
    }
}

impl Poller {
    /// As [`dial`](Self::dial). A name is resolved on tokio's blocking pool.
    pub async fn dial_async(&self, host: &str, port: u16) -> Result<Connection> {
        self.connection()?.dialled(host, port).await
    }

    /// As [`wait`](Self::wait), and gives at least one event. Cancelling it loses none.
    pub async fn wait_async(&self) -> Result<Vec<PollEvent>> {
        let attempt =
            || Some(self.wait(NOW)).filter(|found| !found.as_ref().is_ok_and(Vec::is_empty));
        self.0.reactor.until(Event::default(), attempt).await?
    }

    /// As [`Connection::close_async`], for all its members at once, and closes its listeners.
    pub async fn close_async(&self) -> Result<()> {
        let attempt = || in_time(self.shutdown(Some(NOW)));
        let finished = loop {
            if let Some(finished) = attempt() {
                break finished;
            }
            // Only the members' descriptor tells of every change, and only a member leads to it.
            if let Some(member) = self.any_member() {
                let any_change = Event {
                    subject: None,
                    ..member.change()
                };
                break member.shared.reactor.until(any_change, attempt).await?;
            }
            // Another thread is dropping the last one.
            tokio::task::yield_now().await;
        };
        self.abort();
        finished
    }
}

impl Connection {
    /// As [`wait_connected`](Self::wait_connected).
    pub async fn wait_connected_async(&self) -> Result<()> {
        self.repeat(|| self.wait_connected(NOW)).await
    }

    /// As [`recv`](Self::recv). Cancelling it loses no message.
    pub async fn recv_async(&self) -> Result<Message> {
        self.receiving(|| self.take(Some(NOW))).await
    }

    /// As [`recv_into`](Self::recv_into). Cancelling it loses no message.
    pub async fn recv_into_async<'b>(&self, buffer: &'b mut [u8]) -> Result<Message<&'b mut [u8]>> {
        let raw = self.receiving(|| self.take_into(buffer, Some(NOW))).await?;
        Ok(Message::in_buffer(&raw, buffer))
    }

    /// As [`recv_many`](Self::recv_many). Cancelling it loses no message, but may empty `messages`
    /// of those that an earlier call gave.
    pub async fn recv_many_async(&self, messages: &mut Messages) -> Result<usize> {
        self.receiving(|| self.take_many(messages, Some(NOW))).await
    }

    /// As [`drain`](Self::drain). It does not wait for what is posted after it starts.
    pub async fn drain_async(&self) -> Result<()> {
        let last = self.query()?.last_ticket;
        self.finish(last).await?;
        self.free_finished();
        match self.wait_for(last, Some(NOW)) {
            // That says nothing of the work before it.
            CANCELLED => in_time(self.drain(NOW)).unwrap_or(Ok(())),
            result => self.check(result),
        }
    }

    /// As [`close`](Self::close), with no time limit. If it is cancelled, the work goes on and new
    /// work is still refused: close again, or abort.
    pub async fn close_async(&self) -> Result<()> {
        let finished = self.repeat(|| self.shutdown(Some(NOW))).await;
        self.abort();
        finished
    }

    pub(crate) fn change(&self) -> Event {
        let number = self.shared.membership.as_ref().map(|its| its.number);
        Event {
            subject: number.or(self.rank.map(|rank| rank as usize)),
            connection: Some(self.handle),
            ticket: None,
        }
    }

    async fn dialled(self, host: &str, port: u16) -> Result<Self> {
        if host.parse::<IpAddr>().is_ok() {
            self.dial(host, port)?;
        } else {
            let (dialling, name) = (self.clone(), host.to_owned());
            on_blocking_pool("resolve the host", move || dialling.dial(&name, port)).await?;
        }
        self.wait_connected_async().await?;
        Ok(self)
    }

    async fn repeat<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let attempt = || in_time(call());
        self.shared.reactor.until(self.change(), attempt).await?
    }

    async fn receiving<T>(&self, mut take: impl FnMut() -> Taken<T>) -> Result<T> {
        let attempt = || self.conclude_in_time(take());
        self.shared.reactor.until(self.change(), attempt).await?
    }

    async fn finish(&self, ticket: u64) -> Result<()> {
        let event = Event {
            ticket: Some(ticket),
            ..self.change()
        };
        let attempt = || self.has_finished(ticket).then_some(());
        self.shared.reactor.until(event, attempt).await
    }
}

impl Group {
    /// As [`connect_all`](Self::connect_all).
    pub async fn connect_all_async(&self) -> Result<()> {
        self.repeat(|| self.connect_all(NOW)).await
    }

    /// As [`recv`](Self::recv). Cancelling it loses no message.
    pub async fn recv_async(&self) -> Result<Message> {
        self.receiving(|| self.take(Some(NOW))).await
    }

    /// As [`recv_into`](Self::recv_into). Cancelling it loses no message.
    pub async fn recv_into_async<'b>(&self, buffer: &'b mut [u8]) -> Result<Message<&'b mut [u8]>> {
        let raw = self.receiving(|| self.take_into(buffer, Some(NOW))).await?;
        Ok(Message::in_buffer(&raw, buffer))
    }

    /// As [`Connection::close_async`], for all its connections at once.
    pub async fn close_async(&self) -> Result<()> {
        let finished = self.repeat(|| check(self.shared.shutdown(Some(NOW)))).await;
        self.abort();
        finished
    }

    async fn repeat<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let attempt = || in_time(call());
        self.shared.reactor.until(Event::default(), attempt).await?
    }

    async fn receiving<T>(&self, mut take: impl FnMut() -> Taken<T>) -> Result<T> {
        let attempt = || self.conclude_in_time(take());
        self.shared.reactor.until(Event::default(), attempt).await?
    }
}
