//! Devices, the ways to connect, closing, and threads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use flatverbs::*;

use crate::common::*;

fn dial_and_talk(host: &str, setup: Setup) -> (Connection, Connection) {
    let (device, options) = (device(), ConnectionOptions::new().setup(setup));
    let listener = device.listen(host, 0, &options).unwrap();
    let client = device
        .dial(host, listener.port(), &options, PATIENCE)
        .unwrap();
    let server = listener.accept(PATIENCE).unwrap();
    client.send_bytes(b"hello").wait().unwrap();
    assert_eq!(server.recv(PATIENCE).unwrap().data, b"hello");
    if let Ok(endpoint) = server.endpoint() {
        assert_eq!(
            client.info().unwrap().remote.unwrap().qp_num(),
            endpoint.qp_num()
        );
    } else {
        assert!(lacks(Features::ENDPOINTS));
    }
    (client, server)
}

fn closing_is_noticed_after_the_last_message((client, server): (Connection, Connection)) {
    client.send_bytes(b"bye").post().unwrap();
    client.close(PATIENCE).unwrap();
    assert_eq!(server.recv(PATIENCE).unwrap().data, b"bye");
    fails(server.recv(PATIENCE), ErrorKind::PeerClosed, &[]);
}

#[test]
fn dialling_by_tcp_connects_and_notices_the_close() {
    closing_is_noticed_after_the_last_message(dial_and_talk("127.0.0.1", Setup::Tcp));
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn dialling_by_rdma_cm_connects_and_notices_the_close() {
    let on_soft0 = std::env::var("FLATVERBS_DEVICE").is_ok_and(|name| name == "soft0");
    let host = if on_soft0 { "127.0.0.1" } else { "192.0.2.1" };
    closing_is_noticed_after_the_last_message(dial_and_talk(host, Setup::RdmaCm));
}

#[test]
fn foreign_handshakes_bring_their_peers_mtu() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    for (setup, mtu) in [(Setup::Pingpong, 1024), (Setup::AsyncRdma, 512)] {
        assert_eq!(dial_and_talk("127.0.0.1", setup).0.info().unwrap().mtu, mtu);
    }
}

#[test]
fn an_unknown_device_is_named() {
    fails(
        Device::open_named("nonesuch9"),
        ErrorKind::NoDevice,
        &["nonesuch9"],
    );
    let survey = Survey::with("nonesuch9", &DeviceOptions::new()).unwrap();
    fails(survey.choice, ErrorKind::NoDevice, &["nonesuch9"]);
}

#[test]
fn a_survey_chooses_the_port_and_gid_that_opening_does() {
    let info = device().info().unwrap();
    let survey = Survey::with(&info.name, &DeviceOptions::new()).unwrap();
    let port = &survey.ports[survey.choice.unwrap()];
    assert_eq!(
        (&port.name, port.port, port.link, port.mtu),
        (&info.name, info.port, info.link, info.mtu)
    );
    assert!(port.chosen && port.active);
    let gid = port.gids.iter().find(|gid| gid.chosen).unwrap();
    assert_eq!((gid.gid, gid.index), (info.gid, info.gid_index));
}

#[test]
fn text_with_a_nul_is_refused_not_cut_short() {
    let options = ConnectionOptions::new();
    fails(
        Device::open_named("soft0\0x"),
        ErrorKind::InvalidInput,
        &["NUL"],
    );
    fails(
        Device::open_with("soft0", &DeviceOptions::new().gid("0\0")),
        ErrorKind::InvalidInput,
        &["GID"],
    );
    fails(
        device().listen("127.0.0.1\0", 0, &options),
        ErrorKind::InvalidInput,
        &["host"],
    );
}

#[test]
fn options_reach_the_connection_and_zero_means_zero() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let options = ConnectionOptions::new()
        .send_depth(7)
        .recv_depth(9)
        .max_message(100)
        .mtu(512)
        .psn(77)
        .max_rd_atomic(2);
    let info = Pair::with(options).near.info().unwrap();
    assert_eq!(
        (info.send_depth, info.recv_depth, info.max_message),
        (7, 9, 100)
    );
    assert_eq!(
        (info.mtu, info.max_rd_atomic, info.remote.unwrap().psn()),
        (512, 2, 77)
    );

    for options in [
        ConnectionOptions::new().send_depth(0),
        ConnectionOptions::new().psn(u32::MAX),
    ] {
        fails(device().connection(&options), ErrorKind::InvalidInput, &[]);
    }
    let pair = Pair::stalled(ConnectionOptions::new().rnr_retry(0));
    fails(
        pair.near.drain(PATIENCE),
        ErrorKind::RequestFailed,
        &["send"],
    );
}

