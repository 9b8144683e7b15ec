//! Receives one file by RDMA write, in 1 MiB of memory. examples/README.md has the protocol.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::Instant;

use flatverbs::{Access, ConnectionOptions, Device, MessageKind};

const SLOTS: usize = 4;
const SLOT_SIZE: usize = 256 * 1024;

/// A file that is removed unless it has been renamed.
struct Partial(PathBuf);

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn receive(host: &str, port: u16, output: &Path) -> Result<(), Box<dyn Error>> {
    let unwritable = |error: io::Error| format!("cannot write {output:?}: {error}");
    // Renaming would replace a link or a device, such as /dev/null, instead of writing to it.
    if fs::symlink_metadata(output).is_ok_and(|old| !old.is_file()) {
        return Err(format!("cannot replace {output:?}: it is not a regular file").into());
    }
    let mut name = output.as_os_str().to_owned();
    name.push(format!(".{}.part", process::id()));
    let mut file = File::create_new(&name).map_err(unwritable)?;
    let partial = Partial(name.into());

    let device = Device::open()?;
    let ring = device.alloc_exposed(SLOTS * SLOT_SIZE, Access::REMOTE_WRITE)?;
    let listener = device.listen(host, port, &ConnectionOptions::new())?;
    println!("listening on port {}", listener.port());
    let connection = listener.accept(None)?;
    drop(listener);
    let (started, peer) = (Instant::now(), connection.info()?.peer);
    connection.send_bytes(&ring.remote()?.to_bytes()).post()?;

    let mut piece = vec![0; SLOT_SIZE];
    let mut checksum = crc32fast::Hasher::new();
    let (mut slot, mut total) = (0, 0);
    let claimed = loop {
        let message = connection.recv(None)?;
        if message.kind == MessageKind::Send {
            break message.imm;
        }
        let length = message.imm.unwrap_or(0) as usize;
        if !(1..=SLOT_SIZE).contains(&length) {
            return Err(format!(
                "{peer} announced a piece of {length} bytes; a slot holds 1 to {SLOT_SIZE}"
            )
            .into());
        }
        // The peer could write the ring at any moment, so it lends no reference: take a copy.
        let piece = &mut piece[..length];
        ring.copy_out(slot * SLOT_SIZE, piece);
        file.write_all(piece).map_err(unwritable)?;
        checksum.update(piece);
        connection.send_bytes(&[]).post()?;
        (slot, total) = ((slot + 1) % SLOTS, total + length);
    };

    let checksum = checksum.finalize();
    if claimed != Some(checksum) {
        return Err(format!(
            "checksum mismatch: what arrived from {peer} has crc32 {checksum:08x}"
        )
        .into());
    }
    fs::rename(&partial.0, output).map_err(unwritable)?;
    // The file is safe now, whatever becomes of this answer.
    let _ = connection.send_bytes(&[]).wait();
    let (name, seconds) = (device.info()?.name, started.elapsed().as_secs_f64());
    let rate = total as f64 / seconds / 1e6;
    println!(
        "received {total} bytes over {name} in {seconds:.3} s ({rate:.1} MB/s), crc32 {checksum:08x}"
    );
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let port = arguments
        .get(1)
        .and_then(|port| port.to_str()?.parse().ok());
    let ([host, _, output], Some(port)) = (&arguments[..], port) else {
        eprintln!("usage: receive_file HOST PORT OUTPUT");
        return ExitCode::from(2);
    };
    if let Err(error) = receive(&host.to_string_lossy(), port, output.as_ref()) {
        eprintln!("receive_file: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
