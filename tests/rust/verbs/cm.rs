//! rdma_cm and multicast, on soft0 and on the test bed's own addresses.

use std::ffi::c_void;
use std::net::Ipv4Addr;
use std::process::{Child, Command};
use std::ptr::{null, null_mut};

use flatverbs_sys::*;
use flatverbs_tests::eventually;
use flatverbs_tests::rig::*;

/// The test bed's 192.0.2.`last`, or loopback on soft0.
fn host(last: u8) -> Ipv4Addr {
    if on_soft0() {
        Ipv4Addr::LOCALHOST
    } else {
        Ipv4Addr::new(192, 0, 2, last)
    }
}

fn on_soft0() -> bool {
    std::env::var("FLATVERBS_DEVICE").is_ok_and(|name| name == "soft0")
}

struct Address(libc::sockaddr_in);

impl Address {
    /// The port is in network order.
    fn new(host: Ipv4Addr, sin_port: u16) -> Self {
        let sin_addr = libc::in_addr {
            s_addr: host.to_bits().to_be(),
        };
        Self(libc::sockaddr_in {
            sin_family: libc::AF_INET as u16,
            sin_port,
            sin_addr,
            sin_zero: [0; 8],
        })
    }

    fn as_ptr(&self) -> *const c_void {
        (&raw const self.0).cast()
    }
}

/// An id, with the channel that its events come on.
#[derive(Clone, Copy)]
struct Id(*mut fv_cm_id);

impl Id {
    fn new(rig: &Rig, port_space: u32) -> Self {
        let mut channel = null_mut();
        // SAFETY: the rig destroys the id, and then its channel.
        unsafe {
            ok(fv_cm_create_event_channel(&mut channel));
            rig.defer(move || fv_cm_destroy_event_channel(channel));
            Self(rig.own(
                |out| fv_cm_create_id(channel, null_mut(), port_space, out),
                fv_cm_destroy_id,
            ))
        }
    }

    /// Takes the next event, and lets `read` see it.
    #[track_caller]
    fn next<T>(self, read: impl FnOnce(&fv_cm_event) -> T) -> T {
        let mut event = null_mut();
        // SAFETY: the id is the rig's, and the event is lent until it is acknowledged.
        unsafe {
            await_readable(fv_cm_event_channel_fd(fv_cm_id_channel(self.0)));
            ok(fv_cm_get_cm_event(fv_cm_id_channel(self.0), &mut event));
            let value = read(&*event);
            ok(fv_cm_ack_cm_event(event));
            value
        }
    }

    /// As [`next`](Self::next), for an event that must be of this kind.
    #[track_caller]
    fn expect<T>(self, kind: u32, read: impl FnOnce(&fv_cm_event) -> T) -> T {
        self.next(|event| {
            assert_eq!(event.event, kind, "status {}", event.status);
            read(event)
        })
    }

    fn with_qp(self, rig: &Rig) -> Side {
        let id = self.0;
        // SAFETY: the id is the rig's, and its context is librdmacm's, which never closes.
        unsafe {
            let context = fv_cm_id_verbs(id);
            let pd = rig.own(|out| fv_alloc_pd(context, out), fv_dealloc_pd);
            let cq = rig.own(
                |out| fv_create_cq(context, 16, null_mut(), null_mut(), 0, out),
                fv_destroy_cq,
            );
            let memory = rig.memory_in(pd);
            let mut init = fv_qp_init {
                send_cq: cq,
                recv_cq: cq,
                pd,
                ..rig.qp_init(fv_cm_id_qp_type(id))
            };
            ok(fv_cm_create_qp(id, pd, &mut init));
            rig.defer(move || fv_cm_destroy_qp(id));
            let qp = fv_cm_id_qp(id);
            Side {
                qp,
                cq,
                number: fv_qp_num(qp),
                memory,
            }
        }
    }
}

fn carrying(data: &'static [u8]) -> fv_cm_conn_param {
    let (private_data, private_data_len) = (data.as_ptr().cast(), data.len() as u8);
    fv_cm_conn_param {
        private_data,
        private_data_len,
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: 6,
        rnr_retry_count: 7,
        ..Default::default()
    }
}

/// The private data of a connection's event, without its padding.
fn private_data(event: &fv_cm_event) -> Vec<u8> {
    // SAFETY: the event is a connection's, and lends its data.
    let padded: &[u8] = unsafe {
        let param = event.param.conn;
        std::slice::from_raw_parts(param.private_data.cast(), param.private_data_len.into())
    };
    padded
        .iter()
        .copied()
        .take_while(|&byte| byte != 0)
        .collect()
}

