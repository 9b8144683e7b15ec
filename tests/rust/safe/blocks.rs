//! Blocks of many pools, and cancelling.

use flatverbs::*;

use crate::common::*;

#[test]
fn blocks_move_between_pools_of_other_strides() {
    let pair = Pair::new();
    let bytes = pattern(800);
    let ours = Blocks::new(bytes.chunks(400).map(|each| pair.region(each)), 100).unwrap();
    let mut interleaved = Blocks::default();
    for start in [0, 100] {
        let pool = pair.target.slice(start..start + 500);
        interleaved.push(pool, 100, 200).unwrap();
    }
    let theirs = RemoteBlocks::from_bytes(&interleaved.remote().unwrap().to_bytes()).unwrap();

    let write = pair.near.write_blocks(ours, &[3, 0], &theirs, &[0, 2]);
    let ours = write.wait().unwrap();
    let expected = [
        &bytes[300..400],
        &bytes[700..],
        &[0; 200],
        &bytes[..100],
        &bytes[400..500],
    ];
    assert_eq!(pair.target.to_vec(..600), expected.concat());

    let read = pair.near.read_blocks(ours, &[1], &theirs, &[0]);
    let regions = read.wait().unwrap().into_buffers();
    assert_eq!(regions[1][100..200], bytes[700..]);

    let (from, to) = (interleaved.pools(1..).unwrap(), theirs.pools(..1).unwrap());
    let (from, to) = (from.part(90..100).unwrap(), to.part(0..10).unwrap());
    pair.near
        .write_blocks(from, &[0], &to, &[1])
        .wait()
        .unwrap();
    assert_eq!(pair.target.to_vec(200..210), bytes[790..]);
    assert_eq!(interleaved.pools(1..).unwrap().remote(), theirs.pools(1..));
}

#[test]
fn one_notice_follows_all_blocks() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::new();
    let ours = Blocks::new([pair.region(b"abcd")], 2).unwrap();
    let theirs = Blocks::new([pair.target.clone()], 2)
        .unwrap()
        .remote()
        .unwrap();
    let write = pair.near.write_blocks(ours, &[0, 1], &theirs, &[1, 0]);
    write.imm(7).post().unwrap();
    assert_eq!(pair.far.recv(PATIENCE).unwrap().imm, Some(7));
    assert_eq!(pair.target.to_vec(..4), b"cdab");
}

#[test]
fn what_does_not_fit_is_refused_and_handed_back() {
    let pair = Pair::new();
    let new = |range, size| Blocks::new([pair.target.slice(range)], size);
    fails(
        new(0..10, 4),
        ErrorKind::InvalidInput,
        &["pool 0", "10 bytes"],
    );
    fails(new(0..10, 0), ErrorKind::InvalidInput, &["pool 0"]);
    fails(new(0..1 << 20, 4), ErrorKind::OutOfBounds, &["65536"]);
    let theirs = new(0..8, 4).unwrap().remote().unwrap();
    fails(theirs.pools(..2), ErrorKind::OutOfBounds, &["0..2 among 1"]);
    fails(theirs.part(2..5), ErrorKind::OutOfBounds, &["have 4 bytes"]);
    fails(
        RemoteBlocks::from_bytes(&pair.remote.to_bytes()),
        ErrorKind::Decode,
        &["remote region"],
    );

    let ours = Blocks::new([pair.region(&[1; 16])], 4).unwrap();
    fails(ours.remote(), ErrorKind::PermissionDenied, &[]);
    let refusal = pair.near.write_blocks(ours, &[3], &theirs, &[2]).wait();
    let Failure { error, buffer } = refusal.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfBounds);
    let refusal = pair.near.write_blocks(buffer, &[0], &theirs, &[]).wait();
    fails(refusal, ErrorKind::InvalidInput, &["1 ids, but 0"]);
    assert_eq!(pair.target.to_vec(..16), [0; 16]);
}

#[test]
fn dropped_blocks_keep_their_pieces_until_the_card_is_done() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let pool = pair.device.alloc(64).unwrap().into_pool(64);
    let theirs = Blocks::new([pair.target.clone()], 32)
        .unwrap()
        .remote()
        .unwrap();
    let ours = Blocks::new(pool.take(), 32).unwrap();
    drop(
        pair.near
            .read_blocks(ours, &[1], &theirs, &[0])
            .post()
            .unwrap(),
    );
    assert!(pool.take().is_none());
    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert!(pool.take().is_some());
}

#[test]
fn cancelled_work_hands_its_buffer_back_and_the_connection_lives() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::stalled(ConnectionOptions::new().send_depth(4));
    let offsets: Vec<_> = (0..16).collect();
    let batch = Batch::new(&offsets, &offsets, 1);
    let write = pair
        .near
        .write_many(pair.region(&[1; 16]), &pair.remote, batch);
    let mut begun = write.imm(1).post().unwrap();
    let write = pair.near.write(pair.region(b"late"), &pair.remote, 8);
    let mut waiting = write.post().unwrap();

    assert!(waiting.cancel().unwrap() && waiting.is_finished());
    let Failure { error, buffer } = waiting.wait().unwrap_err();
    assert_eq!(
        (error.kind(), &*buffer),
        (ErrorKind::Cancelled, &b"late"[..])
    );
    assert!(begun.cancel().unwrap() && !begun.is_finished());
    let mut send = pair.near.send_bytes(b"after").post().unwrap();
    assert!(!send.cancel().unwrap());
    pair.resume();
    fails(begun.wait(), ErrorKind::Cancelled, &["may have landed"]);
    assert_eq!(pair.far.recv(PATIENCE).unwrap().data, b"after");
    assert_eq!(pair.target.to_vec(4..16), [0; 12]);
    pair.near.close(PATIENCE).unwrap();
}

#[tokio::test]
async fn tasks_pass_over_cancelled_work() {
    let pair = Pair::stalled(ConnectionOptions::new().send_depth(1));
    let write = pair.near.write(pair.region(b"late"), &pair.remote, 0);
    let mut write = write.post().unwrap();
    assert!(write.cancel().unwrap());
    fails(write.await, ErrorKind::Cancelled, &[]);
    pair.resume();
    pair.near.drain_async().await.unwrap();
    assert_eq!(pair.target.to_vec(..4), [0; 4]);
}
