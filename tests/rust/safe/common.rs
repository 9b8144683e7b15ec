//! Memory that tells when it is dropped, and checks of errors.

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use flatverbs::*;
pub use flatverbs_tests::{PATIENCE, Pair, device, eventually};

/// A wait that is meant to time out.
pub const BRIEFLY: std::time::Duration = std::time::Duration::from_millis(5);

/// Bytes that are spoilt when they are dropped, so that a device that reads them later is noticed.
pub struct Watched(
    Vec<u8>,
    #[expect(dead_code, reason = "it is only counted")] Arc<()>,
);

pub struct Watch(Weak<()>);

pub fn watched(bytes: &[u8]) -> (Watched, Watch) {
    let life = Arc::new(());
    let watch = Watch(Arc::downgrade(&life));
    (Watched(bytes.to_vec(), life), watch)
}

impl Watch {
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }
}

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl AsMut<[u8]> for Watched {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.fill(0xdd);
        std::hint::black_box(&self.0);
    }
}

/// Bytes without a period of a power of two, so that a misplaced piece is noticed.
pub fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|i| (i % 251) as u8).collect()
}

/// Checks the kind of a failure, and that its message has all the words.
#[track_caller]
pub fn fails<T: Debug>(result: Result<T, impl Into<Error>>, kind: ErrorKind, words: &[&str]) {
    let error = result.map_err(Into::into).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(
            error.to_string().contains(word),
            "{word:?} is not in: {error}"
        );
    }
}

/// Whether the device lacks one of these features. It must then refuse each that it lacks, and that
/// is all that a test which needs them can check there.
pub fn lacks(features: Features) -> bool {
    let lacking = features - device().info().unwrap().features;
    for feature in lacking {
        let pair = Pair::new();
        let refusal: Error = match feature {
            Features::IMMEDIATES => pair.near.send_bytes(b"").imm(1).post().unwrap_err().into(),
            Features::ENDPOINTS => pair.near.endpoint().unwrap_err(),
            Features::ATOMICS => pair
                .device
                .alloc_exposed(8, Access::REMOTE_ATOMIC)
                .unwrap_err(),
            Features::GRANTS => {
                let region = pair.device.alloc_exposed(8, Access::GRANTABLE).unwrap();
                let grant = pair.near.grant(region, Access::REMOTE_READ);
                grant.post().unwrap_err().into()
            }
            _ => panic!("{feature:?} is never refused"),
        };
        assert_eq!(refusal.kind(), ErrorKind::Unsupported, "{refusal}");
    }
    !lacking.is_empty()
}

/// A client on one device, and the server's end on another.
pub fn dialled(
    client: &Device,
    server: &Device,
    options: &ConnectionOptions,
) -> (Connection, Connection) {
    let listener = server.listen("127.0.0.1", 0, options).unwrap();
    let client = client
        .dial("127.0.0.1", listener.port(), options, PATIENCE)
        .unwrap();
    (client, listener.accept(PATIENCE).unwrap())
}
