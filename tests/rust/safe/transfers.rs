//! Messages, writes, reads, batches and atomics.

use std::ops::Bound;

use flatverbs::*;

use crate::common::*;

#[test]
fn an_immediate_of_zero_differs_from_none() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::new();
    pair.near.send(pair.region(b"plain")).post().unwrap();
    pair.near
        .send(pair.region(b"..zero").slice(2..))
        .imm(0)
        .post()
        .unwrap();
    pair.near
        .write_bytes(b"write", &pair.remote, 0)
        .imm(0x89ab_cdef)
        .post()
        .unwrap();
    for expected in [
        (MessageKind::Send, None, 5, &b"plain"[..]),
        (MessageKind::Send, Some(0), 4, b"zero"),
        (MessageKind::Write, Some(0x89ab_cdef), 5, b""),
    ] {
        let message = pair.far.recv(PATIENCE).unwrap();
        assert_eq!(
            (message.kind, message.imm, message.length, &message.data[..]),
            expected
        );
    }
}

#[test]
fn messages_of_every_size_arrive_whole() {
    let pair = Pair::with(ConnectionOptions::new().max_message(65536));
    for length in [0, 1, 4095, 4096, 4097, 65536] {
        pair.near.send_bytes(&pattern(length)).post().unwrap();
        assert_eq!(pair.far.recv(PATIENCE).unwrap().data, pattern(length));
    }
    fails(
        pair.near.send_bytes(&pattern(65537)).post(),
        ErrorKind::MessageTooLong,
        &["send"],
    );
}

#[test]
fn threads_that_race_for_long_messages_get_each_once_and_whole() {
    const COUNT: usize = 300;
    let pair = Pair::with(ConnectionOptions::new().max_message(65536));
    let lengths = || (0..COUNT).map(|turn| 4000 + turn % 3 * 20000 + turn);
    let receive = || {
        let messages = (0..COUNT / 3).map(|_| pair.far.recv(PATIENCE).unwrap().data);
        let whole = messages.inspect(|data| assert!(*data == pattern(data.len())));
        Vec::from_iter(whole.map(|data| data.len()))
    };
    let mut received = std::thread::scope(|scope| {
        let receivers = [(); 3].map(|()| scope.spawn(receive));
        for length in lengths() {
            pair.near.send_bytes(&pattern(length)).post().unwrap();
        }
        pair.near.drain(PATIENCE).unwrap();
        receivers.map(|receiver| receiver.join().unwrap()).concat()
    });
    let mut sent = Vec::from_iter(lengths());
    sent.sort_unstable();
    received.sort_unstable();
    assert_eq!(received, sent);
}

#[test]
fn a_long_write_s_notification_needs_no_room() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::new();
    pair.near
        .write(pair.region(&pattern(65536)), &pair.remote, 0)
        .imm(1)
        .post()
        .unwrap();
    assert_eq!(pair.far.recv_into(&mut [], PATIENCE).unwrap().length, 65536);
    assert_eq!(pair.target.to_vec(..), pattern(65536));
}

#[test]
fn a_message_that_does_not_fit_stays_first_in_line() {
    let pair = Pair::new();
    pair.near.send_bytes(b"hello").wait().unwrap();
    fails(
        pair.far.recv_into(&mut [0; 4], PATIENCE),
        ErrorKind::MessageTooLong,
        &[],
    );
    assert_eq!(
        pair.far.recv_into(&mut [0; 9], PATIENCE).unwrap().data,
        b"hello"
    );
}

/// Sends each, and waits until all have arrived.
fn deliver(pair: &Pair, messages: &[&[u8]]) {
    for message in messages {
        pair.near.send_bytes(message).wait().unwrap();
    }
    await_unread(pair, messages.len());
}

fn await_unread(pair: &Pair, count: usize) {
    eventually("the messages", || {
        (pair.far.info().unwrap().messages as usize == count).then_some(())
    });
}

#[track_caller]
fn expect_many(pair: &Pair, messages: &mut Messages, expected: &[&[u8]]) {
    assert_eq!(pair.far.recv_many(messages, PATIENCE), Ok(expected.len()));
    assert_eq!(messages.len(), expected.len());
    assert_eq!(
        Vec::from_iter(messages.iter().map(|one| one.data)),
        expected
    );
}

