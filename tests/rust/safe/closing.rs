//! Closing finishes the work or reports its loss, and the peer can tell which.

use std::thread;
use std::time::Duration;

use flatverbs::*;

use crate::common::*;
use crate::groups::joined;

/// How the connection's peer has ended, as receiving and posting both tell.
fn clean(connection: &Connection) -> Option<bool> {
    let received = connection.recv(PATIENCE).unwrap_err();
    let posted = connection.send_bytes(b"").post().unwrap_err().error;
    assert_eq!(received.kind(), ErrorKind::PeerClosed, "{received}");
    assert_eq!((posted.clean(), posted.rank()), (received.clean(), None));
    received.clean()
}

/// Returns once closing has begun on another thread.
pub fn until_it_refuses_work(connection: &Connection, remote: &RemoteRegion) {
    eventually("closing to begin", || {
        let posted = connection.write_bytes(b"", remote, 0).no_wait().post();
        posted
            .err()
            .filter(|refusal| refusal.error.kind() == ErrorKind::Closed)
    });
}

#[test]
fn closing_a_device_finishes_the_work_of_each_connection() {
    let (ours, theirs) = (device(), device());
    let options = ConnectionOptions::new().recv_depth(2);
    let pairs = [(); 2].map(|()| dialled(&ours, &theirs, &options));
    let target = theirs.alloc_exposed(1, Access::REMOTE_WRITE).unwrap();
    for (client, _) in &pairs {
        for number in 0..10 {
            client.send_bytes(&[number]).post().unwrap();
        }
    }
    thread::scope(|scope| {
        scope.spawn(|| ours.close().unwrap());
        until_it_refuses_work(&pairs[0].0, &target.remote().unwrap());
        for (_, server) in &pairs {
            for number in 0..10 {
                assert_eq!(server.recv(PATIENCE).unwrap().data, [number]);
            }
        }
    });
    assert_eq!(pairs.map(|(_, server)| clean(&server)), [Some(true); 2]);
}

#[test]
fn closing_a_device_reports_lost_work_and_closes_all_the_same() {
    let (ours, theirs) = (device(), device());
    let (client, server) = dialled(&ours, &theirs, &ConnectionOptions::new().recv_depth(2));
    for _ in 0..10 {
        client.send_bytes(b"unread").post().unwrap();
    }
    server.abort();
    fails(
        ours.close(),
        ErrorKind::PeerClosed,
        &[&client.info().unwrap().peer],
    );
    fails(ours.alloc(1), ErrorKind::Closed, &[]);
}

#[test]
fn asking_whether_work_has_finished_does_not_hide_its_loss_from_close() {
    let device = device();
    let (client, server) = dialled(&device, &device, &ConnectionOptions::new().recv_depth(2));
    let sends = [(); 10].map(|()| client.send_bytes(b"unread").post().unwrap());
    server.abort();
    eventually("the failure", || sends[9].is_finished().then_some(()));
    fails(client.close(PATIENCE), ErrorKind::PeerClosed, &[]);
}

#[test]
fn a_close_that_times_out_says_so_and_is_closed() {
    let pair = Pair::stalled(ConnectionOptions::new());
    fails(pair.near.close(BRIEFLY), ErrorKind::TimedOut, &[]);
    assert_eq!(pair.near.info().unwrap().state, ConnectionState::Closed);
}

#[test]
fn an_error_tells_whether_the_peer_ended_in_order() {
    let (device, options) = (device(), ConnectionOptions::new());
    let after = |end: fn(Connection)| {
        let (client, server) = dialled(&device, &device, &options);
        end(client);
        clean(&server)
    };
    assert_eq!(after(|peer| peer.close(PATIENCE).unwrap()), Some(true));
    assert_eq!(after(drop), Some(true));
    assert_eq!(after(|peer| peer.abort()), Some(false));

    let panics = |peer| {
        let unwinds = thread::spawn(move || {
            let _peer: Connection = peer;
            std::panic::resume_unwind(Box::new(()));
        });
        unwinds.join().unwrap_err();
    };
    assert_eq!(after(panics), Some(false));
}

#[test]
fn a_group_reports_an_aborted_rank_once_and_the_end_of_all_for_good() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let [root, aborting, closing] = joined(&device(), GroupOptions::new());
    root.connect_all(PATIENCE).unwrap();
    let end = || {
        let error = root.recv(PATIENCE).unwrap_err();
        (error.kind(), error.rank(), error.clean())
    };
    aborting.abort();
    assert_eq!(end(), (ErrorKind::PeerClosed, Some(1), Some(false)));

    closing
        .connection(0)
        .unwrap()
        .send_bytes(b"bye")
        .post()
        .unwrap();
    closing.close(PATIENCE).unwrap();
    assert_eq!(root.recv(PATIENCE).unwrap().data, b"bye");
    for _ in 0..2 {
        assert_eq!(end(), (ErrorKind::PeerClosed, Some(2), Some(true)));
    }
    let refusal = root
        .connection(1)
        .unwrap()
        .send_bytes(b"")
        .post()
        .unwrap_err();
    assert_eq!(refusal.error.rank(), Some(1));
}

#[test]
fn keepalive_notices_a_lost_peer_by_default_and_can_be_turned_off() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let options = ConnectionOptions::new().ack_timeout(14);
    let [by_default, often, none, zero] = [
        options.clone(),
        options.clone().keepalive(BRIEFLY),
        options.clone().keepalive(None),
        options.keepalive(Duration::ZERO),
    ]
    .map(|options| {
        let pair = Pair::with(options.retry_cnt(3));
        pair.near.send_bytes(b"").wait().unwrap();
        pair.far.abort();
        pair.near
    });
    for probing in [often, by_default] {
        fails(probing.recv(PATIENCE), ErrorKind::PeerClosed, &[]);
        probing.close(Duration::ZERO).unwrap();
    }
    for silent in [none, zero] {
        fails(silent.recv(100 * BRIEFLY), ErrorKind::TimedOut, &[]);
    }
}
