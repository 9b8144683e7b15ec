//! Peers that die, forks and signals. A child is this program again, running the calling test.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::os::unix::thread::JoinHandleExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, thread};

use flatverbs::*;

use crate::common::*;

const ROLE: &str = "FLATVERBS_TEST_CHILD";

/// Starts a test in a process of its own.
fn start_test(name: &str) -> Child {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", "--nocapture", name])
        .env(ROLE, "1")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// Starts this test again in a process of its own. There, it returns `None`.
fn start_child() -> Option<Child> {
    let is_parent = env::var_os(ROLE).is_none();
    is_parent.then(|| start_test(thread::current().name().unwrap()))
}

/// Waits for the child's one test to pass, and returns its standard error.
fn passes(child: Child) -> String {
    let output = child.wait_with_output().unwrap();
    let [report, errors] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(
        output.status.success() && report.contains(" 1 passed;"),
        "{report}{errors}"
    );
    errors
}

/// Runs this test in a process of its own, where it must pass. There, it returns false.
fn ran_alone() -> bool {
    start_child().map(passes).is_some()
}

#[test]
#[should_panic(expected = " 0 passed;")]
fn a_child_that_runs_no_test_has_not_passed() {
    passes(start_test("no_such_test"));
}

#[test]
fn dropping_unfinished_work_is_reported_and_aborting_it_is_not() {
    if let Some(errors) = start_child().map(passes) {
        let lines: Vec<_> = errors.lines().collect();
        assert!(
            matches!(lines[..], [line] if line.contains("lost work")),
            "{errors}"
        );
        return;
    }
    drop(Pair::new());
    Pair::stalled(ConnectionOptions::new()).near.abort();
    Pair::stalled(ConnectionOptions::new()).device.abort();
    drop(Pair::stalled(ConnectionOptions::new()));
}

/// Dials a child that has opened a region to us and then waits forever.
fn dial_child() -> (Child, Device, Connection, RemoteRegion) {
    let (device, options) = (device(), ConnectionOptions::new());
    let Some(mut child) = start_child() else {
        let listener = device.listen("127.0.0.1", 0, &options).unwrap();
        let region = device.alloc_exposed(65536, Access::REMOTE_WRITE).unwrap();
        println!("\nport {}", listener.port());
        let connection = listener.accept(PATIENCE).unwrap();
        connection
            .send_bytes(&region.remote().unwrap().to_bytes())
            .wait()
            .unwrap();
        panic!("the wait ended with {:?}", connection.recv(None));
    };
    let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
    let port = lines
        .find_map(|line| line.unwrap().strip_prefix("port ")?.parse().ok())
        .unwrap();
    let connection = device.dial("127.0.0.1", port, &options, PATIENCE).unwrap();
    let remote = RemoteRegion::from_bytes(&connection.recv(PATIENCE).unwrap().data).unwrap();
    (child, device, connection, remote)
}

#[test]
fn a_peer_killed_mid_transfer_is_named_and_the_buffer_comes_back() {
    let (mut child, device, connection, remote) = dial_child();
    let source = device.register(pattern(65536)).unwrap();
    let offsets = vec![0; 1_000_000];
    let write = connection
        .write_many(source, &remote, Batch::new(&offsets, &offsets, 65536))
        .post()
        .unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let Err(WaitError::Failed(failure)) = write.wait_timeout(Duration::from_secs(10)) else {
        panic!("the write neither can succeed nor may hang");
    };
    assert!(
        failure
            .to_string()
            .contains(&connection.info().unwrap().peer),
        "{failure}"
    );
    assert_eq!(*failure.buffer, *pattern(65536));
}

#[test]
fn ctrl_c_ends_a_blocked_process_and_its_peer_notices() {
    let (mut child, _, connection, _) = dial_child();
    // SAFETY: the process is our child, and has not been waited for.
    assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
    fails(
        connection.recv(Duration::from_secs(10)),
        ErrorKind::PeerClosed,
        &[&connection.info().unwrap().peer],
    );
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
}

#[test]
fn a_forked_child_that_drops_everything_leaves_the_parent_working() {
    // Forking is sound only while no other test holds a lock.
    if ran_alone() {
        return;
    }
    let pair = Pair::stalled(ConnectionOptions::new());
    let write = pair
        .near
        .write(pair.region(&pattern(4096)), &pair.remote, 0)
        .post()
        .unwrap()
        .into_owned();
    // SAFETY: this process runs one test, and the library's objects are inert in the child.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let forked = |error: Error| error.kind() == ErrorKind::WrongProcess;
            let refused = pair.near.recv(None).is_err_and(forked)
                && write.wait().map_err(Error::from).is_err_and(forked);
            let closed = pair.device.close().is_ok();
            drop(pair);
            libc::exit((!(refused && closed)).into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
    pair.resume();
    assert_eq!(*write.wait().unwrap(), *pair.target.to_vec(..4096));
}

#[test]
fn handled_signals_neither_end_a_wait_nor_keep_it_from_timing_out() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing, and no other test uses this signal.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as usize) };
    let waiter = thread::spawn(|| Pair::new().near.recv(Duration::from_millis(200)));
    eventually("the timeout", || {
        // SAFETY: the thread has not been joined.
        unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1) };
        thread::sleep(BRIEFLY);
        waiter.is_finished().then_some(())
    });
    fails(waiter.join().unwrap(), ErrorKind::TimedOut, &[]);
}

