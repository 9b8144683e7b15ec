//! Pollers, dialling that retries, and addresses.

use std::collections::{HashMap, HashSet};
use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::{mem, thread};

use flatverbs::*;

use crate::common::*;
use crate::futures::soon;

const HOST: &str = "127.0.0.1";
const NOW: Duration = Duration::ZERO;

struct Server {
    poller: Poller,
    listener: Listener,
    device: Device,
    /// Another device, so that `device` registers only the server's memory.
    clients: Device,
}

impl Server {
    fn new() -> Self {
        Self::with(&PollerOptions::new())
    }

    fn with(options: &PollerOptions) -> Self {
        let (device, clients) = (device(), device());
        let poller = device.poller(options).unwrap();
        let listener = poller.listen(HOST, 0).unwrap();
        Self {
            poller,
            listener,
            device,
            clients,
        }
    }

    /// A client that has room for two unread messages.
    fn dial(&self) -> Connection {
        let options = ConnectionOptions::new().recv_depth(2).send_depth(4);
        let port = self.listener.port();
        self.clients.dial(HOST, port, &options, PATIENCE).unwrap()
    }

    /// A client, and its member.
    fn pair(&self) -> (Connection, Connection) {
        (self.dial(), self.listener.accept(PATIENCE).unwrap())
    }

    #[track_caller]
    fn expect(&self, member: &Connection, expected: Ready) {
        match &self.poller.wait(PATIENCE).unwrap()[..] {
            [PollEvent::Member(found, ready)] => {
                assert_eq!((found.id(), *ready), (member.id(), expected))
            }
            other => panic!("{other:?}"),
        }
    }

    #[track_caller]
    fn expect_nothing(&self) {
        let events = self.poller.wait(BRIEFLY).unwrap();
        assert!(events.is_empty(), "{events:?}");
    }
}

/// Leaves a send on `member` that cannot finish until its client reads. Its buffer is watched.
fn stall(server: &Server, member: &Connection) -> Watch {
    for _ in 0..2 {
        member.send_bytes(b"filler").wait_timeout(PATIENCE).unwrap();
    }
    let (bytes, watch) = watched(&pattern(1000));
    let region = Arc::new(server.device.register(bytes).unwrap());
    member.send(region).post().unwrap();
    watch
}

fn echo(members: &mut HashMap<usize, Connection>, events: Vec<PollEvent>) {
    for event in events {
        match event {
            PollEvent::Client(listener) => {
                let member = listener.accept(NOW).unwrap();
                assert!(members.insert(member.id(), member).is_none());
            }
            PollEvent::Member(member, ready) if ready.contains(Ready::MESSAGE) => {
                member
                    .send_bytes(&member.recv(NOW).unwrap().data)
                    .post()
                    .unwrap();
            }
            PollEvent::Member(member, _) => {
                member.abort();
                assert!(members.remove(&member.id()).is_some());
            }
        }
    }
}

fn ask_and_leave(server: &Server) {
    let clients = [(); 4].map(|()| server.dial());
    for round in 0..5 {
        for (index, client) in clients.iter().enumerate() {
            client.send_bytes(&[index as u8, round]).wait().unwrap();
        }
        for (index, client) in clients.iter().enumerate() {
            assert_eq!(client.recv(PATIENCE).unwrap().data, [index as u8, round]);
        }
    }
}

#[test]
fn one_thread_echoes_for_all_with_shared_or_private_buffers() {
    for private in [false, true] {
        let server = Server::with(&PollerOptions::new().private_recvs(private));
        thread::scope(|scope| {
            scope.spawn(|| ask_and_leave(&server));
            let mut members = HashMap::new();
            while {
                echo(&mut members, server.poller.wait(PATIENCE).unwrap());
                !members.is_empty()
            } {}
        });
    }
}

#[test]
fn a_member_registers_memory_only_with_private_buffers() {
    for private in [false, true] {
        let server = Server::with(&PollerOptions::new().private_recvs(private));
        let _first = server.pair();
        let before = server.device.info().unwrap();
        let _more = [(); 4].map(|()| server.pair());
        let has_grown = server.device.info().unwrap().registered > before.registered;
        assert_eq!(
            has_grown,
            private || !before.features.contains(Features::SHARED_RECVS)
        );
    }
}

