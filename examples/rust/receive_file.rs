//! Receives one file by RDMA write, in 1 MiB of memory. examples/README.md has the protocol.

use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::time::{Instant, UNIX_EPOCH};

use flatverbs::{Access, ConnectionOptions, Device, MessageKind};

const SLOTS: usize = 4;
const SLOT_SIZE: usize = 256 * 1024;

/// What has arrived so far, in a temporary file, which is removed unless it has been renamed.
struct Partial {
    file: File,
    path: PathBuf,
    old: Option<File>,
}

impl Partial {
    fn create(output: &Path) -> io::Result<Self> {
        let old = match fs::symlink_metadata(output) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            _ if fs::metadata(output)?.is_file() => Some(File::options().write(true).open(output)?),
            _ => return Err(io::Error::other("it is not a regular file")),
        };
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{}.{now}.part", process::id());
        let mut options = File::options();
        options.read(true).write(true).create_new(true);
        options.mode(if old.is_some() { 0o600 } else { 0o666 });
        let create = |path: PathBuf| options.open(&path).map(|file| (file, path));
        let (file, path) = match create(output.with_file_name(&name)) {
            // An old file may be in a folder that takes no new one.
            Err(_) if old.is_some() => create(std::env::temp_dir().join(name))?,
            created => created?,
        };
        Ok(Self { file, path, old })
    }

    fn finish(mut self, output: &Path) -> io::Result<()> {
        let Some(old) = &mut self.old else {
            return fs::rename(&self.path, output);
        };
        // Renaming over an old file would lose its mode, its owner and its links.
        self.file.rewind()?;
        old.set_len(0)?;
        io::copy(&mut self.file, old).map(drop)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn receive(host: &str, port: u16, output: &Path) -> Result<(), Box<dyn Error>> {
    let unwritable = |error: io::Error| format!("cannot write {output:?}: {error}");
    let mut partial = Partial::create(output).map_err(unwritable)?;
    let device = Device::open()?;
    let ring = device.alloc_exposed(SLOTS * SLOT_SIZE, Access::REMOTE_WRITE)?;
    let listener = device.listen(host, port, &ConnectionOptions::new())?;
    println!("listening on port {}", listener.port());
    let connection = listener.accept(None)?;
    drop(listener);
    let (started, peer) = (Instant::now(), connection.info()?.peer);
    connection.send_bytes(&ring.remote()?.to_bytes()).wait()?;

    let mut piece = vec![0; SLOT_SIZE];
    let mut checksum = crc32fast::Hasher::new();
    let (mut slot, mut total) = (0, 0);
    let claimed = loop {
        let message = connection.recv(None)?;
        let (is_piece, number) = match (message.imm, &message.data[..]) {
            (Some(imm), _) => (message.kind == MessageKind::Write, imm),
            (None, &[kind, a, b, c, d]) => (kind == b'P', u32::from_be_bytes([a, b, c, d])),
            _ => return Err(format!("{peer} announced neither a piece nor a checksum").into()),
        };
        if !is_piece {
            break number;
        }
        let length = number as usize;
        if !(1..=SLOT_SIZE).contains(&length) {
            return Err(format!(
                "{peer} announced a piece of {length} bytes; a slot holds 1 to {SLOT_SIZE}"
            )
            .into());
        }
        // The peer could write the ring at any moment, so it lends no reference: take a copy.
        let piece = &mut piece[..length];
        ring.copy_out(slot * SLOT_SIZE, piece);
        partial.file.write_all(piece).map_err(unwritable)?;
        checksum.update(piece);
        connection.send_bytes(&[]).wait()?;
        (slot, total) = ((slot + 1) % SLOTS, total + length);
    };

    let checksum = checksum.finalize();
    if claimed != checksum {
        return Err(format!(
            "checksum mismatch: what arrived from {peer} has crc32 {checksum:08x}"
        )
        .into());
    }
    partial.finish(output).map_err(unwritable)?;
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
