//! The kinds of region, and grants.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use flatverbs::*;

use crate::common::*;

#[test]
fn regions_that_lend_references_refuse_access_that_would_race() {
    let device = device();
    for access in [
        Access::REMOTE_WRITE,
        Access::REMOTE_ATOMIC,
        Access::GRANTABLE,
        Access::SHARED,
        Access::from_bits_retain(1 << 30),
    ] {
        fails(
            device.alloc_with(8, access),
            ErrorKind::InvalidInput,
            &["ExposedRegion"],
        );
        fails(
            device.register_read_only([0; 8], access),
            ErrorKind::InvalidInput,
            &["ExposedRegion"],
        );
        assert_eq!(
            device.register_with(vec![1, 2], access).unwrap_err().buffer,
            [1, 2]
        );
    }
    fails(
        device.alloc_with(8, Access::REMOTE_READ),
        ErrorKind::InvalidInput,
        &["REMOTE_READ"],
    );
    assert_eq!(
        *device.alloc_with(8, Access::RELAXED_ORDERING).unwrap(),
        [0; 8]
    );
}

#[test]
fn an_array_keeps_its_address_when_its_region_moves() {
    let pair = Pair::new();
    pair.target.copy_in(0, b"moved");
    let region = vec![pair.device.register([0_u8; 5]).unwrap()]
        .pop()
        .unwrap();
    let region = pair.near.read(region, &pair.remote, 0).wait().unwrap();
    let region = region.into_inner::<Vec<u8>>().unwrap_err();
    assert_eq!(&region.into_inner::<[u8; 5]>().unwrap(), b"moved");
}

#[test]
fn a_read_only_region_is_a_source_and_can_be_read_by_peers() {
    let pair = Pair::new();
    let bytes: Arc<[u8]> = pattern(1000).into();
    let region = pair
        .device
        .register_read_only(bytes.clone(), Access::REMOTE_READ)
        .unwrap();
    pair.near
        .write(region.slice(500..), &pair.remote, 0)
        .wait()
        .unwrap();
    assert_eq!(pair.target.to_vec(..500), region[500..]);
    let remote = region.remote().unwrap();
    let copy = pair.far.read(pair.device.alloc(1000).unwrap(), &remote, 0);
    let copy = copy.wait().unwrap();
    assert_eq!(*copy, *bytes);

    region.close().unwrap();
    let refused = pair.far.read(copy, &remote, 0).wait();
    fails(refused, ErrorKind::RequestFailed, &["read"]);
    let clone = region.clone();
    drop(region.into_inner::<Arc<[u8]>>().unwrap_err());
    assert!(Arc::ptr_eq(&clone.into_inner().unwrap(), &bytes));
}

#[test]
fn an_exposed_region_returns_its_memory_only_when_nobody_can_write_it() {
    let pair = Pair::new();
    let region = pair
        .device
        .register_exposed(vec![0_u8; 4], Access::REMOTE_WRITE)
        .unwrap();
    let (remote, clone) = (region.remote().unwrap(), region.clone());
    let region = region.into_inner::<Vec<u8>>().unwrap_err();
    pair.near.write_bytes(b"mine", &remote, 0).wait().unwrap();
    drop(clone);

    let memory: Vec<u8> = region.into_inner().unwrap();
    fails(
        pair.near.write_bytes(b"late", &remote, 0).wait(),
        ErrorKind::RequestFailed,
        &[],
    );
    assert_eq!(memory, b"mine");
}

#[test]
fn copies_outside_an_exposed_region_panic() {
    let region = device().alloc_exposed(16, Access::empty()).unwrap();
    let misuses: [fn(&ExposedRegion); 7] = [
        |region| region.copy_in(15, b"ab"),
        |region| region.copy_in(usize::MAX, b"ab"),
        |region| region.copy_out(17, &mut []),
        |region| drop(region.to_vec(..=usize::MAX)),
        |region| drop(region.to_vec(17..)),
        |region| region.store_u64(4, 1),
        |region| region.store_u64(16, 1),
    ];
    for (index, misuse) in misuses.iter().enumerate() {
        assert!(
            catch_unwind(AssertUnwindSafe(|| misuse(&region))).is_err(),
            "misuse {index}"
        );
    }
    assert_eq!(region.to_vec(..), [0; 16]);
}

