//! The `tokio` feature.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use flatverbs::*;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::common::*;
use crate::groups::joined;

pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    // The timer's own wake-up would poll the future again, and so hide one that was lost.
    tokio::select! {
        biased;
        () = tokio::time::sleep(PATIENCE) => panic!("a task was never woken"),
        output = future.into_future() => output,
    }
}

#[tokio::test]
async fn dialling_accepting_and_closing_are_awaited_on_one_thread() {
    let (device, options) = (device(), ConnectionOptions::new());
    let listener = device.listen("127.0.0.1", 0, &options).unwrap();
    for host in ["127.0.0.1", "localhost"] {
        let both = async {
            tokio::try_join!(
                listener.accept_async(),
                device.dial_async(host, listener.port(), &options)
            )
        };
        let (server, client) = soon(both).await.unwrap();
        client.send_bytes(b"bye").post().unwrap();
        soon(client.close_async()).await.unwrap();
        assert_eq!(soon(server.recv_async()).await.unwrap().data, b"bye");
        fails(soon(server.recv_async()).await, ErrorKind::PeerClosed, &[]);
    }
}

async fn many_tasks_share_a_connection() {
    if lacks(Features::ATOMICS | Features::IMMEDIATES) {
        return;
    }
    const TASKS: u32 = 16;
    const ROUNDS: u32 = 20;
    let pair = Pair::with(ConnectionOptions::new().recv_depth(4).backlog(4));
    let mut tasks = JoinSet::new();
    for task in 0..TASKS {
        let (near, far, remote) = (pair.near.clone(), pair.far.clone(), pair.remote);
        let mut region = pair.region(b"message");
        tasks.spawn(async move {
            for round in 0..ROUNDS {
                region = near.send(region).imm(task * ROUNDS + round).await.unwrap();
                near.fetch_add(&remote, 0, 1).await.unwrap();
            }
            Vec::new()
        });
        tasks.spawn(async move {
            let mut heard = Vec::new();
            for _ in 0..ROUNDS {
                heard.push(far.recv_async().await.unwrap().imm.unwrap());
            }
            heard
        });
    }
    let mut heard = soon(tasks.join_all()).await.concat();
    heard.sort_unstable();
    assert!(heard.into_iter().eq(0..TASKS * ROUNDS));
    assert_eq!(pair.target.load_u64(0), u64::from(TASKS * ROUNDS));
}

#[tokio::test]
async fn many_tasks_share_a_connection_on_one_thread() {
    many_tasks_share_a_connection().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn many_tasks_share_a_connection_on_several_threads() {
    many_tasks_share_a_connection().await;
}

#[tokio::test]
async fn cancelled_receives_lose_no_message() {
    if lacks(Features::IMMEDIATES) {
        return;
    }
    let pair = Pair::new();
    for imm in 0..20 {
        assert!(
            timeout(Duration::ZERO, pair.far.recv_async())
                .await
                .is_err()
        );
        tokio::select! {
            biased;
            sent = async { tokio::task::yield_now().await; pair.near.send_bytes(b"").imm(imm).wait() } => sent.unwrap(),
            _ = pair.far.recv_async() => panic!("the send ends the race first"),
        }
        assert_eq!(soon(pair.far.recv_async()).await.unwrap().imm, Some(imm));
    }
}

#[tokio::test]
async fn receives_into_a_buffer_are_woken_and_lose_nothing_when_cancelled() {
    let pair = Pair::new();
    let (mut buffer, mut messages) = ([0; 8], Messages::with_capacity(4, 8));
    assert!(
        timeout(BRIEFLY, pair.far.recv_into_async(&mut buffer))
            .await
            .is_err()
    );
    assert!(
        timeout(BRIEFLY, pair.far.recv_many_async(&mut messages))
            .await
            .is_err()
    );
    let send = async |bytes| pair.near.send_bytes(bytes).await.unwrap();

    let one = pair.far.recv_into_async(&mut buffer);
    let (one, ()) = soon(async { tokio::join!(biased; one, send(b"one")) }).await;
    assert_eq!(one.unwrap().data, b"one");
    let many = pair.far.recv_many_async(&mut messages);
    let (many, ()) = soon(async { tokio::join!(biased; many, send(b"two")) }).await;
    assert_eq!(many, Ok(1));
    assert_eq!(messages.iter().next().unwrap().data, b"two");

    soon(send(b"too long!")).await;
    let far = pair.far.clone();
    let spawned = tokio::spawn(async move {
        fails(
            far.recv_into_async(&mut buffer).await,
            ErrorKind::MessageTooLong,
            &[],
        );
        fails(
            far.recv_many_async(&mut messages).await,
            ErrorKind::MessageTooLong,
            &[],
        );
        far.recv_async().await.unwrap().data
    });
    assert_eq!(soon(spawned).await.unwrap(), b"too long!");
}

#[tokio::test]
async fn a_cancelled_write_keeps_its_source_until_it_has_finished() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let (memory, watch) = watched(&pattern(4096));
    let write = pair
        .near
        .write(pair.device.register(memory).unwrap(), &pair.remote, 0);
    assert!(timeout(BRIEFLY, write).await.is_err());
    assert!(watch.is_alive());

    pair.resume();
    soon(pair.near.drain_async()).await.unwrap();
    assert_eq!(pair.target.to_vec(..4096), pattern(4096));
    assert!(!watch.is_alive());
}

