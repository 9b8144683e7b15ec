//! Messages, and how they are taken from a connection or a group.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use crate::call::{check, patiently};
use crate::{Error, Result, sys};

/// How a [`Message`] came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageKind {
    /// The peer sent it.
    Send,
    /// A write with an immediate has landed. The message has no data.
    Write,
}

/// What arrives from a peer. Its data is a `Vec<u8>`, or the used part of the caller's buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<D = Vec<u8>> {
    /// How it came about.
    pub kind: MessageKind,
    /// The bytes of a send.
    pub data: D,
    /// The length of a send's data or of a write; 0 for a write that went in pieces.
    pub length: usize,
    /// The immediate, if it has one.
    pub imm: Option<u32>,
    /// The sender's rank in a group; else 0.
    pub rank: u32,
}

impl<D> Message<D> {
    /// `data` gives the first so many bytes that were received.
    #[inline]
    fn new(raw: &sys::fv_message, data: impl FnOnce(usize) -> D) -> Self {
        let length = raw.length as usize;
        let (kind, received) = match raw.kind {
            sys::FV_MESSAGE_SEND => (MessageKind::Send, length),
            _ => (MessageKind::Write, 0),
        };
        let imm = (raw.has_imm != 0).then_some(raw.imm);
        Self {
            kind,
            data: data(received),
            length,
            imm,
            rank: raw.rank,
        }
    }
}

/// A connection or a group.
pub(crate) trait Inbox {
    /// # Safety
    ///
    /// `data` must have room for `capacity` bytes.
    unsafe fn receive(
        &self,
        message: &mut sys::fv_message,
        data: *mut c_void,
        capacity: usize,
        timeout: i64,
    ) -> c_int;

    /// Adds to a failure of `receive` which peer it is about.
    fn explain(&self, error: Error, message: &sys::fv_message) -> Error;

    /// A reply is often the only sign that dropped operations have finished.
    fn after_receiving(&self);

    #[inline]
    fn conclude(&self, result: c_int, message: &sys::fv_message) -> Result<()> {
        let received = check(result).map_err(|error| self.explain(error, message));
        self.after_receiving();
        received
    }

    #[inline]
    fn next_message_into<'b>(
        &self,
        buffer: &'b mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Message<&'b mut [u8]>> {
        let mut raw = sys::fv_message::default();
        // SAFETY: the capacity is the buffer's length.
        let result = patiently(timeout, |left| unsafe {
            self.receive(&mut raw, buffer.as_mut_ptr().cast(), buffer.len(), left)
        });
        self.conclude(result, &raw)?;
        Ok(Message::new(&raw, |length| &mut buffer[..length]))
    }

    /// Most messages fit on the stack. A longer one stays first in line while room is made.
    fn next_message(&self, timeout: Option<Duration>) -> Result<Message> {
        let mut raw = sys::fv_message::default();
        let mut short = [MaybeUninit::<u8>::uninit(); 4096];
        let mut long = Vec::new();
        let result = patiently(timeout, |left| {
            loop {
                let room = if long.capacity() == 0 {
                    &mut short
                } else {
                    long.spare_capacity_mut()
                };
                // SAFETY: the capacity is the room's length.
                let result =
                    unsafe { self.receive(&mut raw, room.as_mut_ptr().cast(), room.len(), left) };
                if result != -libc::EMSGSIZE || raw.length as usize <= room.len() {
                    return result;
                }
                long = Vec::with_capacity(raw.length as usize);
            }
        });
        self.conclude(result, &raw)?;
        // SAFETY: the library has written `length` bytes to whichever room it was given last.
        Ok(Message::new(&raw, |length| unsafe {
            if long.capacity() == 0 {
                return std::slice::from_raw_parts(short.as_ptr().cast(), length).to_vec();
            }
            long.set_len(length);
            long
        }))
    }
}
