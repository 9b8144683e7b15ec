//! Receives a request's KV cache into scattered pages, as the decode side of an LLM server would.
//!
//! It sends its cache's remote blocks, then a block table of little-endian `u32` page numbers. In
//! each layer the peer writes its *i*-th page to the table's *i*-th. All go in one transfer, whose
//! immediate is the CRC-32 of the pages in that order. An empty message answers it.

use std::error::Error;
use std::process::ExitCode;

use flatverbs::{Access, Blocks, ConnectionOptions, Device};

const PAGE_SIZE: usize = 4096;
const LAYERS: usize = 4;
const CACHE_PAGES: u32 = 384;
const REQUEST_PAGES: u32 = 250;

fn receive(host: &str, port: u16) -> Result<(), Box<dyn Error>> {
    let device = Device::open()?;
    let layer = |_| device.alloc_exposed(CACHE_PAGES as usize * PAGE_SIZE, Access::REMOTE_WRITE);
    let layers: Vec<_> = (0..LAYERS).map(layer).collect::<Result<_, _>>()?;
    let cache = Blocks::new(layers, PAGE_SIZE)?;
    let listener = device.listen(host, port, &ConnectionOptions::new())?;
    println!("listening on port {}", listener.port());
    let connection = listener.accept(None)?;

    // A prime stride gives distinct, scattered pages, as a busy server's free list would.
    let table: Vec<u32> = (0..REQUEST_PAGES).map(|i| i * 577 % CACHE_PAGES).collect();
    let table_bytes: Vec<u8> = table.iter().flat_map(|page| page.to_le_bytes()).collect();
    connection.send_bytes(&cache.remote()?.to_bytes()).post()?;
    connection.send_bytes(&table_bytes).post()?;

    // When the notification arrives, every page has landed.
    let notification = connection.recv(None)?;
    let mut checksum = crc32fast::Hasher::new();
    let mut page = [0; PAGE_SIZE];
    for layer in cache.buffers() {
        for &number in &table {
            layer.copy_out(number as usize * PAGE_SIZE, &mut page);
            checksum.update(&page);
        }
    }
    let checksum = checksum.finalize();
    if notification.imm != Some(checksum) {
        return Err(format!("checksum mismatch: the pages have crc32 {checksum:08x}").into());
    }
    // The pages are safe now, whatever becomes of this answer.
    let _ = connection.send_bytes(&[]).wait();
    let name = device.info()?.name;
    let pages = LAYERS * table.len();
    println!("received {pages} pages over {name}, crc32 {checksum:08x}");
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let port = arguments
        .get(1)
        .and_then(|port| port.to_str()?.parse().ok());
    let ([host, _], Some(port)) = (&arguments[..], port) else {
        eprintln!("usage: receive_pages HOST PORT");
        return ExitCode::from(2);
    };
    if let Err(error) = receive(&host.to_string_lossy(), port) {
        eprintln!("receive_pages: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