#[test]
fn empty_regions_work() {
    let pair = Pair::new();
    for region in [pair.region(b""), pair.device.alloc(0).unwrap()] {
        assert!(pair.near.send(region).wait().unwrap().is_empty());
        assert_eq!(pair.far.recv(PATIENCE).unwrap().length, 0);
    }
}

#[test]
fn a_region_in_use_does_not_close() {
    let pair = Pair::stalled(ConnectionOptions::new());
    let source = pair.device.alloc_exposed(4096, Access::empty()).unwrap();
    let write = pair
        .near
        .write(source.clone(), &pair.remote, 0)
        .post()
        .unwrap();
    fails(source.close(), ErrorKind::Busy, &[]);
    pair.resume();
    write.wait().unwrap();
    source.close().unwrap();
    fails(
        pair.near.send(source).post(),
        ErrorKind::Closed,
        &["region"],
    );
}

#[test]
fn memory_registered_by_address_is_written_and_read() {
    let pair = Pair::new();
    let mut memory = pattern(4096);
    // SAFETY: the vector is not touched until the region is closed.
    let region = unsafe {
        pair.device
            .register_address(memory.as_mut_ptr() as u64, 4096, Access::empty())
    }
    .unwrap();
    pair.near
        .write(region.slice(..4), &pair.remote, 0)
        .post()
        .unwrap();
    pair.near
        .read(region.slice(100..104), &pair.remote, 0)
        .wait()
        .unwrap();
    region.close().unwrap();
    assert_eq!(memory[100..104], [0, 1, 2, 3]);
}

#[test]
fn scattered_pages_are_one_remote_range() {
    const PAGE: usize = 65536; // a multiple of every system's
    let pair = Pair::new();
    let pool = pair.device.alloc_exposed(3 * PAGE, Access::SHARED).unwrap();
    let pages = pair
        .device
        .register_pages(&pool, &[2 * PAGE, 0], PAGE, 1 << 32, Access::REMOTE_WRITE)
        .unwrap();
    let remote = pages.remote().unwrap();
    assert_eq!((remote.address(), remote.len()), (1 << 32, 2 * PAGE));
    pair.near
        .write_bytes(b"seam", &remote, PAGE - 2)
        .wait()
        .unwrap();
    assert_eq!(
        [pool.to_vec(3 * PAGE - 2..), pool.to_vec(..2)].concat(),
        b"seam"
    );
    drop(pool);
    assert_eq!(pages.to_vec(PAGE - 2..PAGE + 2), b"seam");
}

#[test]
fn pages_must_lie_in_a_pool_that_the_library_allocated() {
    let device = device();
    let pages =
        |pool, offset| device.register_pages(pool, &[offset], 65536, 0, Access::REMOTE_WRITE);
    let pool = device.alloc_exposed(65536, Access::SHARED).unwrap();
    fails(pages(&pool, 65536), ErrorKind::OutOfBounds, &["65536"]);
    fails(
        pages(&pool, 0_usize.wrapping_sub(65536)),
        ErrorKind::OutOfBounds,
        &[],
    );
    let borrowed = device
        .register_exposed(vec![0; 65536], Access::empty())
        .unwrap();
    fails(pages(&borrowed, 0), ErrorKind::InvalidInput, &["SHARED"]);
}