#[test]
fn handled_signals_do_not_cut_closing_short() {
    if lacks(Features::ENDPOINTS) {
        return;
    }
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: i32) {
        HANDLED.fetch_add(1, Ordering::Relaxed);
    }
    // SAFETY: the handler only counts, and no other test uses this signal.
    unsafe { libc::signal(libc::SIGUSR2, count as *const () as usize) };
    let closes: [fn(Device, Group) -> Result<()>; 3] = [
        |_, group| group.connection(1)?.close(PATIENCE),
        |_, group| group.close(PATIENCE),
        |device, _| device.close(),
    ];
    for close in closes {
        let options = GroupOptions::new().host("127.0.0.1").private_recvs(true);
        let options = options.connection(ConnectionOptions::new().recv_depth(2));
        let (ours, theirs) = (device(), device());
        let [sender, receiver] =
            [ours.group(0, 2, &options), theirs.group(1, 2, &options)].map(Result::unwrap);
        let addresses = [sender.address().unwrap(), receiver.address().unwrap()];
        sender.join(addresses).unwrap();
        receiver.join(addresses).unwrap();
        let connection = sender.connection(1).unwrap();
        for number in 0..10 {
            connection.send_bytes(&[number]).post().unwrap();
        }

        let closer = thread::spawn(move || close(ours, sender));
        let target = theirs.alloc_exposed(1, Access::REMOTE_WRITE).unwrap();
        crate::closing::until_it_refuses_work(&connection, &target.remote().unwrap());
        let enough = HANDLED.load(Ordering::Relaxed) + 20;
        eventually("20 signals", || {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(closer.as_pthread_t(), libc::SIGUSR2) };
            (closer.is_finished() || HANDLED.load(Ordering::Relaxed) >= enough).then_some(())
        });
        for number in 0..10 {
            assert_eq!(receiver.recv(PATIENCE).unwrap().data, [number]);
        }
        closer.join().unwrap().unwrap();
    }
}

#[tokio::test]
async fn dialling_and_dropping_leave_descriptors_threads_and_registrations_flat() {
    if ran_alone() {
        return;
    }
    let (device, options) = (device(), ConnectionOptions::new().recv_depth(2));
    let listener = device.listen("127.0.0.1", 0, &options).unwrap();
    let cycle = async || {
        let client = device
            .dial_async("127.0.0.1", listener.port(), &options)
            .await
            .unwrap();
        let server = listener.accept_async().await.unwrap();
        client.send(device.alloc(4096).unwrap()).post().unwrap();
        server.recv_async().await.unwrap();
    };
    let entries = |folder| std::fs::read_dir(folder).unwrap().count();
    let usage = || {
        [
            entries("/proc/self/fd"),
            entries("/proc/self/task"),
            device.info().unwrap().registered,
        ]
    };
    cycle().await;
    let first = usage();
    for _ in 0..30 {
        cycle().await;
    }
    // An object or two may be made late or freed late, but a leak would grow with the cycles.
    let last = usage();
    assert!(
        last.iter()
            .zip(first)
            .all(|(&last, first)| last < first + 10),
        "{first:?} became {last:?}"
    );
}
