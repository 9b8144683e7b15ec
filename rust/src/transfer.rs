//! One send or receive of a messenger, and the messages that receives give.

use std::ffi::c_int;
use std::ops::{Deref, DerefMut, Index, IndexMut};
use std::time::Duration;
use std::{fmt, mem, ptr, slice};

use crate::call::{Handle, patiently};
use crate::{Result, sys};

/// Dropping it blocks until the device is done with its buffers.
pub struct Transfer(Handle<sys::fv_transfer>);

impl Transfer {
    /// # Safety
    ///
    /// The messenger and the parts' bytes must outlive the transfer.
    pub unsafe fn send(
        messenger: Handle<sys::fv_messenger>,
        parts: &[impl AsRef<[u8]>],
    ) -> Result<Self> {
        let describe = |bytes: &[u8]| sys::fv_part {
            data: bytes.as_ptr().cast_mut().cast(),
            length: bytes.len(),
            region: ptr::null_mut(),
        };
        let parts: Vec<_> = parts.iter().map(|part| describe(part.as_ref())).collect();
        // SAFETY: the array is copied, a send only reads, and the caller vouches for the rest.
        Handle::create(|out| unsafe {
            sys::fv_messenger_start_send(messenger.get(), parts.as_ptr(), parts.len(), out)
        })
        .map(Self)
    }

    /// # Safety
    ///
    /// The messenger and the buffer must outlive the transfer, and nothing else may use the buffer.
    pub unsafe fn recv_into(
        messenger: Handle<sys::fv_messenger>,
        buffer: &mut [u8],
    ) -> Result<Self> {
        let (data, capacity) = (buffer.as_mut_ptr().cast(), buffer.len());
        // SAFETY: the caller vouches for it.
        Handle::create(|out| unsafe {
            sys::fv_messenger_start_recv_into(messenger.get(), data, capacity, out)
        })
        .map(Self)
    }

    /// # Safety
    ///
    /// The messenger must outlive the transfer.
    pub unsafe fn recv(messenger: Handle<sys::fv_messenger>, flags: u32) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        Handle::create(|out| unsafe { sys::fv_messenger_start_recv(messenger.get(), flags, out) })
            .map(Self)
    }

    pub fn wait(&self, timeout: Option<Duration>) -> c_int {
        // SAFETY: the transfer is alive.
        patiently(timeout, |left| unsafe {
            sys::fv_transfer_wait(self.0.get(), left)
        })
    }

    pub fn cancel(&self) {
        // SAFETY: the transfer is alive, and its message has not been lent.
        unsafe { sys::fv_transfer_cancel(self.0.get()) };
    }

    /// For a receive into a buffer, which has succeeded.
    pub fn into_length(self) -> usize {
        // SAFETY: the transfer is alive.
        unsafe { sys::fv_transfer_length(self.0.get()) }
    }

    /// For a receive with no buffer, which has succeeded.
    pub fn into_message(self) -> Multipart {
        let handle = self.0;
        mem::forget(self);
        // SAFETY: this is the transfer's last use.
        let message = unsafe { sys::fv_transfer_finish(handle.get()) };
        Multipart(Handle::new(message).expect("a receive that succeeds has a message"))
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        // SAFETY: this is the transfer's last use, and so its message has no other owner.
        unsafe { sys::fv_multipart_free(sys::fv_transfer_finish(self.0.get())) };
    }
}

/// A message that a [`Messenger`](crate::Messenger) has received. Indexing gives a part's bytes.
pub struct Multipart(Handle<sys::fv_multipart>);

impl Multipart {
    fn parts(&self) -> &[sys::fv_part] {
        // SAFETY: the message is ours, and its array is never null, even when it is empty.
        unsafe { slice::from_raw_parts((*self.0.get()).parts, (*self.0.get()).count) }
    }

    /// The number of parts.
    pub fn len(&self) -> usize {
        self.parts().len()
    }

    /// Whether it has no parts.
    pub fn is_empty(&self) -> bool {
        self.parts().is_empty()
    }

    /// Its parts, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> + DoubleEndedIterator {
        (0..self.len()).map(|index| &self[index])
    }
}

impl Index<usize> for Multipart {
    type Output = [u8];

    fn index(&self, index: usize) -> &[u8] {
        let part = &self.parts()[index];
        // SAFETY: a part lies in the message's own memory, which no peer can write any more.
        unsafe { slice::from_raw_parts(part.data.cast(), part.length) }
    }
}

impl IndexMut<usize> for Multipart {
    fn index_mut(&mut self, index: usize) -> &mut [u8] {
        let part = &self.parts()[index];
        // SAFETY: as for `index`, and the whole message is borrowed.
        unsafe { slice::from_raw_parts_mut(part.data.cast(), part.length) }
    }
}

impl Drop for Multipart {
    fn drop(&mut self) {
        // SAFETY: the message is ours, and nothing borrows it.
        unsafe { sys::fv_multipart_free(self.0.get()) };
    }
}

impl fmt::Debug for Multipart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lengths: Vec<_> = self.iter().map(<[u8]>::len).collect();
        write!(f, "Multipart({lengths:?} bytes)")
    }
}

/// The bytes of a message of one part, which a [`Messenger`](crate::Messenger) has received.
pub struct Payload(pub(crate) Multipart);

impl Deref for Payload {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0[0]
    }
}

impl DerefMut for Payload {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0[0]
    }
}

impl AsRef<[u8]> for Payload {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Payload {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.len())
    }
}
