//! What the tests share. The code in the README, in the guide and in the misuses is this
//! crate's doc tests.

use std::time::{Duration, Instant};

use flatverbs::Device;

mod pair;
pub mod rig;

pub use pair::Pair;

/// Long enough for a busy emulated machine. Nothing that works waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The device that `FLATVERBS_DEVICE` names, or `soft0`.
pub fn device() -> Device {
    let name = std::env::var("FLATVERBS_DEVICE").unwrap_or_else(|_| "soft0".into());
    Device::open_named(&name).unwrap()
}

/// Repeats `attempt` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
mod guide {}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}

#[cfg(doctest)]
#[doc = include_str!("../misuses.md")]
mod misuses {}