#[tokio::test]
async fn a_request_cancelled_while_the_backlog_is_full_is_never_posted() {
    if lacks(Features::ATOMICS) {
        return;
    }
    let pair = Pair::stalled(ConnectionOptions::new().backlog(1));
    assert!(
        timeout(BRIEFLY, pair.near.fetch_add(&pair.remote, 0, 1))
            .await
            .is_err()
    );
    pair.resume();
    assert_eq!(
        soon(pair.near.fetch_add(&pair.remote, 0, 1)).await.unwrap(),
        0
    );
}

#[tokio::test]
async fn an_operation_outlives_a_timeout_and_an_abort_wakes_its_task() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let mut send = pair.near.send(pair.region(b"kept")).post().unwrap();
    assert!(timeout(BRIEFLY, send.finished()).await.is_err());
    let (failure, ()) = soon(async {
        tokio::join!(send.into_future(), async {
            tokio::task::yield_now().await;
            pair.near.abort();
        })
    })
    .await;
    assert_eq!(*failure.unwrap_err().buffer, *b"kept");
}

#[tokio::test]
async fn one_waiter_arming_does_not_swallow_the_message_of_another() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let (first_heard, send) = (Notify::new(), || pair.far.send_bytes(b"").wait().unwrap());
    // The first message wakes both waiters. The second arrives after the receiver has gone back to
    // sleep, and before the drain, which comes last, has armed the descriptor again.
    let receiving = async {
        pair.near.recv_async().await.unwrap();
        first_heard.notify_one();
        pair.near.recv_async().await.unwrap();
        pair.resume();
    };
    let sending = async {
        tokio::task::yield_now().await;
        send();
        first_heard.notified().await;
        send();
    };
    soon(async { tokio::join!(biased; receiving, sending, pair.near.drain_async()) })
        .await
        .2
        .unwrap();
}

#[tokio::test]
async fn idle_tasks_do_not_wake_each_other() {
    let pair = Pair::new();
    let mut tasks = JoinSet::new();
    for _ in 0..8 {
        let far = pair.far.clone();
        tasks.spawn(async move {
            let (mut polls, mut receive) = (
                0,
                pin!(timeout(Duration::from_millis(100), far.recv_async())),
            );
            let counted = poll_fn(|context| {
                polls += 1;
                receive.as_mut().poll(context)
            });
            assert!(counted.await.is_err());
            polls
        });
    }
    let polls = tasks.join_all().await;
    assert!(polls.iter().all(|&polls| polls <= 5), "{polls:?}");
}

/// Spawns tasks, and counts how often they are polled.
#[derive(Default)]
struct Counted {
    tasks: JoinSet<()>,
    polls: Arc<AtomicUsize>,
}

impl Counted {
    fn spawn(&mut self, future: impl Future<Output = ()> + Send + 'static) {
        let (mut future, polls) = (Box::pin(future), Arc::clone(&self.polls));
        self.tasks.spawn(poll_fn(move |context| {
            polls.fetch_add(1, Ordering::Relaxed);
            future.as_mut().poll(context)
        }));
    }