#[test]
fn events_stay_until_they_are_dealt_with() {
    let server = Server::new();
    server.expect_nothing();
    let client = server.dial();
    for _ in 0..2 {
        let events = server.poller.wait(PATIENCE).unwrap();
        assert!(
            matches!(&events[..], [PollEvent::Client(found)] if found.port() == server.listener.port())
        );
    }
    let member = server.listener.accept(NOW).unwrap();
    client.send_bytes(b"hello").wait().unwrap();
    server.expect(&member, Ready::MESSAGE);
    server.expect(&member, Ready::MESSAGE);
    assert_eq!(member.recv(NOW).unwrap().data, b"hello");
    server.expect_nothing();

    client.close(PATIENCE).unwrap();
    server.expect(&member, Ready::ENDED);
    server.expect(&member, Ready::ENDED);
    drop(member);
    server.expect_nothing();
}

#[test]
fn finished_work_is_reported_once_and_only_when_asked_for() {
    let server = Server::new();
    let (client, member) = server.pair();
    server.poller.watch_finished(&member, true).unwrap();
    member.send_bytes(b"one").post().unwrap();
    server.expect(&member, Ready::FINISHED);
    server.expect_nothing();

    server.poller.watch_finished(&member, false).unwrap();
    member.send_bytes(b"two").wait().unwrap();
    server.expect_nothing();
    for stranger in [client, Server::new().poller.connection().unwrap()] {
        let watched = server.poller.watch_finished(&stranger, true);
        fails(watched, ErrorKind::InvalidInput, &["not this poller's"]);
    }
}

#[test]
fn the_descriptor_is_readable_when_there_is_an_event() {
    let server = Server::new();
    let is_readable = |timeout: Duration| {
        let (fd, events) = (server.poller.as_fd().as_raw_fd(), libc::POLLIN);
        let mut entry = libc::pollfd {
            fd,
            events,
            revents: 0,
        };
        // SAFETY: there is one entry.
        unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) == 1 }
    };
    let (client, member) = server.pair();
    eventually("quiet", || {
        server.poller.wait(NOW).unwrap();
        (!is_readable(NOW)).then_some(())
    });
    client.send_bytes(b"hello").wait().unwrap();
    assert!(is_readable(PATIENCE));
    server.expect(&member, Ready::MESSAGE);
}

#[test]
fn members_and_listeners_may_be_dropped_while_another_thread_waits() {
    let server = Server::new();
    thread::scope(|scope| {
        let waiting = scope.spawn(|| {
            loop {
                match server.poller.wait(None) {
                    Ok(events) => drop(format!("{events:?}")),
                    Err(error) => return error.kind(),
                }
                thread::yield_now();
            }
        });
        for _ in 0..10 {
            let listener = server.poller.listen(HOST, 0).unwrap();
            let client = server.poller.dial(HOST, listener.port(), PATIENCE).unwrap();
            client.send_bytes(b"unread").wait().unwrap();
            drop(listener.accept(PATIENCE).unwrap());
            fails(client.recv(PATIENCE), ErrorKind::PeerClosed, &[]);
        }
        server.poller.close(PATIENCE).unwrap();
        assert_eq!(waiting.join().unwrap(), ErrorKind::Closed);
    });
    assert_eq!(format!("{:?}", server.poller), "Poller(0 members)");
}

#[test]
fn a_member_keeps_its_poller_open_and_the_last_frees_it() {
    let server = Server::new();
    let ((client, member), device) = (server.pair(), server.device.clone());
    drop(server);
    client.send_bytes(b"hello").wait().unwrap();
    assert_eq!(member.recv(PATIENCE).unwrap().data, b"hello");
    drop(member);
    assert_eq!(client.recv(PATIENCE).unwrap_err().clean(), Some(true));
    assert_eq!(device.info().unwrap().registered, 0);
}

#[test]
fn closing_reports_lost_work_and_frees_its_buffers() {
    let server = Server::new();
    let (_client, member) = server.pair();
    let watch = stall(&server, &member);
    assert!(watch.is_alive());
    fails(server.poller.close(BRIEFLY), ErrorKind::TimedOut, &[]);
    assert!(!watch.is_alive());
    fails(member.recv(NOW), ErrorKind::Closed, &[]);
    fails(server.listener.accept(NOW), ErrorKind::Closed, &[]);
    fails(server.poller.connection(), ErrorKind::Closed, &[]);
}

#[test]
fn dialling_retries_until_the_server_starts() {
    let device = device();
    // Tests that run meanwhile take their ports on another address.
    let (host, plain) = ("127.0.0.2", ConnectionOptions::new());
    let port = device.listen(host, 0, &plain).unwrap().port();
    let refused = device.dial(host, port, &plain, PATIENCE).unwrap_err();
    assert_eq!(refused.errno(), libc::ECONNREFUSED);

    let patient = ConnectionOptions::new().retry_for(PATIENCE);
    let lone = device.connection(&patient).unwrap();
    let poller = device.poller(&PollerOptions::new().connection(patient));
    let clients = [lone, poller.unwrap().connection().unwrap()];
    for client in &clients {
        client.dial(host, port).unwrap();
        fails(
            client.wait_connected(10 * BRIEFLY),
            ErrorKind::TimedOut,
            &[],
        );
    }
    let _listener = device.listen(host, port, &plain).unwrap();
    for client in &clients {
        client.wait_connected(PATIENCE).unwrap();
    }
}

