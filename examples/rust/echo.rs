//! Messages of any size. Any server of this name works with any client, in all three languages.
//!
//! ```text
//! echo HOST PORT         sends one client's messages back, until it closes
//! echo HOST PORT SIZE    sends a message with a part of SIZE bytes, and checks what comes back
//! ```

use std::env;
use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use flatverbs::{ConnectionOptions, Device, Messenger};

const PATIENCE: Duration = Duration::from_secs(10);

fn serve(host: &str, port: u16) -> Result<(), Box<dyn Error>> {
    let listener = Device::open()?.listen(host, port, &ConnectionOptions::new())?;
    println!("listening on port {}", listener.port());
    let link = Messenger::new(&listener.accept(None)?)?;
    loop {
        match link.recv_multipart(None) {
            Ok(message) => link.send_multipart(&Vec::from_iter(message.iter()), None)?,
            Err(end) if end.clean() == Some(true) => return Ok(link.close(PATIENCE)?),
            Err(error) => return Err(error.into()),
        }
    }
}

fn ask(host: &str, port: u16, size: usize) -> Result<(), Box<dyn Error>> {
    let connection = Device::open()?.dial(host, port, &ConnectionOptions::new(), PATIENCE)?;
    let link = Messenger::new(&connection)?;
    let data: Vec<_> = (0..size).map(|i| (i % 251) as u8).collect();
    let parts: [&[u8]; 2] = [b"header", &data];
    link.send_multipart(&parts, None)?;
    if !link.recv_multipart(None)?.iter().eq(parts) {
        return Err("another message came back".into());
    }
    println!("{size} bytes came back");
    Ok(link.close(PATIENCE)?)
}

fn run(arguments: &[String]) -> Result<(), Box<dyn Error>> {
    match arguments {
        [_, host, port] => serve(host, port.parse()?),
        [_, host, port, size] => ask(host, port.parse()?, size.parse()?),
        _ => Err("usage: echo HOST PORT [SIZE]".into()),
    }
}

fn main() -> ExitCode {
    match run(&Vec::from_iter(env::args())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("echo: {error}");
            ExitCode::FAILURE
        }
    }
}