    /// The count, once every task has started.
    async fn polls(&self) -> usize {
        while self.polls.load(Ordering::Relaxed) < self.tasks.len() {
            tokio::task::yield_now().await;
        }
        self.polls.load(Ordering::Relaxed)
    }
}

/// Receives a message that is sent only once the receiver has had to wait.
async fn send_to_a_sleeper(from: &Connection, to: &Connection) {
    let (received, sent) =
        soon(async { tokio::join!(biased; to.recv_async(), from.send_bytes(b"").into_future()) })
            .await;
    received.unwrap();
    sent.unwrap();
}

#[tokio::test]
async fn a_message_from_one_rank_wakes_no_task_of_another() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    const SIZE: u32 = 12;
    let options = ConnectionOptions::new().keepalive(None).recv_depth(16);
    let ranks = joined::<{ SIZE as usize }>(&device(), GroupOptions::new().connection(options));
    soon(ranks[0].connect_all_async()).await.unwrap();
    let (from, to) = (
        ranks[1].connection(0).unwrap(),
        ranks[0].connection(1).unwrap(),
    );
    let mut idle = Counted::default();
    for rank in 2..SIZE {
        let connection = ranks[0].connection(rank).unwrap();
        idle.spawn(async move { assert_eq!(connection.recv_async().await.unwrap().rank, rank) });
    }
    send_to_a_sleeper(&from, &to).await;

    let before = idle.polls().await;
    for _ in 0..20 {
        send_to_a_sleeper(&from, &to).await;
    }
    assert_eq!(idle.polls().await, before);
    for rank in &ranks[2..] {
        soon(rank.connection(0).unwrap().send_bytes(b""))
            .await
            .unwrap();
    }
    soon(idle.tasks.join_all()).await;
}

#[tokio::test]
async fn a_task_that_awaits_an_operation_is_woken_only_when_that_finishes() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let mut senders = Counted::default();
    for _ in 0..50 {
        let send = pair.near.send_bytes(b"").post().unwrap().into_owned();
        senders.spawn(async { send.await.unwrap() });
    }
    assert_eq!(senders.polls().await, 50);
    for _ in 0..53 {
        send_to_a_sleeper(&pair.far, &pair.near).await;
        soon(pair.far.recv_async()).await.unwrap();
    }
    soon(senders.tasks.join_all()).await;
    assert_eq!(senders.polls.load(Ordering::Relaxed), 100);
}