#[test]
fn receiving_many_stops_at_the_count_or_the_first_that_does_not_fit() {
    let (pair, mut messages) = (Pair::new(), Messages::with_capacity(3, 8));
    deliver(
        &pair,
        &[b"a", b"", b"bc", b"def", b"ghijk", b"l", b"too long!"],
    );
    expect_many(&pair, &mut messages, &[b"a", b"", b"bc"]);
    expect_many(&pair, &mut messages, &[b"def", b"ghijk"]);
    expect_many(&pair, &mut messages, &[b"l"]);

    let too_long = pair.far.recv_many(&mut messages, PATIENCE);
    fails(too_long, ErrorKind::MessageTooLong, &["9 bytes"]);
    assert!(messages.is_empty() && messages.iter().next().is_none());
    let no_room = pair.far.recv_many(&mut Messages::with_capacity(0, 9), None);
    fails(no_room, ErrorKind::InvalidInput, &["at least 1"]);
    expect_many(&pair, &mut Messages::with_capacity(3, 9), &[b"too long!"]);
    fails(
        pair.far.recv_many(&mut messages, BRIEFLY),
        ErrorKind::TimedOut,
        &[],
    );
}

#[test]
fn a_write_s_notification_among_many_messages_takes_no_room() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let (pair, mut messages) = (Pair::new(), Messages::with_capacity(8, 4));
    pair.near.send_bytes(b"ab").imm(1).post().unwrap();
    pair.near
        .write_bytes(&[7; 100], &pair.remote, 0)
        .imm(2)
        .post()
        .unwrap();
    pair.near.send_bytes(b"cd").wait().unwrap();
    await_unread(&pair, 3);
    expect_many(&pair, &mut messages, &[b"ab", b"", b"cd"]);
    assert_eq!(
        Vec::from_iter(messages.iter().map(|one| (one.kind, one.length, one.imm))),
        [
            (MessageKind::Send, 2, Some(1)),
            (MessageKind::Write, 100, Some(2)),
            (MessageKind::Send, 2, None)
        ]
    );
}

#[test]
fn receiving_many_gives_what_has_arrived_before_it_reports_the_end() {
    let (client, server) = dialled(&device(), &device(), &ConnectionOptions::new());
    client.send_bytes(b"last").post().unwrap();
    client.close(PATIENCE).unwrap();
    let mut messages = Messages::with_capacity(8, 64);
    assert_eq!(server.recv_many(&mut messages, PATIENCE), Ok(1));
    let end = server.recv_many(&mut messages, PATIENCE).unwrap_err();
    assert_eq!(
        (end.kind(), end.clean()),
        (ErrorKind::PeerClosed, Some(true))
    );
}

#[test]
fn a_read_fills_only_its_slice() {
    let pair = Pair::new();
    pair.target.copy_in(10, b"XYZ");
    let region = pair
        .near
        .read(pair.region(b"abcde").slice(1..=3), &pair.remote, 10)
        .no_fence()
        .wait();
    assert_eq!(*region.unwrap(), *b"aXYZe");
}

#[test]
fn ranges_outside_the_region_are_refused() {
    use Bound::{Excluded, Included, Unbounded};
    let pair = Pair::new();
    for (range, kind) in [
        ((Included(0), Excluded(9)), ErrorKind::OutOfBounds),
        ((Included(9), Unbounded), ErrorKind::OutOfBounds),
        ((Included(1), Included(usize::MAX)), ErrorKind::OutOfBounds),
        ((Excluded(usize::MAX), Unbounded), ErrorKind::OutOfBounds),
        ((Included(5), Excluded(4)), ErrorKind::InvalidInput),
    ] {
        fails(
            pair.near
                .read(pair.region(&[0; 8]).slice(range), &pair.remote, 0)
                .post(),
            kind,
            &[],
        );
        fails(pair.remote.slice(..8).unwrap().slice(range), kind, &[]);
    }
}

#[test]
fn a_missing_permission_is_refused_by_name() {
    let pair = Pair::new();
    let region = pair.device.alloc_exposed(8, Access::REMOTE_READ).unwrap();
    fails(
        pair.near
            .write_bytes(b"x", &region.remote().unwrap(), 0)
            .post(),
        ErrorKind::PermissionDenied,
        &["write"],
    );
}