/// Grants `near` bytes 100 to 200 of a new region, and shows that it can write them.
fn granted(pair: &Pair) -> (Grant, Watch) {
    let (memory, watch) = watched(&[0; 4096]);
    let region = pair
        .device
        .register_exposed(memory, Access::GRANTABLE)
        .unwrap();
    let granting = pair
        .far
        .grant(region.slice(100..200), Access::REMOTE_WRITE)
        .post()
        .unwrap();
    pair.far
        .send_bytes(&granting.remote().to_bytes())
        .wait()
        .unwrap();
    let remote = RemoteRegion::from_bytes(&pair.near.recv(PATIENCE).unwrap().data).unwrap();
    assert_eq!(remote.len(), 100);
    pair.near
        .write_bytes(b"granted", &remote, 0)
        .wait()
        .unwrap();
    assert_eq!(region.to_vec(100..107), b"granted");
    (granting.wait().unwrap(), watch)
}

#[test]
fn revoking_ends_the_access_and_returns_the_region() {
    if lacks(Features::GRANTS) {
        return;
    }
    let pair = Pair::new();
    let (grant, _) = granted(&pair);
    let remote = grant.remote();
    let region = grant.revoke().wait().unwrap();
    fails(
        pair.near.write_bytes(b"revoked", &remote, 0).wait(),
        ErrorKind::RequestFailed,
        &[],
    );
    assert_eq!(region.to_vec(100..107), b"granted");
}

#[test]
fn a_connection_grants_again_after_revoking_with_a_new_key() {
    if lacks(Features::GRANTS) {
        return;
    }
    let pair = Pair::new();
    let keys = [(); 3].map(|()| {
        let (grant, _) = granted(&pair);
        let key = grant.remote().rkey();
        grant.revoke().wait().unwrap();
        key
    });
    assert!(keys[0] != keys[1] && keys[1] != keys[2], "{keys:?}");
}

#[test]
fn dropping_a_grant_revokes_it_and_then_frees_the_region() {
    if lacks(Features::GRANTS) {
        return;
    }
    let pair = Pair::new();
    let (grant, watch) = granted(&pair);
    let remote = grant.remote();
    assert!(watch.is_alive());
    drop(grant);
    pair.far.drain(PATIENCE).unwrap();
    assert!(!watch.is_alive());
    fails(
        pair.near.write_bytes(b"revoked", &remote, 0).wait(),
        ErrorKind::RequestFailed,
        &[],
    );
}

#[test]
fn a_grant_dropped_after_its_connection_has_ended_frees_the_region() {
    if lacks(Features::GRANTS) {
        return;
    }
    let pair = Pair::new();
    let (grant, watch) = granted(&pair);
    pair.far.abort();
    drop(grant);
    assert!(!watch.is_alive());
}

#[test]
fn a_grant_dropped_while_the_backlog_is_full_is_revoked() {
    if lacks(Features::GRANTS) {
        return;
    }
    let options = ConnectionOptions::new().backlog(1).recv_depth(2);
    let pair = Pair::with(options.post_timeout(BRIEFLY));
    let (grant, watch) = granted(&pair);
    let remote = grant.remote();
    for _ in 0..2 {
        pair.far.send_bytes(b"unread").wait().unwrap();
    }
    pair.far.send_bytes(b"unread").post().unwrap();
    fails(
        pair.far.send_bytes(b"").no_wait().post(),
        ErrorKind::WouldBlock,
        &[],
    );
    drop(grant);

    for _ in 0..3 {
        pair.near.recv(PATIENCE).unwrap();
    }
    pair.far.drain(PATIENCE).unwrap();
    assert!(!watch.is_alive());
    let write = pair.near.write_bytes(b"revoked", &remote, 0).wait();
    fails(write, ErrorKind::RequestFailed, &[]);
}

#[test]
fn neither_debug_nor_an_error_shows_a_key() {
    let pair = Pair::new();
    let key = 0x5ec2_e7ab;
    let fields = sys::fv_remote_region {
        rkey: key,
        ..pair.remote.into()
    };
    let remote = RemoteRegion::try_from(fields).unwrap();
    let write = pair.near.write_bytes(b"x", &remote, 0);
    let mut shown = format!("{fields:?} {remote:?} {write:?} ");
    shown += &format!("{:?}", write.wait().unwrap_err());
    for secret in [format!("{key}"), format!("{key:x}")] {
        assert!(!shown.contains(&secret), "{shown}");
    }
}
