//! How messages are taken from a connection or a group.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::time::Duration;

use crate::call::{INTERRUPTED, TIMED_OUT, eagerly};
use crate::message::data_length;
use crate::{Error, Message, Result, sys};

/// A message up to this long is received on the stack, and then allocated at its own length.
const SHORT: usize = 4096;

/// A receive that has failed, before its text is made. A task misses each time it has to wait, and
/// has no use for the text.
#[derive(Clone, Copy)]
pub struct Miss {
    pub result: c_int,
    /// The rank of a group whose end it reports.
    pub ended: Option<u32>,
}

/// It goes to [`Inbox::conclude`] before this thread calls the library again.
pub type Taken<T> = Result<T, Miss>;

#[inline]
fn outcome(result: c_int, raw: &sys::fv_message) -> Taken<()> {
    if result == 0 {
        return Ok(());
    }
    let ended = (raw.kind == sys::FV_MESSAGE_ENDED).then_some(raw.rank);
    Err(Miss { result, ended })
}

fn needs_more(result: c_int, raw: &sys::fv_message, room: usize) -> bool {
    result == -libc::EMSGSIZE && data_length(raw) > room
}

/// A connection or a group.
pub trait Inbox {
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

    /// The error, with what is known of the peer that it is about.
    fn explain(&self, miss: Miss) -> Error;

    /// A reply is often the only sign that dropped operations have finished.
    fn after_receiving(&self);

    #[inline(always)]
    fn conclude<T>(&self, taken: Taken<T>) -> Result<T> {
        let received = taken.map_err(|miss| self.fail(miss))?;
        self.after_receiving();
        Ok(received)
    }

    #[cold]
    fn fail(&self, miss: Miss) -> Error {
        let error = self.explain(miss);
        self.after_receiving();
        error
    }

    /// As `conclude`, unless it only says "not yet".
    #[cfg(feature = "tokio")]
    fn conclude_in_time<T>(&self, taken: Taken<T>) -> Option<Result<T>> {
        if matches!(taken, Err(miss) if miss.result == TIMED_OUT) {
            self.after_receiving();
            return None;
        }
        Some(self.conclude(taken))
    }

    #[inline(always)]
    fn take_into(&self, buffer: &mut [u8], timeout: Option<Duration>) -> Taken<sys::fv_message> {
        let mut raw = sys::fv_message::default();
        // SAFETY: the capacity is the buffer's length.
        let result = eagerly(timeout, |left| unsafe {
            self.receive(&mut raw, buffer.as_mut_ptr().cast(), buffer.len(), left)
        });
        outcome(result, &raw).map(|()| raw)
    }

    #[inline(always)]
    fn take(&self, timeout: Option<Duration>) -> Taken<Message> {
        let (mut raw, mut data) = (sys::fv_message::default(), Vec::new());
        let result = eagerly(timeout, |left| self.receive_new(&mut raw, &mut data, left));
        outcome(result, &raw).map(|()| Message::new(&raw, data))
    }

    /// As `receive`, into a new vector.
    #[inline]
    fn receive_new(&self, raw: &mut sys::fv_message, data: &mut Vec<u8>, timeout: i64) -> c_int {
        let mut short = [MaybeUninit::<u8>::uninit(); SHORT];
        // SAFETY: the capacity is the array's length.
        let result = unsafe { self.receive(raw, short.as_mut_ptr().cast(), SHORT, timeout) };
        if result == 0 {
            // SAFETY: the library has written so many bytes.
            *data =
                unsafe { slice::from_raw_parts(short.as_ptr().cast(), data_length(raw)) }.to_vec();
        } else if needs_more(result, raw, SHORT) {
            return self.receive_long(raw, data);
        }
        result
    }

    /// Makes room for the message that `raw` describes. If another thread takes that meanwhile, the
    /// caller starts again with the time that is left, as after a signal.
    #[inline(never)]
    fn receive_long(&self, raw: &mut sys::fv_message, data: &mut Vec<u8>) -> c_int {
        let room = data_length(raw);
        *data = Vec::with_capacity(room);
        // SAFETY: the vector has that capacity.
        let result = unsafe { self.receive(raw, data.as_mut_ptr().cast(), room, 0) };
        if result == 0 {
            // SAFETY: the library has written so many bytes.
            unsafe { data.set_len(data_length(raw)) };
        } else if result == TIMED_OUT || needs_more(result, raw, room) {
            return INTERRUPTED;
        }
        result
    }
}