#[test]
fn a_batch_longer_than_the_queue_scatters_and_gathers() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::with(ConnectionOptions::new().send_depth(16));
    let here: Vec<usize> = (0..200).map(|i| i * 300).collect();
    let there: Vec<usize> = (0..200).map(|i| i * 7 % 200 * 320).collect();
    let source = pattern(60_000);
    pair.near
        .write_many(
            pair.region(&source),
            &pair.remote,
            Batch::new(&here, &there, 300),
        )
        .imm(9)
        .post()
        .unwrap();
    assert_eq!(pair.far.recv(PATIENCE).unwrap().imm, Some(9));
    assert_eq!(
        pair.target.to_vec(there[199]..there[199] + 300),
        source[59_700..]
    );

    let batch = Batch::with_lengths(&here, &there, &[300; 200]);
    let copy = pair
        .near
        .read_many(pair.device.alloc(60_000).unwrap(), &pair.remote, batch)
        .wait();
    assert_eq!(*copy.unwrap(), *source);
}

#[test]
fn a_batch_with_uneven_arrays_or_outside_its_slice_is_refused() {
    let pair = Pair::new();
    let write = |batch| {
        pair.near
            .write_many(pair.region(b"abcd").slice(..2), &pair.remote, batch)
            .post()
    };
    fails(
        write(Batch::new(&[0, 1], &[0], 1)),
        ErrorKind::InvalidInput,
        &["2 offsets", "1 remote offsets"],
    );
    fails(
        write(Batch::with_lengths(&[0], &[0], &[])),
        ErrorKind::InvalidInput,
        &["0 lengths"],
    );
    fails(
        write(Batch::new(&[0, 2], &[0, 1], 1)),
        ErrorKind::OutOfBounds,
        &[],
    );
    write(Batch::new(&[], &[], 1)).unwrap().wait().unwrap();
    assert_eq!(pair.target.to_vec(..2), [0, 0]);
}

#[test]
fn each_atomic_changes_the_word_and_gives_its_earlier_value() {
    if lacks(Features::ATOMICS) {
        return;
    }
    let Pair {
        near,
        far: _far,
        target,
        remote,
        ..
    } = &Pair::new();
    let operations = [
        (near.fetch_add(remote, 8, 0x01ff), 0),
        (near.compare_swap(remote, 8, 1, 2), 0x01ff),
        (near.masked_fetch_add(remote, 8, 0x0102, 0x8080), 0x01ff),
        (
            near.masked_compare_swap(remote, 8, 0x7701, 0x00ff, 0xabcd, 0xff00),
            0x0201,
        ),
        (near.compare_swap(remote, 8, 0xab01, u64::MAX), 0xab01),
    ]
    .map(|(request, earlier)| (request.post().unwrap(), earlier));
    for (operation, earlier) in operations {
        assert_eq!(operation.wait().unwrap(), earlier);
    }
    assert_eq!(target.load_u64(8), u64::MAX);
    fails(
        near.fetch_add(remote, 4, 1).post(),
        ErrorKind::InvalidInput,
        &["align"],
    );
}

#[test]
fn writing_waiting_and_receiving_into_a_buffer_allocate_nothing() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;

    thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });
    struct Counting;
    // SAFETY: it passes every call on to the system's allocator.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            // SAFETY: the contract is the same.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            // SAFETY: the contract is the same.
            unsafe { System.dealloc(pointer, layout) }
        }
    }
    #[global_allocator]
    static COUNTING: Counting = Counting;

    let pair = Pair::new();
    let mut region = pair.region(&[1; 256]);
    let mut messages = Messages::with_capacity(4, 256);
    let before = ALLOCATIONS.get();
    for length in [8, 256] {
        region = pair
            .near
            .write(region.slice(..length), &pair.remote, 0)
            .imm(1)
            .wait()
            .unwrap();
        pair.far.recv_into(&mut [], PATIENCE).unwrap();
        region = pair.near.send(region.slice(..length)).wait().unwrap();
        pair.far.recv_many(&mut messages, PATIENCE).unwrap();
    }
    assert_eq!(ALLOCATIONS.get(), before);
    assert!(before > 0, "the counter works");
}
