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
fn closing_the_device_hands_the_buffer_back_still_mapped() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let write = pair
        .near
        .write(pair.device.alloc(4096).unwrap(), &pair.remote, 0)
        .post()
        .unwrap();
    pair.device.close();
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
    assert_eq!(
        (info.state, info.status),
        (ConnectionState::Failed, Some(sys::FV_WC_REM_ACCESS_ERR))
    );
    fails(
        Err::<(), _>(failure),
        ErrorKind::RequestFailed,
        &["write", &info.peer, "key"],
    );
}

#[test]
fn a_dropped_atomic_still_takes_effect() {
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
    shareable::<(Region, ReadOnlyRegion, ExposedRegion, OpaqueRegion)>();
    shareable::<(
        Operation<Region>,
        Operation<u64>,
        Failure<Region>,
        WaitError<Region>,
    )>();
}
