//! A client of examples/c/kv_server.c. examples/README.md has the protocol and the limits.
//!
//! ```text
//! kv_client HOST PORT put KEY    stores standard input
//! kv_client HOST PORT get KEY    writes the value to standard output
//! ```

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use flatverbs::{Access, Connection, ConnectionOptions, Device, Region, RemoteRegion};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(10);
const USAGE: &str = "usage: kv_client HOST PORT put|get KEY";

fn ask(connection: &Connection, request: &[&[u8]]) -> Result<Vec<u8>> {
    connection.send_bytes(&request.concat()).wait()?;
    match &connection.recv(None)?.data[..] {
        [b'+', answer @ ..] => Ok(answer.to_vec()),
        [_, reason @ ..] => Err(String::from_utf8_lossy(reason).into()),
        [] => Err("the answer is empty".into()),
    }
}

fn put(device: &Device, connection: &Connection, key: &[u8], value: Vec<u8>) -> Result<()> {
    // The server answers once it has read the value, so the region must last until then.
    let source = device.register_read_only(value, Access::REMOTE_READ)?;
    ask(connection, &[b"P", &source.remote()?.to_bytes(), key]).map(drop)
}

fn get(device: &Device, connection: &Connection, key: &[u8]) -> Result<Region> {
    // The server keeps this value until our next request, whatever others put meanwhile.
    let remote = RemoteRegion::from_bytes(&ask(connection, &[b"G", key])?)?;
    let value = device.alloc(remote.len())?;
    Ok(connection.read(value, &remote, 0).wait()?)
}

fn run(arguments: &[OsString]) -> Result<()> {
    let [_, host, port, verb, key] = arguments else {
        return Err(USAGE.into());
    };
    if verb != "put" && verb != "get" {
        return Err(USAGE.into());
    }
    let (device, key) = (Device::open()?, key.as_encoded_bytes());
    let (host, port) = (
        host.to_string_lossy(),
        port.to_string_lossy().parse().or(Err(USAGE))?,
    );
    let connection = device.dial(&host, port, &ConnectionOptions::new(), PATIENCE)?;
    if verb == "put" {
        let mut value = Vec::new();
        io::stdin().read_to_end(&mut value)?;
        put(&device, &connection, key, value)?;
    } else {
        io::stdout().write_all(&get(&device, &connection, key)?)?;
        io::stdout().flush()?;
    }
    Ok(connection.close(PATIENCE)?)
}

fn main() -> ExitCode {
    match run(&Vec::from_iter(env::args_os())) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("kv_client: {error}");
            ExitCode::FAILURE
        }
    }
}
