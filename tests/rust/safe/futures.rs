//! The `tokio` feature.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use flatverbs::*;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::common::*;
use crate::groups::joined;

async fn soon<F: IntoFuture>(future: F) -> F::Output {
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
    let [first, second] = joined(&device(), GroupOptions::new());
    soon(first.connect_all_async()).await.unwrap();
    let (to_second, to_first) = (first.connection(1).unwrap(), second.connection(0).unwrap());
    let (question, answer, ()) = soon(async {
        tokio::join!(second.recv_async(), to_second.recv_async(), async {
            to_second.send_bytes(b"ping").await.unwrap();
            to_first.send_bytes(b"pong").await.unwrap();
        })
    })
    .await;
    assert_eq!(
        (question.unwrap().data, answer.unwrap().data),
        (b"ping".to_vec(), b"pong".to_vec())
    );
}

#[tokio::test]
async fn closing_a_group_awaits_each_rank_and_reports_the_one_that_failed() {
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

/// Each of these would stop compiling if a future or an error lost `Send`.
#[tokio::test]
async fn every_kind_of_work_can_be_spawned_and_fail_into_a_boxed_error() {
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
