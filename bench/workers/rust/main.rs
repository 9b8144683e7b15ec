//! The worker for the safe crate, and for the calls of level 2 that it makes.

#[path = "../serve.rs"]
mod serve;

use flatverbs::{Access, Connection, ConnectionOptions, Device, Region, RemoteRegion, sys};
use serve::{LENGTH, Outcome, SIZE, port, scattered, serve};

fn level2_write(connection: &Connection, region: Region, to: &RemoteRegion, n: usize) -> Region {
    let (handle, source, peer) = (connection.as_raw(), region.as_raw(), (*to).into());
    for at in scattered(n).map(|at| at as u64) {
        // SAFETY: the handles are alive, and the write has finished before the region is used.
        let result = unsafe {
            let ticket = sys::fv_connection_write(handle, source, at, SIZE as u64, &peer, at, 0, 0);
            assert!(ticket > 0);
            sys::fv_connection_wait(handle, ticket as u64, -1)
        };
        assert_eq!(result, 0);
    }
    region
}

fn write(
    connection: &Connection,
    mut region: Region,
    to: &RemoteRegion,
    n: usize,
) -> flatverbs::Result<Region> {
    for at in scattered(n) {
        region = connection
            .write(region.slice(at..at + SIZE), to, at)
            .wait()?;
    }
    Ok(region)
}

fn send(connection: &Connection, mut region: Region, n: usize) -> flatverbs::Result<Region> {
    let mut inbox = [0; SIZE];
    for at in scattered(n) {
        region = connection.send(region.slice(at..at + SIZE)).wait()?;
        connection.recv_into(&mut inbox, None)?;
    }
    Ok(region)
}

fn main() -> Outcome {
    let (name, number, _) = port()?;
    let device = Device::open_named(&format!("{name}:{number}"))?;
    let connection = device.connection(&ConnectionOptions::new())?;
    connection.connect(&connection.endpoint()?)?;
    let target = device.alloc_exposed(LENGTH, Access::REMOTE_WRITE)?;
    let remote = target.remote()?;
    let mut idle = Some(device.alloc(LENGTH)?);

    serve(|case, count| {
        let region = idle.take().expect("each case hands the region back");
        idle = Some(match case {
            "level2_write" => level2_write(&connection, region, &remote, count),
            "write" => write(&connection, region, &remote, count)?,
            "send" => send(&connection, region, count)?,
            _ => return Err("no such case".into()),
        });
        Ok(())
    })
}
