//! `Debug` for the types that cannot derive it.

use std::fmt;
use std::net::Ipv6Addr;

use crate::*;

impl fmt::Debug for fv_gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(*self).fmt(f)
    }
}

/// The key is a password, so it is left out.
impl fmt::Debug for fv_remote_region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("fv_remote_region")
            .field("address", &self.address)
            .field("length", &self.length)
            .field("access", &self.access)
            .finish_non_exhaustive()
    }
}

/// A union does not know which arm is in use, and the bytes of the others may be uninitialised.
macro_rules! by_name_alone {
    ($($union:ident),*) => {$(
        impl fmt::Debug for $union {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($union)).finish_non_exhaustive()
            }
        }
    )*};
}

by_name_alone!(
    fv_imm_data_invalidated_rkey_union,
    fv_async_event_element,
    fv_send_wr_union,
    fv_send_wr_qp_type,
    fv_bind_mw_tso_union,
    fv_cm_event_param
);
