//! Level 1 objects for tests of `flatverbs-sys`.
//!
//! A [`Rig`] owns all that it makes, memory too, and destroys it in reverse order. So within a test
//! every pointer that came from the rig is valid, which is what the tests' unsafe blocks rest on.

use std::cell::RefCell;
use std::ffi::c_int;
use std::ptr::null_mut;

use flatverbs::{Device, DeviceInfo};
use flatverbs_sys::*;

use crate::{PATIENCE, eventually};

/// The key of every UD queue pair.
pub const QKEY: u32 = 0x1111_2222;
/// The size of the header before a UD message.
pub const GRH: usize = size_of::<fv_grh>();
/// The size of each [`Memory`].
pub const MEMORY_SIZE: usize = 4096;

const REMOTE: u32 = FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_ATOMIC;

/// Fails the test with the library's message unless the call succeeded.
#[track_caller]
pub fn ok(result: c_int) {
    assert!(result >= 0, "errno {}: {}", -result, last_error());
}

/// Waits until a descriptor is readable.
#[track_caller]
pub fn await_readable(fd: c_int) {
    let mut entry = libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: there is one entry.
    let ready = unsafe { libc::poll(&mut entry, 1, PATIENCE.as_millis() as c_int) };
    assert_eq!(ready, 1, "no event came");
}

/// An open device, and everything made on it.
pub struct Rig {
    /// The open device.
    pub context: *mut fv_context,
    /// Its protection domain.
    pub pd: *mut fv_pd,
    /// Its port and address.
    pub info: DeviceInfo,
    undo: RefCell<Vec<Box<dyn FnOnce()>>>,
    _device: Device,
}

/// A registered page.
#[derive(Clone, Copy)]
pub struct Memory {
    /// Its registration.
    pub mr: *mut fv_mr,
    /// Its first byte.
    pub address: u64,
    /// Its local key.
    pub lkey: u32,
    /// Its remote key.
    pub rkey: u32,
}

/// A queue pair, with one completion queue and one page.
#[derive(Clone, Copy)]
pub struct Side {
    /// The queue pair.
    pub qp: *mut fv_qp,
    /// Where both its queues complete.
    pub cq: *mut fv_cq,
    /// Its number.
    pub number: u32,
    /// A page that allows everything.
    pub memory: Memory,
}

impl Default for Rig {
    fn default() -> Self {
        Self::on(crate::device())
    }
}

impl Rig {
    /// A rig on `device`.
    pub fn on(device: Device) -> Self {
        // SAFETY: the rig keeps the device.
        let (context, pd) = unsafe {
            (
                fv_device_context(device.as_raw()),
                fv_device_pd(device.as_raw()),
            )
        };
        let info = device.info().unwrap();
        Self {
            context,
            pd,
            info,
            undo: RefCell::default(),
            _device: device,
        }
    }

    /// Runs `undo` before what was made earlier is destroyed.
    pub fn defer(&self, undo: impl FnOnce() + 'static) {
        self.undo.borrow_mut().push(Box::new(undo));
    }

    /// Makes an object, which must succeed, and so must destroying it later.
    #[track_caller]
    pub fn own<T: 'static>(
        &self,
        create: impl FnOnce(&mut *mut T) -> c_int,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> *mut T {
        let mut object = null_mut();
        ok(create(&mut object));
        // SAFETY: it is destroyed once, after everything that was made from it.
        self.defer(move || ok(unsafe { destroy(object) }));
        object
    }

    /// Registers a page of zeros in `pd`, for every kind of access.
    ///
    /// # Safety
    ///
    /// `pd` must outlive the rig's later objects.
    pub unsafe fn memory_in(&self, pd: *mut fv_pd) -> Memory {
        let mut words = vec![0_u64; MEMORY_SIZE / 8];
        let start = words.as_mut_ptr();
        self.defer(move || drop(words));
        let access = FV_ACCESS_LOCAL_WRITE | FV_ACCESS_MW_BIND | REMOTE;
        // SAFETY: the words outlive their registration.
        unsafe {
            let mr = self.own(
                |out| fv_reg_mr(pd, start.cast(), MEMORY_SIZE, access, out),
                fv_dereg_mr,
            );
            Memory {
                mr,
                address: start as u64,
                lkey: fv_mr_lkey(mr),
                rkey: fv_mr_rkey(mr),
            }
        }
    }

    /// A completion queue without a channel.
    pub fn cq(&self) -> *mut fv_cq {
        // SAFETY: the rig owns the context.
        self.own(
            |out| unsafe { fv_create_cq(self.context, 64, null_mut(), null_mut(), 0, out) },
            fv_destroy_cq,
        )
    }

