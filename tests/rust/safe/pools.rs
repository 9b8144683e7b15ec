//! Operations own pieces of a pool.

use flatverbs::*;

use crate::common::*;

#[test]
fn pieces_are_disjoint_and_operations_address_their_own_bytes() {
    let pair = Pair::new();
    pair.target.copy_in(0, &pattern(300));
    let pool = pair.device.alloc(350).unwrap().into_pool(100);
    let reads = [0, 100, 200].map(|at| {
        let piece = pool.take().unwrap();
        pair.near.read(piece, &pair.remote, at).post().unwrap()
    });
    assert!(pool.take().is_none());
    let [first, second, third] = reads.map(|read| read.wait().unwrap());
    assert_eq!([&*first, &*second, &*third].concat(), pattern(300));

    pair.near.send(second.slice(10..20)).wait().unwrap();
    assert_eq!(pair.far.recv(PATIENCE).unwrap().data, pattern(120)[110..]);
    let batch = Batch::new(&[90], &[1000], 10);
    pair.near
        .write_many(third, &pair.remote, batch)
        .wait()
        .unwrap();
    assert_eq!(pair.target.to_vec(1000..1010), pattern(300)[290..]);
}

#[test]
fn an_operation_cannot_reach_into_the_next_piece() {
    let pair = Pair::new();
    pair.target.copy_in(0, &[1; 200]);
    let pool = pair.device.alloc(200).unwrap().into_pool(100);
    let (neighbour, piece) = (pool.take().unwrap(), || pool.take().unwrap());
    let kept = piece();
    drop(neighbour);
    let (near, remote) = (&pair.near, &pair.remote);
    for range in [0..101, 100..101, 101..101, 1..usize::MAX] {
        let read = near.read(piece().slice(range), remote, 0);
        fails(read.wait(), ErrorKind::OutOfBounds, &["100 bytes"]);
    }
    let read = near.read_many(piece(), remote, Batch::new(&[99], &[0], 2));
    fails(read.wait(), ErrorKind::OutOfBounds, &[]);
    assert_eq!(*kept, [0; 100]);
}

#[tokio::test]
async fn a_cancelled_read_keeps_its_piece_from_the_next_user_until_it_has_landed() {
    let pair = Pair::stalled(ConnectionOptions::new());
    pair.target.copy_in(0, b"for user A");
    let pool = pair.device.alloc(10).unwrap().into_pool(10);
    let read = pair.near.read(pool.take().unwrap(), &pair.remote, 0);
    assert!(tokio::time::timeout(BRIEFLY, read).await.is_err());
    assert!(pool.take().is_none());

    // Nothing more is asked of the connection that has the piece.
    pair.resume();
    assert_eq!(*eventually("the piece", || pool.take()), *b"for user A");
}
