//! The conventions of the C library: results, handles, text and timeouts.

use std::ffi::{CString, c_char, c_int};
use std::hash::{Hash, Hasher};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::{Error, Result, sys};

pub const CANCELLED: c_int = -libc::ECANCELED;
pub const INTERRUPTED: c_int = -libc::EINTR;
pub const TIMED_OUT: c_int = -libc::ETIMEDOUT;
pub const FOREVER: i64 = sys::FV_FOREVER as i64;

/// Turns a count or a negative errno into a `Result`.
#[inline]
pub fn count(result: c_int) -> Result<usize> {
    usize::try_from(result).map_err(|_| Error::last(result.into()))
}

#[inline]
pub fn check(result: c_int) -> Result<()> {
    count(result).map(drop)
}

/// Calls a function that fills a struct.
pub fn fill<T: Default>(call: impl FnOnce(*mut T) -> c_int) -> Result<T> {
    let mut value = T::default();
    check(call(&mut value)).map(|()| value)
}

/// Calls a function that writes at most `capacity` bytes and returns their count.
pub fn bytes<T>(capacity: u32, call: impl FnOnce(*mut T, usize) -> c_int) -> Result<Vec<u8>> {
    let mut bytes = vec![0_u8; capacity as usize];
    let length = count(call(bytes.as_mut_ptr().cast(), bytes.len()))?;
    bytes.truncate(length);
    Ok(bytes)
}

/// Borrows the descriptor that a function returned.
///
/// # Safety
///
/// The descriptor must stay open for `'a`.
pub unsafe fn descriptor<'a>(result: c_int) -> Result<BorrowedFd<'a>> {
    // SAFETY: it is not negative, and the caller vouches for the rest.
    check(result).map(|()| unsafe { BorrowedFd::borrow_raw(result) })
}

/// A level 2 object of the C library. It is a bare pointer: its holder releases it.
#[derive(Debug)]
pub struct Handle<T>(NonNull<T>);

// SAFETY: any thread may call any function on a level 2 object, and at the same time as others,
// except to release it. Only its last holder does that.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> Hash for Handle<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl<T> Handle<T> {
    pub fn new(object: *mut T) -> Option<Self> {
        NonNull::new(object).map(Self)
    }

    /// Calls a function that returns an object through a pointer.
    pub fn create(call: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = ptr::null_mut();
        check(call(&mut object))?;
        Ok(Self::new(object).expect("a call that succeeds gives an object"))
    }

    #[inline]
    pub fn get(self) -> *mut T {
        self.0.as_ptr()
    }
}

/// No lock in this crate is held while what it guards is half changed, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text).map_err(|error| {
        let at = error.nul_position();
        Error::new(libc::EINVAL, format!("the {what} has a NUL at byte {at}"))
    })
}

pub fn from_c_array(text: &[c_char]) -> String {
    let bytes = text.iter().map(|c| c.to_ne_bytes()[0]);
    String::from_utf8_lossy(&bytes.take_while(|&byte| byte != 0).collect::<Vec<_>>()).into_owned()
}

/// Anything over 292 years is forever.
#[inline]
pub fn nanoseconds(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(FOREVER)
}

/// Makes a call that takes a timeout, and after each signal makes it again with the time left.
#[inline]
pub fn patiently(timeout: Option<Duration>, mut call: impl FnMut(i64) -> c_int) -> c_int {
    let mut left = timeout.map_or(FOREVER, nanoseconds);
    let started = timeout
        .filter(|whole| !whole.is_zero())
        .map(|whole| (Instant::now(), whole));
    loop {
        let result = call(left);
        if result != INTERRUPTED {
            return result;
        }
        if let Some((start, whole)) = started {
            left = nanoseconds(whole.saturating_sub(start.elapsed()));
        }
    }
}

/// As [`patiently`], for a call that often need not wait: then it does not read the clock.
#[inline(always)]
pub fn eagerly(timeout: Option<Duration>, mut call: impl FnMut(i64) -> c_int) -> c_int {
    let result = call(if timeout.is_some() { 0 } else { FOREVER });
    if result == INTERRUPTED || (result == TIMED_OUT && timeout != Some(Duration::ZERO)) {
        return patiently(timeout, call);
    }
    result
}
