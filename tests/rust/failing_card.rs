//! A card that fails or is removed, under `tests/testbed/fakecard mlx5`. That hits the whole
//! process, so this program has one test.

use std::ffi::CStr;
use std::time::Duration;

use flatverbs::*;
use flatverbs_tests::{PATIENCE, Pair};

fn call_the_rig(name: &CStr) {
    // SAFETY: the name is a C string.
    let function = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    assert!(!function.is_null(), "this needs tests/testbed/fakecard");
    // SAFETY: the rig's functions of these names take and return nothing.
    unsafe { std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(function)() }
}

#[tokio::test]
#[ignore = "needs a pretended card"]
async fn every_task_wakes_with_the_cards_name_and_closing_succeeds() {
    for ending in [c"fakecard_fail_device", c"fakecard_remove_device"] {
        let pair = Pair::stalled(ConnectionOptions::new());
        let (device, options) = (&pair.device, ConnectionOptions::new());
        let name = device.info().unwrap().name;
        let listener = device.listen("127.0.0.1", 0, &options).unwrap();
        let group = device.group(0, 2, &GroupOptions::new()).unwrap();
        let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let port = mute.local_addr().unwrap().port();
        let all = async {
            tokio::join!(
                async { Error::from(pair.near.send(pair.region(b"x")).await.unwrap_err()) },
                async { pair.near.drain_async().await.unwrap_err() },
                async { pair.near.recv_async().await.unwrap_err() },
                async { listener.accept_async().await.unwrap_err() },
                async { group.recv_async().await.unwrap_err() },
                async {
                    device
                        .dial_async("127.0.0.1", port, &options)
                        .await
                        .unwrap_err()
                },
                async {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    call_the_rig(ending);
                }
            )
        };
        let (send, drain, recv, accept, any, dial, ()) =
            tokio::time::timeout(PATIENCE, all).await.unwrap();
        for error in [send, drain, recv, accept, any, dial] {
            assert_ne!(error.kind(), ErrorKind::PeerClosed, "{error}");
            assert!(error.to_string().contains(&name), "{error}");
        }
        device.close().unwrap();
    }
}
