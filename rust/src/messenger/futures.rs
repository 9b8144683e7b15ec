//! A messenger's calls as futures. A dropped future cannot wait for the device, so these own their
//! buffers, and the messenger keeps those of a cancelled one until it has ended.

use std::ffi::c_int;
use std::mem;
use std::sync::Mutex;
use std::time::Duration;

use super::Messenger;
use crate::call::{TIMED_OUT, lock};
use crate::transfer::Transfer;
use crate::{Failure, Multipart, Payload, Result, sys};

const NOW: Option<Duration> = Some(Duration::ZERO);

/// Cancelled transfers that have pieces under way. Each is dropped before its buffers.
#[derive(Default)]
pub struct Cancelled(Mutex<Vec<(Transfer, Box<dyn Send>)>>);

impl Cancelled {
    /// Drops those that have ended. Returns whether that was all of them.
    pub fn sweep(&self) -> bool {
        // Dropping a buffer runs its owner's code, which may come back here.
        let mut left = mem::take(&mut *lock(&self.0));
        left.retain(|(transfer, _)| transfer.wait(NOW) == TIMED_OUT);
        let is_empty = left.is_empty();
        lock(&self.0).append(&mut left);
        is_empty
    }
}

/// A transfer and its buffers, which stay where they are since they are on the heap.
struct Running<B: Send + 'static> {
    /// Not a borrow, which forgetting the future would end while the transfer goes on.
    messenger: Messenger,
    transfer: Option<Transfer>,
    buffers: Vec<B>,
}

impl<B: Send + 'static> Running<B> {
    fn new(messenger: &Messenger, buffers: Vec<B>) -> Self {
        messenger.0.cancelled.sweep();
        Self {
            messenger: messenger.clone(),
            transfer: None,
            buffers,
        }
    }

    /// Gives the transfer back once it has succeeded.
    async fn see_through(&mut self, started: Result<Transfer>) -> Result<Transfer> {
        let transfer = &*self.transfer.insert(started?);
        let ended = self.messenger.repeat(|| transfer.wait(NOW)).await;
        let transfer = self.transfer.take().expect("it was just put there");
        match ended {
            Ok(ended) => ended.map(|()| transfer),
            // The runtime cannot wait, and the buffers are due back.
            Err(error) => {
                transfer.cancel();
                if transfer.wait(NOW) == TIMED_OUT {
                    self.messenger.abort();
                }
                Err(error)
            }
        }
    }
}

impl<B: Send + 'static> Drop for Running<B> {
    fn drop(&mut self) {
        if let Some(transfer) = self.transfer.take() {
            let cancelled = &self.messenger.0.cancelled;
            transfer.cancel();
            lock(&cancelled.0).push((transfer, Box::new(mem::take(&mut self.buffers))));
            cancelled.sweep();
        }
    }
}

impl Messenger {
    /// As [`send`](Self::send), and hands `data` back. If it is cancelled, the message is sent
    /// whole or not at all.
    pub async fn send_async<B>(&self, data: B) -> Result<B, Failure<B>>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        let only = |mut parts: Vec<B>| parts.remove(0);
        let sent = self.send_multipart_async(vec![data]).await;
        sent.map(only).map_err(|Failure { error, buffer }| Failure {
            error,
            buffer: only(buffer),
        })
    }

    /// As [`send_async`](Self::send_async), for a message of many parts.
    pub async fn send_multipart_async<B>(&self, parts: Vec<B>) -> Result<Vec<B>, Failure<Vec<B>>>
    where
        B: AsRef<[u8]> + Send + 'static,
    {
        let mut running = Running::new(self, parts);
        // SAFETY: `running` leaves the parts alone, and keeps them and the messenger alive.
        let started = unsafe { Transfer::send(self.0.handle, &running.buffers) };
        let sent = running.see_through(started).await.map(drop);
        let buffer = mem::take(&mut running.buffers);
        match sent {
            Ok(()) => Ok(buffer),
            Err(error) => Err(Failure { error, buffer }),
        }
    }

    /// As [`recv`](Self::recv). Cancelling it loses no message.
    pub async fn recv_async(&self) -> Result<Payload> {
        self.receive_async(0).await.map(Payload)
    }

    /// As [`recv_multipart`](Self::recv_multipart). Cancelling it loses no message.
    pub async fn recv_multipart_async(&self) -> Result<Multipart> {
        self.receive_async(sys::FV_RECV_MULTIPART).await
    }

    /// As [`recv_into`](Self::recv_into), and hands `buffer` back with the length. Cancelling it
    /// loses the buffer, and no message.
    pub async fn recv_into_async<B>(&self, buffer: B) -> Result<(B, usize), Failure<B>>
    where
        B: AsMut<[u8]> + Send + 'static,
    {
        let mut running = Running::new(self, vec![buffer]);
        // SAFETY: `running` leaves the buffer alone, and keeps it and the messenger alive.
        let started = unsafe { Transfer::recv_into(self.0.handle, running.buffers[0].as_mut()) };
        let received = running.see_through(started).await;
        let length = received.map(Transfer::into_length);
        let buffer = running.buffers.remove(0);
        match length {
            Ok(length) => Ok((buffer, length)),
            Err(error) => Err(Failure { error, buffer }),
        }
    }

    /// As [`close`](Self::close), with no time limit. If it is cancelled, the sends go on and new
    /// calls are still refused: close again, or abort.
    pub async fn close_async(&self) -> Result<()> {
        let finished = self.repeat(|| self.shutdown(NOW)).await?;
        self.abort();
        finished
    }

    async fn receive_async(&self, flags: u32) -> Result<Multipart> {
        let mut running = Running::<()>::new(self, Vec::new());
        // SAFETY: `running` keeps the messenger alive.
        let started = unsafe { Transfer::recv(self.0.handle, flags) };
        Ok(running.see_through(started).await?.into_message())
    }

    /// The outer failure is the runtime's, and the inner one the call's.
    async fn repeat(&self, call: impl Fn() -> c_int) -> Result<Result<()>> {
        let connection = self.connection();
        let attempt = || Some(call()).filter(|&result| result != TIMED_OUT);
        let attempt = || attempt().map(|result| self.check(result));
        let reactor = &connection.shared.reactor;
        reactor.until(connection.change(), attempt).await
    }
}
