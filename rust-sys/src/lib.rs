//! Raw bindings to libflatverbs: every verb, rdma_cm, endpoints, connections and groups.
//!
//! The names are those of the C headers, which are the reference and come with this crate in
//! `include/`. Building needs a C compiler and nothing else: libibverbs is loaded at run time, and
//! the embedded device `soft0` works without it. The safe crate is `flatverbs`.
//!
//! ```
//! use flatverbs_sys::*;
//!
//! let mut device = std::ptr::null_mut();
//! // SAFETY: the name ends in a NUL, the options may be null, and the device is released once.
//! unsafe {
//!     let result = fv_device_open(c"soft0".as_ptr(), std::ptr::null(), &mut device);
//!     assert_eq!(result, 0, "{}", last_error());
//!     fv_device_release(device);
//! }
//! ```
//!
//! # Features
//!
//! - `serde`: `Serialize` and `Deserialize` for [`fv_endpoint`], [`fv_remote_region`], [`fv_gid`]
//!   and [`QueuePairEndpoint`].
//! - `system`: links the libflatverbs that pkg-config finds, instead of compiling it.

#[allow(missing_docs, non_camel_case_types, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
mod bindings;
mod debug;
mod endpoint;
#[cfg(feature = "serde")]
mod serialize;

pub use bindings::*;
pub use endpoint::QueuePairEndpoint;

/// A copy of [`fv_last_error`]: what this thread's latest failure was, why, and what to do.
pub fn last_error() -> String {
    // SAFETY: the text is never null, ends in a NUL, and stands until this thread's next failure.
    let text = unsafe { std::ffi::CStr::from_ptr(fv_last_error()) };
    text.to_string_lossy().into_owned()
}
