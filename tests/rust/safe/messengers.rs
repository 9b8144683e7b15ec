//! Messages of any size. tests/c/level2 has the protocol's own cases.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::{iter, thread};

use flatverbs::*;

use crate::common::*;
use crate::futures::soon;

const LONG: usize = (2 << 20) + 77;

fn messengers() -> (Messenger, Messenger) {
    let (a, b) = dialled(&device(), &device(), &ConnectionOptions::new());
    (Messenger::new(&a).unwrap(), Messenger::new(&b).unwrap())
}

#[test]
fn both_sides_send_any_size_before_they_receive() {
    let converse = |link: Messenger| {
        for length in [0, 4097, LONG] {
            let (data, mut buffer) = (pattern(length), vec![0; length]);
            link.send(&data, PATIENCE).unwrap();
            assert!(*link.recv(PATIENCE).unwrap() == *data);
            link.send(&data, PATIENCE).unwrap();
            assert_eq!(link.recv_into(&mut buffer, PATIENCE).unwrap(), length);
            assert!(buffer == data);
        }
        link.close(PATIENCE).unwrap();
    };
    let (a, b) = messengers();
    thread::scope(|scope| {
        scope.spawn(|| converse(a));
        converse(b);
    });
}

#[test]
fn parts_keep_their_boundaries_and_outlive_the_messenger() {
    let (a, b) = messengers();
    let parts: [&[u8]; 3] = [b"header", b"", b"body"];
    a.send_multipart(&parts, PATIENCE).unwrap();
    a.send_multipart(&parts[..0], PATIENCE).unwrap();
    fails(b.recv(PATIENCE), ErrorKind::MessageTooLong, &["3 parts"]);
    let mut message = b.recv_multipart(PATIENCE).unwrap();
    assert!(b.recv_multipart(PATIENCE).unwrap().is_empty());
    a.abort();
    b.abort();
    drop((a, b));
    assert!(message.iter().eq(parts));
    message[2].make_ascii_uppercase();
    assert_eq!(&message[2], b"BODY");
}

#[test]
fn a_timeout_withdraws_a_send_and_closing_is_clean_with_any_set_up() {
    let pair = Pair::with(ConnectionOptions::new());
    let a = Messenger::new(&pair.near).unwrap();
    let b = Messenger::with_max_size(&pair.far, LONG as u64).unwrap();
    let data = pattern(LONG + 1);
    fails(a.send(&data[1..], BRIEFLY), ErrorKind::TimedOut, &[]);
    fails(
        a.send(&data, None),
        ErrorKind::MessageTooLong,
        &["max_size"],
    );
    a.send(b"last", PATIENCE).unwrap();
    a.close(PATIENCE).unwrap();
    assert_eq!(*b.recv(PATIENCE).unwrap(), *b"last");
    assert_eq!(b.recv(PATIENCE).unwrap_err().clean(), Some(true));
    b.close(PATIENCE).unwrap();
}

/// Polls a future so many times, while other tasks run, and drops it.
async fn poll_for<T>(turns: usize, future: impl Future<Output = T>) -> Option<T> {
    let mut future = pin!(future);
    for _ in 0..turns {
        let polled = poll_fn(|context| Poll::Ready(future.as_mut().poll(context)));
        if let Poll::Ready(value) = polled.await {
            return Some(value);
        }
        tokio::task::yield_now().await;
    }
    None
}

fn more_and_more() -> impl Iterator<Item = usize> {
    iter::successors(Some(1), |turns| Some(turns + 1 + turns / 4))
}

#[tokio::test]
async fn a_receive_that_is_dropped_at_any_turn_leaves_its_message() {
    let ((a, b), data) = (messengers(), Arc::<[u8]>::from(pattern(LONG)));
    for turns in more_and_more() {
        let (sender, sent) = (a.clone(), Arc::clone(&data));
        let send = tokio::spawn(async move { sender.send_async(sent).await.map(drop) });
        let (buffer, watch) = watched(&vec![0; LONG]);
        if let Some(received) = poll_for(turns, b.recv_into_async(buffer)).await {
            let (mut buffer, length) = received.unwrap();
            assert!(buffer.as_mut()[..length] == *data);
            soon(send).await.unwrap().unwrap();
            break;
        }
        assert!(*soon(b.recv_async()).await.unwrap() == *data);
        soon(send).await.unwrap().unwrap();
        assert!(poll_for(1, b.recv_async()).await.is_none());
        assert!(!watch.is_alive());
    }
}

#[tokio::test]
async fn a_send_that_is_dropped_at_any_turn_is_whole_or_withdrawn() {
    let (a, b) = messengers();
    let receiver = tokio::spawn(async move {
        let (data, mut markers) = (pattern(LONG), 0);
        while let Ok(message) = b.recv_async().await {
            markers += usize::from(*message == *b"marker");
            assert!(*message == *b"marker" || *message == *data);
        }
        b.close_async().await.map(|()| markers)
    });
    let mut markers = 0;
    for turns in more_and_more() {
        let (data, _) = watched(&pattern(LONG));
        if let Some(sent) = poll_for(turns, a.send_async(data)).await {
            sent.unwrap();
            break;
        }
        soon(a.send_async(b"marker")).await.unwrap();
        markers += 1;
    }
    soon(a.close_async()).await.unwrap();
    assert_eq!(soon(receiver).await.unwrap().unwrap(), markers);
}

#[tokio::test]
async fn a_forgotten_future_keeps_the_messenger_that_its_transfer_points_to() {
    let (a, b) = messengers();
    let mut receive = Box::pin(b.recv_async());
    assert!(poll_for(1, receive.as_mut()).await.is_none());
    std::mem::forget(receive);
    drop(b);
    soon(a.send_async(b"still open")).await.unwrap();
    soon(a.connection().drain_async()).await.unwrap();
    assert_eq!(
        a.connection().info().unwrap().state,
        ConnectionState::Connected
    );
    a.abort();
}