    /// An extended completion queue whose entries carry `wc_flags`, in both its views.
    pub fn cq_ex(&self, wc_flags: u64) -> (*mut fv_cq_ex, *mut fv_cq) {
        let mut attr = fv_cq_init_attr_ex {
            cqe: 16,
            wc_flags,
            ..Default::default()
        };
        let mut extended = null_mut();
        // SAFETY: the rig owns the context, and destroys the queue once.
        unsafe {
            ok(fv_create_cq_ex(self.context, &mut attr, &mut extended));
            let cq = fv_cq_ex_to_cq(extended);
            self.defer(move || ok(fv_destroy_cq(cq)));
            (extended, cq)
        }
    }

    /// What a small queue pair that signals every request is made from.
    pub fn qp_init(&self, qp_type: u32) -> fv_qp_init {
        let cap = fv_qp_cap {
            max_send_wr: 16,
            max_recv_wr: 16,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data: 32,
        };
        let (cq, comp_mask) = (self.cq(), FV_QP_INIT_ATTR_PD);
        fv_qp_init {
            send_cq: cq,
            recv_cq: cq,
            cap,
            qp_type,
            sq_sig_all: 1,
            comp_mask,
            pd: self.pd,
            ..Default::default()
        }
    }

    /// Makes a queue pair, in the state RESET.
    ///
    /// # Safety
    ///
    /// Each pointer in `init` must be null or the rig's.
    pub unsafe fn side(&self, mut init: fv_qp_init) -> Side {
        // SAFETY: the caller vouches for `init`.
        unsafe {
            let memory = self.memory_in(self.pd);
            let qp = self.own(
                |out| fv_create_qp(self.context, &mut init, out),
                fv_destroy_qp,
            );
            Side {
                qp,
                cq: init.recv_cq,
                number: fv_qp_num(qp),
                memory,
            }
        }
    }

    /// Two queue pairs that are ready to send to each other.
    pub fn pair(&self, qp_type: u32) -> (Side, Side) {
        // SAFETY: all that they point to is the rig's.
        unsafe { self.pair_of(self.qp_init(qp_type), self.qp_init(qp_type)) }
    }

    /// As [`pair`](Self::pair), from the given attributes.
    ///
    /// # Safety
    ///
    /// As for [`side`](Self::side).
    pub unsafe fn pair_of(&self, first: fv_qp_init, second: fv_qp_init) -> (Side, Side) {
        // SAFETY: the caller vouches for both.
        let (first, second) = unsafe { (self.side(first), self.side(second)) };
        self.make_ready(first, second.number);
        self.make_ready(second, first.number);
        (first, second)
    }

    /// The address of this same port.
    pub fn own_address(&self) -> fv_ah_attr {
        let (dgid, sgid_index) = (self.info.gid.into(), self.info.gid_index as u8);
        let grh = fv_global_route {
            dgid,
            sgid_index,
            hop_limit: 64,
            ..Default::default()
        };
        fv_ah_attr {
            grh,
            dlid: self.info.lid,
            is_global: 1,
            port_num: self.info.port as u8,
            ..Default::default()
        }
    }

    fn make_ready(&self, side: Side, peer: u32) {
        const PATH: u32 = FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN;
        const RESPONDER: u32 = FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER;
        const REQUESTER: u32 =
            FV_QP_TIMEOUT | FV_QP_RETRY_CNT | FV_QP_RNR_RETRY | FV_QP_MAX_QP_RD_ATOMIC;
        // SAFETY: the queue pair is the rig's.
        let (init, rtr, rts) = match unsafe { fv_qp_type(side.qp) } {
            FV_QPT_RC => (FV_QP_ACCESS_FLAGS, PATH | RESPONDER, REQUESTER),
            FV_QPT_UC => (FV_QP_ACCESS_FLAGS, PATH, 0),
            _ => (FV_QP_QKEY, 0, 0),
        };
        let attr = fv_qp_attr {
            path_mtu: FV_MTU_1024,
            qkey: QKEY,
            dest_qp_num: peer,
            qp_access_flags: REMOTE,
            ah_attr: self.own_address(),
            max_rd_atomic: 1,
            max_dest_rd_atomic: 1,
            min_rnr_timer: 12,
            port_num: self.info.port as u8,
            timeout: 18,
            retry_cnt: 6,
            rnr_retry: 7,
            ..Default::default()
        };
        let init = init | FV_QP_PKEY_INDEX | FV_QP_PORT;
        for (qp_state, mask) in [
            (FV_QPS_INIT, init),
            (FV_QPS_RTR, rtr),
            (FV_QPS_RTS, rts | FV_QP_SQ_PSN),
        ] {
            // SAFETY: the queue pair is the rig's.
            ok(unsafe {
                fv_modify_qp(
                    side.qp,
                    &mut fv_qp_attr { qp_state, ..attr },
                    mask | FV_QP_STATE,
                )
            });
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let undo = self.undo.take();
        if std::thread::panicking() {
            // Requests may be in flight, and a second panic would hide the first.
            return std::mem::forget(undo);
        }
        undo.into_iter().rev().for_each(|undo| undo());
    }
}

impl Memory {
    /// Its first `length` bytes.
    pub fn sge(self, length: usize) -> fv_sge {
        fv_sge {
            addr: self.address,
            length: length as u32,
            lkey: self.lkey,
        }
    }