#[tokio::test]
async fn an_await_that_is_always_ready_gives_other_tasks_a_turn() {
    async fn yields(mut ready: impl AsyncFnMut()) {
        let other = tokio::spawn(async {});
        for _ in 0..1000 {
            if other.is_finished() {
                return;
            }
            ready().await;
        }
        panic!("the other task had no turn");
    }
    let pair = Pair::new();
    let write = || pair.near.write_bytes(b"", &pair.remote, 0);
    yields(async || drop(write().post_async().await.unwrap())).await;
    yields(async || drop(write().no_wait().post_async().await.unwrap())).await;
    pair.near.drain(PATIENCE).unwrap();
    yields(async || pair.near.drain_async().await.unwrap()).await;
    yields(async || {
        pair.near.send_bytes(b"").wait().unwrap();
        pair.far.recv_async().await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn draining_and_closing_do_not_wait_for_a_keepalive_probe() {
    let pair = Pair::with(ConnectionOptions::new().keepalive(BRIEFLY));
    soon(pair.near.send_bytes(b"all its work")).await.unwrap();
    pair.far.abort();
    tokio::time::sleep(10 * BRIEFLY).await;
    let mut drain = pin!(pair.near.drain_async());
    let polled = poll_fn(|context| Poll::Ready(drain.as_mut().poll(context))).await;
    assert_eq!(polled, Poll::Ready(Ok(())));
    soon(pair.near.close_async()).await.unwrap();
}

#[tokio::test]
async fn a_cancelled_close_can_be_repeated_and_loses_nothing() {
    let pair = Pair::stalled(ConnectionOptions::new());
    assert!(timeout(BRIEFLY, pair.near.close_async()).await.is_err());
    fails(pair.near.send_bytes(b"late").post(), ErrorKind::Closed, &[]);
    let (closed, ()) =
        soon(async { tokio::join!(biased; pair.near.close_async(), async { pair.resume() }) })
            .await;
    closed.unwrap();
}

#[tokio::test]
async fn closing_a_device_leaves_the_thread_to_the_peer_that_it_waits_for() {
    let (ours, theirs) = (device(), device());
    let (client, server) = dialled(&ours, &theirs, &ConnectionOptions::new().recv_depth(2));
    for number in 0..10 {
        client.send_bytes(&[number]).post().unwrap();
    }
    let reading = async {
        for number in 0..10 {
            assert_eq!(server.recv_async().await.unwrap().data, [number]);
        }
    };
    let (closed, ()) = soon(async { tokio::join!(biased; ours.close_async(), reading) }).await;
    closed.unwrap();
}

#[tokio::test]
async fn a_blocking_waiter_does_not_starve_a_task() {
    let pair = Pair::new();
    let far = pair.far.clone();
    let blocked = tokio::task::spawn_blocking(move || {
        (0..25).for_each(|_| drop(far.recv(PATIENCE).unwrap()))
    });
    let sending = async {
        for _ in 0..50 {
            pair.near.send_bytes(b"").await.unwrap();
            tokio::task::yield_now().await;
        }
    };
    let receiving = async {
        for _ in 0..25 {
            pair.far.recv_async().await.unwrap();
        }
    };
    soon(async { tokio::join!(receiving, sending, blocked) })
        .await
        .2
        .unwrap();
}

#[test]
fn a_connection_moves_to_a_new_runtime() {
    let pair = Pair::new();
    for _ in 0..2 {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let late_send = async {
            tokio::task::yield_now().await;
            pair.near.send_bytes(b"again").await.map_err(Error::from)
        };
        let both = async { tokio::try_join!(pair.far.recv_async(), late_send) };
        assert_eq!(runtime.block_on(soon(both)).unwrap().0.data, b"again");
    }
}

#[tokio::test]
async fn a_group_and_its_connections_are_awaited_together() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let [first, second] = joined(&device(), GroupOptions::new());
    soon(first.connect_all_async()).await.unwrap();
    let (to_second, to_first) = (first.connection(1).unwrap(), second.connection(0).unwrap());
    let mut buffer = [0; 8];
    let (question, answer, ()) = soon(async {
        tokio::join!(
            second.recv_into_async(&mut buffer),
            to_second.recv_async(),
            async {
                to_second.send_bytes(b"ping").await.unwrap();
                to_first.send_bytes(b"pong").await.unwrap();
            }
        )
    })
    .await;
    assert_eq!(
        (question.unwrap().data.to_vec(), answer.unwrap().data),
        (b"ping".to_vec(), b"pong".to_vec())
    );
}

#[tokio::test]
async fn closing_a_group_awaits_each_rank_and_reports_the_one_that_failed() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    let options = GroupOptions::new()
        .private_recvs(true)
        .connection(ConnectionOptions::new().recv_depth(2));
    let [closing, gone, slow] = joined(&device(), options);
    soon(closing.connect_all_async()).await.unwrap();
    for rank in [1, 2] {
        let connection = closing.connection(rank).unwrap();
        for number in 0..10 {
            connection.send_bytes(&[number]).post().unwrap();
        }
    }
    let (closed, ()) = soon(async {
        tokio::join!(biased; closing.close_async(), async {
            gone.abort();
            for number in 0..10 {
                assert_eq!(slow.recv_async().await.unwrap().data, [number]);
            }
        })
    })
    .await;
    fails(closed, ErrorKind::PeerClosed, &["rank 1"]);
    fails(closing.recv(None), ErrorKind::Closed, &[]);
    soon(closing.close_async()).await.unwrap();
}

#[tokio::test]
async fn a_forgotten_future_never_frees_its_buffer_and_holds_up_nobody() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let (memory, watch) = watched(&pattern(5000));
    let region = pair.device.register(memory).unwrap();
    let mut write = pair.near.write(region, &pair.remote, 0).into_future();
    assert!(timeout(BRIEFLY, &mut write).await.is_err());
    std::mem::forget(write);

    let (drained, ()) =
        soon(async { tokio::join!(biased; pair.near.drain_async(), async { pair.resume() }) })
            .await;
    drained.unwrap();
    assert_eq!(pair.target.to_vec(..5000), pattern(5000));
    drop(pair);
    assert!(watch.is_alive());
}