#[test]
fn both_ends_agree_on_their_addresses() {
    let server = Server::new();
    let address = server.listener.address();
    assert_eq!(address.port(), server.listener.port());
    // On iWARP, loopback stands for the port's own address, and no endpoints are exchanged.
    if !lacks(Features::ENDPOINTS) {
        assert_eq!(address.ip(), Ipv4Addr::LOCALHOST);
        assert_eq!(Pair::new().near.peer_address(), None);
    }
    let (client, member) = server.pair();
    assert_eq!(
        [client.peer_address(), member.local_address()],
        [Some(address); 2]
    );
    assert_eq!(
        member.peer_address().unwrap(),
        client.local_address().unwrap()
    );

    let host = server.device.host().unwrap();
    let ip = server.poller.listen(&host, 0).unwrap().address().ip();
    assert!(!ip.is_unspecified() && host.starts_with(&ip.to_string()));
}

#[tokio::test]
async fn one_task_echoes_for_all_and_an_abort_wakes_it() {
    let server = Arc::new(Server::new());
    let asking = Arc::clone(&server);
    let asking = thread::spawn(move || ask_and_leave(&asking));
    let mut members = HashMap::new();
    while {
        echo(
            &mut members,
            soon(server.poller.wait_async()).await.unwrap(),
        );
        !members.is_empty()
    } {}
    asking.join().unwrap();

    let poller = server.poller.clone();
    let waiting = tokio::spawn(async move { poller.wait_async().await });
    tokio::time::sleep(BRIEFLY).await;
    server.poller.abort();
    fails(soon(waiting).await.unwrap(), ErrorKind::Closed, &[]);
}

#[tokio::test]
async fn a_message_for_one_member_wakes_no_task_of_another() {
    let server = Server::new();
    let (_silent, idle) = server.pair();
    let (polls, aborted) = (Arc::new(AtomicUsize::new(0)), idle.clone());
    let counted = Arc::clone(&polls);
    let waiting = tokio::spawn(async move {
        let mut receiving = pin!(idle.recv_async());
        poll_fn(|context| {
            counted.fetch_add(1, Ordering::Relaxed);
            receiving.as_mut().poll(context)
        })
        .await
    });
    let dialling = server.poller.dial_async(HOST, server.listener.port());
    let both = async { tokio::try_join!(dialling, server.listener.accept_async()) };
    let (near, far) = soon(both).await.unwrap();
    assert_eq!(
        HashSet::from([&near, &far, &aborted].map(Connection::id)).len(),
        3
    );
    for round in 0..30 {
        let message = [round];
        let both = async { tokio::join!(far.recv_async(), near.send_bytes(&message).post_async()) };
        assert_eq!(soon(both).await.0.unwrap().data, message);
    }
    assert!(polls.load(Ordering::Relaxed) <= 3, "{polls:?}");
    aborted.abort();
    fails(soon(waiting).await.unwrap(), ErrorKind::Closed, &[]);
}

#[tokio::test]
async fn a_leaked_future_does_not_outlive_its_member() {
    let server = Server::new();
    let (_gone, leaky) = server.pair();
    let (client, member) = server.pair();
    let task = Arc::new(Task);
    let mut receiving = Box::pin(leaky.recv_async());
    let waker = Waker::from(Arc::clone(&task));
    assert!(
        receiving
            .as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    mem::forget(receiving);
    drop((leaky, waker));
    assert_eq!(Arc::strong_count(&task), 1);

    let both = async {
        tokio::join!(
            member.recv_async(),
            client.send_bytes(b"hello").post_async()
        )
    };
    assert_eq!(soon(both).await.0.unwrap().data, b"hello");

    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
}

#[tokio::test]
async fn closing_is_awaited_and_a_stalled_member_holds_up_no_other() {
    let server = Server::new();
    let ((slow, stalled), (quick, _member)) = (server.pair(), server.pair());
    let watch = stall(&server, &stalled);
    let poller = server.poller.clone();
    let closing = tokio::spawn(async move { poller.close_async().await });
    assert_eq!(
        soon(quick.recv_async()).await.unwrap_err().clean(),
        Some(true)
    );
    assert!(!closing.is_finished());
    for length in [6, 6, 1000] {
        assert_eq!(soon(slow.recv_async()).await.unwrap().length, length);
    }
    soon(closing).await.unwrap().unwrap();
    assert!(!watch.is_alive());
}
