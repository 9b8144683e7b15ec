//! Memory stays held until the device is done with it, and no longer.

use std::mem;
use std::sync::Arc;

use flatverbs::*;

use crate::common::*;

/// A stalled pair, and a region whose write to the target cannot have started.
fn stalled_with_source() -> (Pair, Region, Watch) {
    let pair = Pair::stalled(ConnectionOptions::new());
    let (memory, watch) = watched(&pattern(4096));
    let region = pair.device.register(memory).unwrap();
    (pair, region, watch)
}

#[test]
fn a_dropped_write_keeps_its_source_until_it_has_finished() {
    let (pair, region, watch) = stalled_with_source();
    drop(pair.near.write(region, &pair.remote, 0).post().unwrap());
    fails(pair.near.drain(BRIEFLY), ErrorKind::TimedOut, &[]);
    assert!(watch.is_alive());

    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert_eq!(pair.target.to_vec(..4096), pattern(4096));
    assert!(!watch.is_alive());
}

#[test]
fn a_dropped_read_keeps_its_destination_until_the_connection_ends() {
    let ends: [fn(Connection); 3] = [drop, |near| near.abort(), |near| drop(near.close(BRIEFLY))];
    for end in ends {
        let (pair, region, watch) = stalled_with_source();
        drop(pair.near.read(region, &pair.remote, 0).post().unwrap());
        assert!(watch.is_alive());
        end(pair.near);
        assert!(!watch.is_alive());
    }
}

#[test]
fn a_forgotten_operation_never_frees_its_buffer() {
    let (pair, region, watch) = stalled_with_source();
    mem::forget(pair.near.write(region, &pair.remote, 0).post().unwrap());
    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert_eq!(pair.target.to_vec(..4096), pattern(4096));
    drop(pair);
    assert!(watch.is_alive());
}

#[test]
fn a_shared_source_cannot_be_changed_while_a_dropped_write_needs_it() {
    let (pair, region, _) = stalled_with_source();
    let mut shared = Arc::new(region);
    drop(
        pair.near
            .write(Slice::new(shared.clone(), ..1000), &pair.remote, 0)
            .post()
            .unwrap(),
    );
    assert!(Arc::get_mut(&mut shared).is_none());

    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert!(Arc::get_mut(&mut shared).is_some());
}

#[test]
fn posting_frees_the_buffers_of_dropped_operations() {
    let (pair, region, watch) = stalled_with_source();
    drop(pair.near.write(region, &pair.remote, 0).post().unwrap());
    let last = pair.near.write_bytes(b"x", &pair.remote, 0).post().unwrap();
    pair.resume();
    last.wait().unwrap();
    pair.near.write_bytes(b"x", &pair.remote, 0).post().unwrap();
    assert!(!watch.is_alive());
}

/// A region that is dropped while busy, and a share of one, are kept in different ways.
const DROPPED_WRITES: [fn(&Connection, Region, &RemoteRegion); 2] = [
    |near, region, to| drop(near.write(region, to, 0).post().unwrap()),
    |near, region, to| drop(near.write(Arc::new(region), to, 0).post().unwrap()),
];

#[test]
fn the_receive_that_brings_the_reply_frees_the_buffers_of_dropped_operations() {
    for write in DROPPED_WRITES {
        let (pair, region, watch) = stalled_with_source();
        write(&pair.near, region, &pair.remote);
        pair.resume();
        eventually("a reply that frees the buffer", || {
            pair.far.send_bytes(b"reply").wait().unwrap();
            pair.near.recv(PATIENCE).unwrap();
            (!watch.is_alive()).then_some(())
        });
    }
}

#[test]
fn receiving_from_a_group_frees_what_its_connections_kept() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    for write in DROPPED_WRITES {
        let (device, options) = (device(), ConnectionOptions::new().recv_depth(2));
        let options = GroupOptions::new().private_recvs(true).connection(options);
        let [sender, receiver] = crate::groups::joined(&device, options);
        let target = device.alloc_exposed(4096, Access::REMOTE_WRITE).unwrap();
        let connection = sender.connection(1).unwrap();
        for _ in 0..3 {
            connection.send_bytes(b"filler").post().unwrap();
        }
        let (memory, watch) = watched(&pattern(4096));
        write(
            &connection,
            device.register(memory).unwrap(),
            &target.remote().unwrap(),
        );
        drop(connection);
        assert!(watch.is_alive());

        for _ in 0..3 {
            receiver.recv(PATIENCE).unwrap();
        }
        eventually("the buffer to be freed", || {
            fails(sender.recv(BRIEFLY), ErrorKind::TimedOut, &[]);
            (!watch.is_alive()).then_some(())
        });
    }
}

#[test]
fn a_region_dropped_after_its_dropped_operation_is_unpinned_at_once() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let registered = || pair.device.info().unwrap().registered;
    let region = pair
        .device
        .alloc_exposed(4096, Access::REMOTE_WRITE)
        .unwrap();
    drop(
        pair.near
            .write(region.clone(), &pair.remote, 0)
            .post()
            .unwrap(),
    );
    let last = pair.near.write_bytes(b"x", &pair.remote, 0).post().unwrap();
    pair.resume();
    last.wait().unwrap();
    let before = registered();
    drop(region);
    assert_eq!(before - registered(), 4096);
}

#[test]
fn a_read_into_a_slice_that_reaches_past_the_end_moves_nothing() {
    let pair = Pair::new();
    pair.target.copy_in(0, &[1; 8192]);
    let region = pair.device.alloc(6000).unwrap();
    let read = pair.near.read(region.slice(4096..8192), &pair.remote, 4096);
    let refusal = read.wait().unwrap_err();
    assert_eq!(refusal.error.kind(), ErrorKind::OutOfBounds);
    assert_eq!(*refusal.buffer, [0; 6000]);
}