#[test]
fn awaiting_without_a_runtime_panics_and_keeps_the_buffer_until_the_work_is_done() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let (memory, watch) = watched(&pattern(5000));
    let region = pair.device.register(memory).unwrap();
    let mut write = pair.near.write(region, &pair.remote, 0).into_future();
    let poll = move || drop(write.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
    assert!(watch.is_alive());

    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    assert_eq!(pair.target.to_vec(..5000), pattern(5000));
    assert!(!watch.is_alive());
}

/// Polls with a waker that owns `value`, and leaves the future with the only clone of it.
fn poll_owning(future: Pin<&mut impl Future>, value: impl Send + Sync + 'static) {
    struct Owning<T>(T);
    impl<T> Wake for Owning<T> {
        fn wake(self: Arc<Self>) {}
    }
    let waker = Waker::from(Arc::new(Owning(value)));
    assert!(future.poll(&mut Context::from_waker(&waker)).is_pending());
}

/// Some executors drop a task, and so its futures, with its last waker.
#[test]
fn dropping_a_waker_may_drop_another_future_of_the_connection() {
    #[tokio::main(flavor = "current_thread")]
    async fn replace_and_drop_wakers() {
        let pair = Pair::new();
        let mut receive = pin!(pair.far.recv_async());
        for _ in 0..2 {
            let far = pair.far.clone();
            let mut other = Box::pin(async move { far.recv_async().await });
            poll_owning(other.as_mut(), ());
            poll_owning(receive.as_mut(), Mutex::new(other));
        }
    }
    let thread = std::thread::spawn(replace_and_drop_wakers);
    eventually("a deadlock to end", || thread.is_finished().then_some(()));
    thread.join().unwrap();
}

#[tokio::test]
async fn a_panic_just_after_posting_keeps_the_buffer_until_the_work_is_done() {
    struct Panics;
    impl Drop for Panics {
        fn drop(&mut self) {
            panic!("a waker panics as it is dropped");
        }
    }
    let pair = Pair::stalled(ConnectionOptions::new().backlog(1));
    let pool = pair.region(&pattern(1000)).into_pool(1000);
    let mut post = Box::pin(pair.near.send(pool.take().unwrap()).post_async());
    poll_owning(post.as_mut(), Panics);
    // This makes room in the backlog, and leaves none at the peer.
    pair.resume();
    pair.near.drain(PATIENCE).unwrap();
    for _ in 0..2 {
        pair.near.send_bytes(b"filler").wait().unwrap();
    }

    let poll = move || drop(post.as_mut().poll(&mut Context::from_waker(Waker::noop())));
    assert!(catch_unwind(AssertUnwindSafe(poll)).is_err());
    assert_eq!(pair.near.info().unwrap().pending.send, 1);
    assert!(pool.take().is_none());
    pair.near.abort();
}

/// Each of these would stop compiling if a future or an error lost `Send`.
#[tokio::test]
async fn every_kind_of_work_can_be_spawned_and_fail_into_a_boxed_error() {
    if lacks(Features::ATOMICS | Features::GRANTS) {
        return;
    }
    async fn work(pair: Pair) -> Result<u64, Box<dyn std::error::Error + Send + Sync>> {
        let (near, remote) = (&pair.near, &pair.remote);
        let offsets = vec![0, 8];
        let batch = Batch::new(&offsets, &offsets, 8);
        let region = pair.device.register(vec![1_u8; 16])?;
        let region = near.write_many(region, remote, batch).await?;
        let region = near.read_many(region, remote, batch).await?;
        near.send(Arc::new(region)).wait_timeout(PATIENCE)?;
        let grantable = pair.device.alloc_exposed(8, Access::GRANTABLE)?;
        let grant = pair.far.grant(grantable, Access::REMOTE_WRITE).await?;
        near.write_bytes(&[2; 8], &grant.remote(), 0).await?;
        let word = grant.revoke().await?.load_u64(0);
        Ok(word + near.fetch_add(remote, 0, 1).await?)
    }
    let sum = soon(tokio::spawn(work(Pair::new()))).await.unwrap();
    assert_eq!(sum.unwrap(), u64::from_ne_bytes([3; 8]));
}
