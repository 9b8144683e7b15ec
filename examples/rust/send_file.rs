//! Sends a file by RDMA write, in 1 MiB of memory. examples/README.md has the protocol.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use flatverbs::{ConnectionOptions, Device, Features, Operation, Region, RemoteRegion};

const SLOTS: usize = 4;
const SLOT_SIZE: usize = 256 * 1024;

fn send(host: &str, port: u16, path: &Path) -> Result<(), Box<dyn Error>> {
    let unreadable = |error: io::Error| format!("cannot read {path:?}: {error}");
    let mut file = File::open(path).map_err(unreadable)?;
    let device = Device::open()?;
    let connection = device.dial(
        host,
        port,
        &ConnectionOptions::new(),
        Duration::from_secs(5),
    )?;
    let started = Instant::now();
    let ring = RemoteRegion::from_bytes(&connection.recv(None)?.data)?;
    // Where there are no immediates, as on iWARP, a message carries the number.
    let has_imm = device.info()?.features.contains(Features::IMMEDIATES);
    let notice = |kind: u8, number: u32| [&[kind][..], &number.to_be_bytes()].concat();

    let mut unanswered = VecDeque::<Operation<Region>>::new();
    let mut checksum = crc32fast::Hasher::new();
    let mut total = 0;
    for slot in (0..SLOTS).cycle() {
        // A write owns its buffer, so the only way to fill it again is to wait for that write.
        let mut buffer = if unanswered.len() < SLOTS {
            device.alloc(SLOT_SIZE)?
        } else {
            connection.recv(None)?;
            unanswered.pop_front().expect("the ring is full").wait()?
        };
        let length = file.read(&mut buffer).map_err(unreadable)?;
        if length == 0 {
            break;
        }
        checksum.update(&buffer[..length]);
        total += length;
        let write = connection.write(buffer.slice(..length), &ring, slot * SLOT_SIZE);
        if has_imm {
            unanswered.push_back(write.imm(length as u32).post()?);
        } else {
            unanswered.push_back(write.post()?);
            connection.send_bytes(&notice(b'P', length as u32)).post()?;
        }
    }

    let checksum = checksum.finalize();
    if has_imm {
        connection.send_bytes(&[]).imm(checksum).wait()?;
    } else {
        connection.send_bytes(&notice(b'E', checksum)).wait()?;
    }
    for _ in 0..=unanswered.len() {
        connection.recv(None)?;
    }
    let (name, seconds) = (device.info()?.name, started.elapsed().as_secs_f64());
    let rate = total as f64 / seconds / 1e6;
    println!(
        "sent {total} bytes over {name} in {seconds:.3} s ({rate:.1} MB/s), crc32 {checksum:08x}"
    );
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let port = arguments
        .get(1)
        .and_then(|port| port.to_str()?.parse().ok());
    let ([host, _, path], Some(port)) = (&arguments[..], port) else {
        eprintln!("usage: send_file HOST PORT FILE");
        return ExitCode::from(2);
    };
    if let Err(error) = send(&host.to_string_lossy(), port, path.as_ref()) {
        eprintln!("send_file: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