/// Returns an id that listens on rxe0, and its port in network order.
fn listen(rig: &Rig) -> (Id, u16) {
    let listener = Id::new(rig, FV_CM_PS_TCP);
    // SAFETY: the id is the rig's, and the address outlives its call.
    unsafe {
        ok(fv_cm_bind_addr(
            listener.0,
            Address::new(host(1), 0).as_ptr(),
        ));
        ok(fv_cm_listen(listener.0, 1));
        (listener, fv_cm_get_src_port(listener.0))
    }
}

/// Sends a connection request to that port of rxe0. Returns the client and its queue pair.
fn dial(rig: &Rig, port: u16, data: &'static [u8]) -> (Id, Side) {
    let (client, address) = (Id::new(rig, FV_CM_PS_TCP), Address::new(host(1), port));
    // SAFETY: the id is the rig's, and the address outlives its call.
    unsafe {
        ok(fv_cm_resolve_addr(
            client.0,
            null(),
            address.as_ptr(),
            10_000,
        ));
        client.expect(FV_CM_EVENT_ADDR_RESOLVED, |_| ());
        ok(fv_cm_resolve_route(client.0, 10_000));
        client.expect(FV_CM_EVENT_ROUTE_RESOLVED, |_| ());
        let side = client.with_qp(rig);
        ok(fv_cm_connect(client.0, &mut carrying(data)));
        (client, side)
    }
}

/// Waits for a connection request, which must carry `data`. Returns the server's new id.
fn take_request(rig: &Rig, listener: Id, data: &[u8]) -> Id {
    let (server, carried) = listener.expect(FV_CM_EVENT_CONNECT_REQUEST, |event| {
        (event.id, private_data(event))
    });
    // SAFETY: the id is ours now, and is destroyed once.
    rig.defer(move || ok(unsafe { fv_cm_destroy_id(server) }));
    assert_eq!(carried, data);
    Id(server)
}