    /// Stores bytes at its start.
    pub fn set(self, bytes: &[u8]) {
        assert!(bytes.len() <= MEMORY_SIZE);
        // SAFETY: the page is the rig's, and the bytes fit.
        unsafe { (self.address as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    /// Its first `length` bytes.
    pub fn get(self, length: usize) -> Vec<u8> {
        assert!(length <= MEMORY_SIZE);
        // SAFETY: the page is the rig's, and tests read it only after a completion.
        unsafe { std::slice::from_raw_parts(self.address as *const u8, length) }.to_vec()
    }

    /// A read or a write of this page.
    pub fn rdma(self, opcode: u32) -> fv_send_wr {
        let rdma = fv_send_wr_rdma {
            remote_addr: self.address,
            rkey: self.rkey,
        };
        fv_send_wr {
            opcode,
            wr: fv_send_wr_union { rdma },
            ..Default::default()
        }
    }
}

impl Side {
    /// Posts a receive into its page.
    #[track_caller]
    pub fn post_recv(self) {
        let sg_list = &mut self.memory.sge(MEMORY_SIZE);
        let mut wr = fv_recv_wr {
            sg_list,
            num_sge: 1,
            ..Default::default()
        };
        // SAFETY: the queue pair and the page are the rig's.
        ok(unsafe { fv_post_recv(self.qp, &mut wr, null_mut()) });
    }

    /// Posts a request on the first `length` bytes of its page.
    ///
    /// # Safety
    ///
    /// Each pointer in `wr` must be null or the rig's.
    #[track_caller]
    pub unsafe fn post(self, wr: fv_send_wr, length: usize) {
        let sg_list = &mut self.memory.sge(length);
        let mut wr = fv_send_wr {
            sg_list,
            num_sge: (length > 0).into(),
            ..wr
        };
        // SAFETY: the caller vouches for the request.
        ok(unsafe { fv_post_send(self.qp, &mut wr, null_mut()) });
    }

    /// Posts a request, and returns the next completion.
    ///
    /// # Safety
    ///
    /// As for [`post`](Self::post).
    #[track_caller]
    pub unsafe fn run(self, wr: fv_send_wr, length: usize) -> fv_wc {
        // SAFETY: the caller vouches for the request.
        unsafe { self.post(wr, length) };
        self.completion()
    }

    /// Sends `bytes` on a connected queue pair, which must succeed.
    #[track_caller]
    pub fn send(self, bytes: &[u8]) {
        self.memory.set(bytes);
        // SAFETY: the request has no pointer.
        succeeded(
            unsafe { self.run(request(FV_WR_SEND), bytes.len()) },
            FV_WC_SEND,
        );
    }

    /// Waits for a receive to succeed, and returns its bytes.
    #[track_caller]
    pub fn received(self) -> Vec<u8> {
        self.memory
            .get(succeeded(self.completion(), FV_WC_RECV).byte_len as usize)
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn completion(self) -> fv_wc {
        let mut wc = fv_wc::default();
        eventually("a completion", || {
            // SAFETY: the queue is the rig's, and there is room for one entry.
            (unsafe { fv_poll_cq(self.cq, 1, &mut wc) } == 1).then_some(wc)
        })
    }
}

/// A request with only an opcode.
pub fn request(opcode: u32) -> fv_send_wr {
    fv_send_wr {
        opcode,
        ..Default::default()
    }
}

/// A send of a datagram.
pub fn datagram(ah: *mut fv_ah, remote_qpn: u32, remote_qkey: u32) -> fv_send_wr {
    let ud = fv_send_wr_ud {
        ah,
        remote_qpn,
        remote_qkey,
    };
    fv_send_wr {
        wr: fv_send_wr_union { ud },
        ..request(FV_WR_SEND)
    }
}

/// Fails the test unless the completion is a success of this kind.
#[track_caller]
pub fn succeeded(wc: fv_wc, opcode: u32) -> fv_wc {
    assert_eq!((wc.status, wc.opcode), (FV_WC_SUCCESS, opcode));
    wc
}
