//! What the safe crate adds to a write and its wait, over the same two calls of the C library.
//!
//! It runs on the default device. Where requests complete at once, only the bindings' time is left.

use std::hint::black_box;
use std::time::Instant;

use flatverbs::{Access, ConnectionOptions, Device, Error, sys};

const ROUNDS: usize = 101;
const WRITES: usize = 20_000;
const SIZE: usize = 256;

fn nanoseconds_each(started: Instant) -> f64 {
    started.elapsed().as_nanos() as f64 / WRITES as f64
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() -> Result<(), Error> {
    let device = Device::open()?;
    let connection = device.connection(&ConnectionOptions::new())?;
    connection.connect(&connection.endpoint()?)?;
    let target = device.alloc_exposed(WRITES + SIZE, Access::REMOTE_WRITE)?;
    let remote = target.remote()?;
    let mut region = device.alloc(WRITES + SIZE)?;

    let (mut raw, mut safe) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (handle, source, peer) = (connection.as_raw(), region.as_raw(), remote.into());
        let started = Instant::now();
        for at in (0..WRITES as u64).map(black_box) {
            // SAFETY: the handles are alive, and the write has finished before the region is used.
            let result = unsafe {
                let ticket =
                    sys::fv_connection_write(handle, source, at, SIZE as u64, &peer, at, 0, 0);
                assert!(ticket > 0);
                sys::fv_connection_wait(handle, ticket as u64, -1)
            };
            assert_eq!(result, 0);
        }
        raw.push(nanoseconds_each(started));

        let started = Instant::now();
        for at in (0..WRITES).map(black_box) {
            region = connection
                .write(region.slice(at..at + SIZE), &remote, at)
                .wait()?;
        }
        safe.push(nanoseconds_each(started));
    }

    let cost = median(
        safe.iter()
            .zip(&raw)
            .map(|(safe, raw)| safe / raw)
            .collect(),
    );
    let (raw, safe) = (median(raw), median(safe));
    println!(r#"{{"c_ns": {raw:.1}, "rust_ns": {safe:.1}, "rust_cost": {cost:.3}}}"#);
    Ok(())
}
