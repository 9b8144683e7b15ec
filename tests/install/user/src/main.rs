//! Writes five bytes to a peer, and prints what arrived and the version.

use flatverbs::{Access, ConnectionOptions, Device};

fn main() -> flatverbs::Result<()> {
    let (device, options) = (Device::open()?, ConnectionOptions::new());
    let listener = device.listen("127.0.0.1", 0, &options)?;
    let client = device.dial("127.0.0.1", listener.port(), &options, None)?;
    let server = listener.accept(None)?;

    let inbox = device.alloc_exposed(5, Access::REMOTE_WRITE)?;
    let peer = inbox.remote()?;
    client.write_bytes(b"hello", &peer, 0).imm(7).wait()?;
    let imm = server.recv(None)?.imm.unwrap_or_default();
    let text = inbox.to_vec(..5);
    println!("{imm} {} {}", text.escape_ascii(), flatverbs::version());
    Ok(())
}