/// Sends a connection request. Returns the client, its queue pair, and the server's new id.
fn request_connection(rig: &Rig) -> (Id, Side, Id) {
    let (listener, port) = listen(rig);
    let (client, side) = dial(rig, port, b"may I");
    (client, side, take_request(rig, listener, b"may I"))
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn a_request_is_accepted_used_and_disconnected() {
    let rig = Rig::default();
    let (client, sender, server) = request_connection(&rig);
    let receiver = server.with_qp(&rig);
    receiver.post_recv();
    // SAFETY: the id is the rig's, and the data is static.
    ok(unsafe { fv_cm_accept(server.0, &mut carrying(b"you may")) });
    assert_eq!(
        client.expect(FV_CM_EVENT_ESTABLISHED, private_data),
        b"you may"
    );
    server.expect(FV_CM_EVENT_ESTABLISHED, |_| ());

    sender.send(b"connected");
    assert_eq!(receiver.received(), b"connected");
    // SAFETY: the id is the rig's.
    ok(unsafe { fv_cm_disconnect(client.0) });
    server.expect(FV_CM_EVENT_DISCONNECTED, |_| ());
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn a_rejection_carries_its_reason() {
    let rig = Rig::default();
    let (client, _, server) = request_connection(&rig);
    // SAFETY: the id is the rig's, and the length is the data's.
    ok(unsafe { fv_cm_reject(server.0, b"busy".as_ptr().cast(), 4) });
    assert_eq!(client.expect(FV_CM_EVENT_REJECTED, private_data), b"busy");
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn a_multicast_crosses_from_one_device_to_another() {
    let rig = Rig::default();
    // SAFETY: the ids are the rig's, each address outlives its call, and a join's event is UD's.
    unsafe {
        let [(sender, mut group), (receiver, _)] = [host(129), host(130)].map(|host| {
            let (id, address) = (
                Id::new(&rig, FV_CM_PS_UDP),
                Address::new(Ipv4Addr::new(239, 1, 2, 3), 0),
            );
            ok(fv_cm_bind_addr(id.0, Address::new(host, 0).as_ptr()));
            let side = id.with_qp(&rig);
            ok(fv_cm_join_multicast(id.0, address.as_ptr(), null_mut()));
            rig.defer(move || ok(fv_cm_leave_multicast(id.0, address.as_ptr())));
            (
                side,
                id.expect(FV_CM_EVENT_MULTICAST_JOIN, |event| event.param.ud),
            )
        });
        let ah = rig.own(
            |out| fv_create_ah(fv_qp_pd(sender.qp), &mut group.ah_attr, out),
            fv_destroy_ah,
        );
        receiver.post_recv();
        sender.memory.set(b"to all");
        succeeded(
            sender.run(datagram(ah, group.qp_num, group.qkey), 6),
            FV_WC_SEND,
        );
        assert_eq!(&receiver.received()[GRH..], b"to all");
    }
}

/// The system's `rping`, for one round. Its client offers a source, which the server reads, and then
/// a sink, to which the server writes the text back. The server answers each offer with a message.
struct Rping(Child);

const TEXT_SIZE: usize = 64;
const OFFER_SIZE: usize = 16;

impl Rping {
    /// The port is in network order.
    fn start(role: &str, port: u16) -> Self {
        let (host, port) = (host(1), u16::from_be(port));
        let options = format!("{role} -V -C 1 -S {TEXT_SIZE} -a {host} -p {port}");
        let mut command = Command::new("rping");
        if on_soft0() {
            let top = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
            command.env(
                "LD_PRELOAD",
                format!("{top}/build/dev/libflatverbs-preload.so"),
            );
        }
        Self(command.args(options.split(' ')).spawn().unwrap())
    }
}

impl Drop for Rping {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Sends a message and returns the peer's next. Their completions may come in either order.
fn exchange(side: Side, message: &[u8]) -> Vec<u8> {
    side.post_recv();
    side.memory.set(message);
    // SAFETY: the request has no pointer.
    let first = unsafe { side.run(request(FV_WR_SEND), message.len()) };
    assert_eq!([first.status, side.completion().status], [FV_WC_SUCCESS; 2]);
    side.memory.get(OFFER_SIZE)
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn our_client_gets_its_text_back_from_rping() {
    let port = 7175_u16.to_be();
    let _server = Rping::start("-s", port);
    // rping does not say when it listens, so this dials until it is let in.
    let (rig, client, side) = eventually("rping to listen", || {
        let rig = Rig::default();
        let (client, side) = dial(&rig, port, b"");
        (client.next(|event| event.event) == FV_CM_EVENT_ESTABLISHED).then_some((rig, client, side))
    });
    // SAFETY: the queue pair and its domain are the rig's.
    let [source, sink] = [(); 2].map(|()| unsafe { rig.memory_in(fv_qp_pd(side.qp)) });
    source.set(b"there and back");
    for Memory { address, rkey, .. } in [source, sink] {
        let offer = u128::from(address) << 64 | u128::from(rkey) << 32 | TEXT_SIZE as u128;
        exchange(side, &offer.to_be_bytes());
    }
    assert_eq!(sink.get(TEXT_SIZE), source.get(TEXT_SIZE));
    // SAFETY: the id is the rig's.
    ok(unsafe { fv_cm_disconnect(client.0) });
}

#[test]
#[ignore = "needs the Soft-RoCE test bed"]
fn rping_gets_its_text_back_from_our_server() {
    let rig = Rig::default();
    let (listener, port) = listen(&rig);
    let mut client = Rping::start("-c", port);
    let server = take_request(&rig, listener, b"");
    let side = server.with_qp(&rig);
    let serve = |offer: Vec<u8>, opcode| {
        let offer = u128::from_be_bytes(offer.try_into().unwrap());
        let (address, rkey) = ((offer >> 64) as u64, (offer >> 32) as u32);
        let theirs = Memory {
            address,
            rkey,
            ..side.memory
        };
        // SAFETY: the request has no pointer.
        unsafe { side.run(theirs.rdma(opcode), TEXT_SIZE) }
    };
    side.post_recv();
    // SAFETY: the id is the rig's.
    ok(unsafe { fv_cm_accept(server.0, null_mut()) });
    server.expect(FV_CM_EVENT_ESTABLISHED, |_| ());

    succeeded(serve(side.received(), FV_WR_RDMA_READ), FV_WC_RDMA_READ);
    let text = side.memory.get(TEXT_SIZE);
    assert!(text.starts_with(b"rdma-ping-0"));
    let sink = exchange(side, &[0; OFFER_SIZE]);
    side.memory.set(&text);
    succeeded(serve(sink, FV_WR_RDMA_WRITE), FV_WC_RDMA_WRITE);
    // rping disconnects as soon as it has this answer, and Soft-RoCE may then never acknowledge it.
    // SAFETY: the request has no pointer.
    unsafe { side.post(request(FV_WR_SEND), OFFER_SIZE) };
    server.expect(FV_CM_EVENT_DISCONNECTED, |_| ());
    // SAFETY: the id is the rig's.
    ok(unsafe { fv_cm_disconnect(server.0) });
    assert!(eventually("rping to end", || client.0.try_wait().unwrap()).success());
}
