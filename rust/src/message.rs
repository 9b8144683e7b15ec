//! What receiving gives: one message, or several.

use std::{fmt, slice};

use crate::sys;

/// How a [`Message`] came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageKind {
    /// The peer sent it.
    Send,
    /// A write with an immediate has landed. The message has no data.
    Write,
}

/// What arrives from a peer. Its data is a `Vec<u8>`, or a slice of the caller's buffer.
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

/// How many bytes the library copies for this message.
#[inline]
pub(crate) fn data_length(raw: &sys::fv_message) -> usize {
    match raw.kind {
        sys::FV_MESSAGE_SEND => raw.length as usize,
        _ => 0,
    }
}

impl<D> Message<D> {
    #[inline]
    pub(crate) fn new(raw: &sys::fv_message, data: D) -> Self {
        Self {
            kind: match raw.kind {
                sys::FV_MESSAGE_SEND => MessageKind::Send,
                _ => MessageKind::Write,
            },
            data,
            length: raw.length as usize,
            imm: (raw.has_imm != 0).then_some(raw.imm),
            rank: raw.rank,
        }
    }
}

impl<'b> Message<&'b mut [u8]> {
    /// The message that has been received into `buffer`.
    #[inline]
    pub(crate) fn in_buffer(raw: &sys::fv_message, buffer: &'b mut [u8]) -> Self {
        Self::new(raw, &mut buffer[..data_length(raw)])
    }
}

/// A reusable buffer for [`Connection::recv_many`](crate::Connection::recv_many), which has an
/// example. It holds the messages of the latest call, and iterating gives them in order.
#[derive(Clone)]
pub struct Messages {
    pub(crate) headers: Box<[sys::fv_message]>,
    /// The data of each, end to end.
    pub(crate) data: Box<[u8]>,
    pub(crate) count: usize,
}

impl Messages {
    /// Allocates room for up to `count` messages, which have up to `bytes` of data in all.
    ///
    /// Any message fits if `bytes` is at least the connection's
    /// [`max_message`](crate::ConnectionOptions::max_message).
    pub fn with_capacity(count: usize, bytes: usize) -> Self {
        Self {
            headers: vec![sys::fv_message::default(); count].into(),
            data: vec![0; bytes].into(),
            count: 0,
        }
    }

    /// How many messages it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether it holds none, as when it is new or a receive has failed.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Its messages, oldest first.
    #[inline]
    pub fn iter(&self) -> MessagesIter<'_> {
        MessagesIter {
            headers: self.headers[..self.count].iter(),
            data: &self.data,
        }
    }
}

impl<'a> IntoIterator for &'a Messages {
    type Item = Message<&'a [u8]>;
    type IntoIter = MessagesIter<'a>;

    #[inline]
    fn into_iter(self) -> MessagesIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Messages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

/// The iterator of [`Messages::iter`].
#[derive(Clone)]
pub struct MessagesIter<'a> {
    headers: slice::Iter<'a, sys::fv_message>,
    data: &'a [u8],
}

impl<'a> Iterator for MessagesIter<'a> {
    type Item = Message<&'a [u8]>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let raw = self.headers.next()?;
        let (data, rest) = self.data.split_at(data_length(raw));
        self.data = rest;
        Some(Message::new(raw, data))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.headers.size_hint()
    }
}

impl ExactSizeIterator for MessagesIter<'_> {}

impl fmt::Debug for MessagesIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "MessagesIter({} left)", self.len())
    }
}