#[test]
fn pending_requests_are_counted_by_kind() {
    if lacks(Features::ATOMICS) {
        return;
    }
    let pair = Pair::stalled(ConnectionOptions::new());
    for _ in 0..2 {
        pair.near.write_bytes(b"x", &pair.remote, 0).post().unwrap();
    }
    let last = pair.near.fetch_add(&pair.remote, 0, 1).post().unwrap();
    let ConnectionInfo {
        pending,
        last_ticket,
        ..
    } = pair.near.info().unwrap();
    assert_eq!(
        (pending.send, pending.write, pending.read, pending.atomic),
        (1, 2, 0, 1)
    );
    assert_eq!(last_ticket, last.ticket());
}

#[test]
fn every_wait_times_out_and_loses_nothing() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let listener = pair
        .device
        .listen("127.0.0.1", 0, &ConnectionOptions::new())
        .unwrap();
    for timeout in [Duration::ZERO, BRIEFLY] {
        fails(pair.near.recv(timeout), ErrorKind::TimedOut, &[]);
        fails(pair.near.drain(timeout), ErrorKind::TimedOut, &[]);
        fails(listener.accept(timeout), ErrorKind::TimedOut, &[]);
    }
    pair.resume();
    pair.near.drain(Duration::MAX).unwrap();
}

#[test]
fn a_port_that_is_taken_is_named() {
    let (device, options) = (device(), ConnectionOptions::new());
    let first = device.listen("127.0.0.1", 0, &options).unwrap();
    let second = device.listen("127.0.0.1", first.port(), &options);
    fails(second, ErrorKind::AddrInUse, &[&first.port().to_string()]);
}

#[test]
fn dialling_a_silent_listener_times_out() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let dialled = device().dial("127.0.0.1", port, &ConnectionOptions::new(), BRIEFLY);
    fails(dialled, ErrorKind::TimedOut, &[&port.to_string()]);
}

#[test]
fn closing_the_device_wakes_those_who_wait_for_ever() {
    let pair = Pair::new();
    let listener = pair
        .device
        .listen("127.0.0.1", 0, &ConnectionOptions::new())
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| fails(pair.near.recv(None), ErrorKind::Closed, &[]));
        scope.spawn(|| fails(listener.accept(None), ErrorKind::Closed, &[]));
        fails(pair.far.recv(BRIEFLY), ErrorKind::TimedOut, &[]);
        pair.device.close().unwrap();
    });
}

#[test]
fn four_threads_post_and_wait_while_a_fifth_closes() {
    if lacks(Features::ATOMICS) {
        return;
    }
    let (pair, done) = (Pair::new(), AtomicU64::new(0));
    let count = || {
        let mut results = Vec::new();
        loop {
            match pair.near.fetch_add(&pair.remote, 0, 1).wait() {
                Ok(earlier) => results.push(earlier),
                Err(failure) => break (results, failure.error.kind()),
            }
            done.fetch_add(1, Ordering::Relaxed);
        }
    };
    let mut all = Vec::new();
    thread::scope(|scope| {
        let threads = [(); 4].map(|()| scope.spawn(count));
        eventually("200 atomics", || {
            (done.load(Ordering::Relaxed) >= 200).then_some(())
        });
        pair.near.close(PATIENCE).unwrap();
        for thread in threads {
            let (results, end) = thread.join().unwrap();
            assert_eq!(end, ErrorKind::Closed);
            all.extend(results);
        }
    });
    all.sort_unstable();
    assert!(
        all.into_iter().eq(0..pair.target.load_u64(0)),
        "each result comes exactly once"
    );
}

#[test]
fn an_error_converts_to_the_standard_ones() {
    let error = Pair::new().near.recv(Duration::ZERO).unwrap_err();
    let message = error.to_string();
    let converted = std::io::Error::from(error.clone());
    assert_eq!(
        (converted.kind(), converted.to_string()),
        (std::io::ErrorKind::TimedOut, message.clone())
    );
    assert_eq!(
        Box::<dyn std::error::Error + Send + Sync>::from(error).to_string(),
        message
    );
}

#[test]
fn the_descriptor_serves_a_plain_poll_loop() {
    use std::os::fd::AsRawFd;
    let pair = Pair::new();
    pair.far.arm().unwrap();
    fails(pair.far.recv(Duration::ZERO), ErrorKind::TimedOut, &[]);
    pair.near.send_bytes(b"ring").wait().unwrap();
    flatverbs_tests::rig::await_readable(pair.far.fd().unwrap().as_raw_fd());
    assert_eq!(pair.far.recv(Duration::ZERO).unwrap().data, b"ring");
}
