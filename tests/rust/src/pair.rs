//! Connected pairs, and stalled ones.

use flatverbs::*;

use crate::{PATIENCE, device};

/// Two connections to each other, and a region that `near` can reach as `remote`.
pub struct Pair {
    /// The device of both.
    pub device: Device,
    /// The side that tests post on.
    pub near: Connection,
    /// Its peer.
    pub far: Connection,
    /// 64 KiB that allow everything.
    pub target: ExposedRegion,
    /// The target, as `near` sees it.
    pub remote: RemoteRegion,
}

impl Pair {
    /// A pair with the default options.
    #[expect(clippy::new_without_default, reason = "it opens a device")]
    pub fn new() -> Self {
        Self::with(ConnectionOptions::new())
    }

    /// A pair with these options on both sides. It dials where the device has no endpoints.
    pub fn with(options: ConnectionOptions) -> Self {
        let device = device();
        let features = device.info().unwrap().features;
        let (near, far) = if features.contains(Features::ENDPOINTS) {
            let [near, far] = [(); 2].map(|()| device.connection(&options).unwrap());
            near.connect(&far.endpoint().unwrap()).unwrap();
            far.connect(&near.endpoint().unwrap()).unwrap();
            (near, far)
        } else {
            let listener = device.listen("127.0.0.1", 0, &options).unwrap();
            let near = device.dial("127.0.0.1", listener.port(), &options, PATIENCE);
            (near.unwrap(), listener.accept(PATIENCE).unwrap())
        };
        let mut access = Access::REMOTE_READ | Access::REMOTE_WRITE;
        access.set(Access::REMOTE_ATOMIC, features.contains(Features::ATOMICS));
        let target = device.alloc_exposed(65536, access).unwrap();
        let remote = target.remote().unwrap();
        Self {
            device,
            near,
            far,
            target,
            remote,
        }
    }

    /// A pair on which nothing that `near` posts can finish until [`resume`](Self::resume): it
    /// waits behind one more message than `far` has room for.
    pub fn stalled(options: ConnectionOptions) -> Self {
        let pair = Self::with(options.recv_depth(2));
        for _ in 0..2 {
            pair.near
                .send_bytes(b"filler")
                .wait_timeout(PATIENCE)
                .unwrap();
        }
        pair.near.send_bytes(b"filler").post().unwrap();
        pair
    }

    /// Ends the stall.
    pub fn resume(&self) {
        for _ in 0..3 {
            assert_eq!(self.far.recv(PATIENCE).unwrap().data, b"filler");
        }
    }

    /// A region that holds these bytes.
    pub fn region(&self, bytes: &[u8]) -> Region {
        self.device.register(bytes.to_vec()).unwrap()
    }
}