#[test]
fn a_timeout_hands_back_the_operation_which_can_still_succeed() {
    let (pair, region, _) = stalled_with_source();
    let Err(WaitError::TimedOut(timeout)) = pair
        .near
        .write(region, &pair.remote, 0)
        .wait_timeout(BRIEFLY)
    else {
        panic!("the write is stalled");
    };
    assert_eq!(timeout.error.kind(), ErrorKind::TimedOut);
    assert!(!timeout.buffer.is_finished());
    pair.resume();
    assert_eq!(*timeout.buffer.wait().unwrap(), *pattern(4096));
}

#[test]
fn aborting_hands_the_buffer_back() {
    let (pair, region, _) = stalled_with_source();
    let write = pair.near.write(region, &pair.remote, 0).post().unwrap();
    pair.near.abort();
    assert!(write.is_finished());
    let failure = write.wait().unwrap_err();
    assert_eq!(failure.error.kind(), ErrorKind::Closed);
    assert_eq!(*failure.buffer, *pattern(4096));
}

#[test]
fn aborting_the_device_hands_the_buffer_back_still_mapped() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let write = pair
        .near
        .write(pair.device.alloc(4096).unwrap(), &pair.remote, 0)
        .post()
        .unwrap();
    pair.device.abort();
    assert_eq!(*write.wait().unwrap_err().buffer, [0; 4096]);
    assert_eq!(pair.target.to_vec(..4), [0; 4]);
}

#[test]
fn a_refusal_hands_the_buffer_back_and_the_connection_goes_on() {
    let pair = Pair::new();
    let refusal = pair
        .near
        .write(pair.region(b"abc"), &pair.remote, 65535)
        .post()
        .unwrap_err();
    assert_eq!(refusal.error.kind(), ErrorKind::OutOfBounds);
    pair.near
        .write(refusal.buffer, &pair.remote, 0)
        .wait()
        .unwrap();
    assert_eq!(pair.target.to_vec(..3), b"abc");
}

#[test]
fn a_full_backlog_hands_the_buffer_back_when_told_not_to_wait() {
    let pair = Pair::stalled(ConnectionOptions::new().backlog(1));
    let refusal = pair
        .near
        .send(pair.region(b"abc"))
        .no_wait()
        .post()
        .unwrap_err();
    assert_eq!(
        (refusal.error.kind(), &*refusal.buffer),
        (ErrorKind::WouldBlock, &b"abc"[..])
    );
}

#[test]
fn a_failed_request_hands_the_buffer_back_and_names_the_cause() {
    let pair = Pair::new();
    pair.target.close().unwrap();
    let failure = pair
        .near
        .write(pair.region(b"abc"), &pair.remote, 0)
        .wait()
        .unwrap_err();
    assert_eq!(*failure.buffer, *b"abc");
    let info = pair.near.info().unwrap();
    let status = if lacks(Features::ENDPOINTS) {
        sys::FV_WC_WR_FLUSH_ERR // which is all that iWARP says
    } else {
        sys::FV_WC_REM_ACCESS_ERR
    };
    assert_eq!(
        (info.state, info.status),
        (ConnectionState::Failed, Some(status))
    );
    fails(
        Err::<(), _>(failure),
        ErrorKind::RequestFailed,
        &["write", &info.peer, "key"],
    );
}

#[test]
fn a_dropped_atomic_still_takes_effect() {
    if lacks(Features::ATOMICS) {
        return;
    }
    let pair = Pair::stalled(ConnectionOptions::new());
    drop(pair.near.fetch_add(&pair.remote, 0, 5).post().unwrap());
    // If the result's word had been freed, one of these would now be in its place.
    pair.target.store_u64(0, 37);
    let bystanders: Vec<_> = (0..64).map(|_| Arc::new(0_u64)).collect();
    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert_eq!(pair.target.load_u64(0), 42);
    assert!(bystanders.iter().all(|word| **word == 0));
}

#[test]
fn an_owned_operation_keeps_its_connection_and_moves_between_threads() {
    let (pair, region, _) = stalled_with_source();
    let write = pair
        .near
        .write(region, &pair.remote, 0)
        .post()
        .unwrap()
        .into_owned();
    let Pair {
        near, far, target, ..
    } = pair;
    drop(near);
    let waiter = std::thread::spawn(|| write.wait());
    for _ in 0..3 {
        far.recv(PATIENCE).unwrap();
    }
    assert_eq!(*waiter.join().unwrap().unwrap(), *target.to_vec(..4096));
}

#[test]
fn objects_can_be_dropped_in_every_order() {
    for mut order in 0..24 {
        let (pair, region, watch) = stalled_with_source();
        let write = pair
            .near
            .write(region, &pair.remote, 0)
            .post()
            .unwrap()
            .into_owned();
        let mut objects: Vec<Box<dyn Send>> = vec![
            Box::new(pair.device),
            Box::new(pair.near),
            Box::new(write),
            Box::new((pair.far, pair.target)),
        ];
        for left in (1..=4).rev() {
            drop(objects.remove(order % left));
            order /= left;
        }
        assert!(!watch.is_alive());
    }
}

#[test]
fn handles_are_send_and_sync() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Device, Connection, Listener, Group, Grant, Error, Message)>();
    shareable::<(Poller, PollEvent)>();
    shareable::<(
        Region,
        ReadOnlyRegion,
        ExposedRegion,
        OpaqueRegion,
        Pool,
        Piece,
    )>();
    shareable::<(
        Operation<Region>,
        Operation<u64>,
        Failure<Region>,
        WaitError<Region>,
    )>();
}
