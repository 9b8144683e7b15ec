//! What the workers in Rust share. bench/worker.py describes what a worker reads and prints.

use std::error::Error;
use std::time::Instant;
use std::{env, io};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

pub const SIZE: usize = 256;
const SLOTS: usize = 4096;
pub const LENGTH: usize = SIZE * SLOTS;

/// Offsets that visit every slot of a region, each far from the one before.
pub fn scattered(count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(|turn| turn * 1237 % SLOTS * SIZE)
}

/// The device's name, its port and the index of its GID.
pub fn port() -> Outcome<(String, u8, u32)> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [name, number, gid_index] => Ok((name.clone(), number.parse()?, gid_index.parse()?)),
        _ => Err("the arguments are DEVICE PORT GID_INDEX".into()),
    }
}

/// Times `run`, which takes the name of a case and a count.
pub fn serve(mut run: impl FnMut(&str, usize) -> Outcome) -> Outcome {
    for line in io::stdin().lines() {
        let line = line?;
        let [name, count, "1"] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err("a case needs a count, and a width of 1".into());
        };
        let count = count.parse()?;
        let started = Instant::now();
        run(name, count)?;
        println!("{}", started.elapsed().as_nanos() as f64 / count as f64);
    }
    Ok(())
}
