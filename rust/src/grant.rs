//! Keys that are made and withdrawn by operations.

use std::borrow::Cow;

use crate::buffer::Span;
use crate::buffer::sealed::Sealed;
use crate::work::Work;
use crate::{
    Access, Connection, ExposedRegion, OpaqueRegion, Operation, Outcome, RemoteRegion, Request,
    Result, Slice, Source, sys,
};

/// A region that can be granted: an [`ExposedRegion`] or an [`OpaqueRegion`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be opened to a peer",
    note = "grant an `ExposedRegion` or an `OpaqueRegion` that has `Access::GRANTABLE`"
)]
pub trait Grantable: crate::Buffer + Clone {}

impl Grantable for ExposedRegion {}
impl Grantable for OpaqueRegion {}

/// One peer's access to part of the region `B`. It holds the region and the connection.
///
/// Dropping it revokes the access without waiting, however full the backlog is. Like any work, the
/// revocation takes effect after what was posted before it.
#[derive(Debug)]
pub struct Grant<B: Grantable = ExposedRegion> {
    connection: Connection,
    region: B,
    /// Set from the posting of the grant to the posting of its revocation.
    granted: Option<RemoteRegion>,
}

impl Connection {
    /// Opens a region that has [`Access::GRANTABLE`], or a slice of one, to this peer alone. It
    /// pins nothing new, so it is far cheaper than registering.
    pub fn grant<S>(&self, part: S, access: Access) -> Request<'_, Granting<S::Buffer>>
    where
        S: Source<Buffer: Grantable>,
    {
        let Slice {
            buffer: region,
            span,
        } = part.into_slice();
        let grant = Grant {
            connection: self.clone(),
            region,
            granted: None,
        };
        self.request(Granting {
            grant,
            span,
            access,
        })
    }
}

impl<B: Grantable> Grant<B> {
    /// Describes the granted bytes to the peer.
    pub fn remote(&self) -> RemoteRegion {
        self.granted
            .expect("users get a grant only while it stands")
    }

    /// Withdraws the access, and gives the region back. Once that has finished, using the key
    /// fails the peer's connection.
    pub fn revoke(self) -> Request<'static, Revoking<B>> {
        Request::new(Cow::Owned(self.connection.clone()), Revoking(self))
    }

    fn post_revoke(&mut self, flags: u32) -> i64 {
        // SAFETY: the connection is alive, and the call keeps no pointer.
        let result =
            unsafe { sys::fv_connection_revoke(self.connection.as_raw(), &self.remote().0, flags) };
        if result >= 0 {
            self.granted = None;
        }
        result
    }
}

impl<B: Grantable> Operation<'_, Grant<B>> {
    /// Describes the granted bytes. The connection's next operation may send this to the peer,
    /// without waiting for the grant to finish.
    pub fn remote(&self) -> RemoteRegion {
        self.held().remote()
    }
}

impl<B: Grantable> Drop for Grant<B> {
    fn drop(&mut self) {
        // Other failures mean that the connection is ending, which ends its grants too.
        if self.granted.is_some() && self.post_revoke(0) == -i64::from(libc::ENOMEM) {
            self.connection.abort();
        }
    }
}

impl<B: Grantable> Sealed for Grant<B> {}

impl<B: Grantable> Outcome for Grant<B> {
    type Returned = B;
    type Held = Self;

    const GUARDS_ITSELF: bool = true;

    fn succeed(grant: Self) -> Self {
        grant
    }

    fn fail(grant: Self) -> B {
        grant.region.clone()
    }
}

/// The work of [`Connection::grant`].
#[derive(Debug)]
pub struct Granting<B: Grantable> {
    grant: Grant<B>,
    span: Span,
    access: Access,
}

impl<B: Grantable> Sealed for Granting<B> {}

impl<B: Grantable> Work for Granting<B> {
    type Output = Grant<B>;

    unsafe fn post(&mut self, connection: &Connection, flags: u32, _: u32) -> Result<i64> {
        let (connection, region) = (connection.as_raw(), self.grant.region.registration().raw());
        let (start, length) = self.span.offset_and_length()?;
        let mut granted = sys::fv_remote_region::default();
        // SAFETY: the handles are alive, and `granted` is filled before the call returns. The
        // region lends no references, and is not freed until the grant is revoked.
        let result = unsafe {
            sys::fv_connection_grant(
                connection,
                region,
                start,
                length,
                self.access.bits(),
                &mut granted,
                flags,
            )
        };
        self.grant.granted = (result >= 0).then_some(RemoteRegion(granted));
        Ok(result)
    }

    fn into_held(self) -> Grant<B> {
        self.grant
    }
}

/// The work of [`Grant::revoke`].
#[derive(Debug)]
pub struct Revoking<B: Grantable>(Grant<B>);

impl<B: Grantable> Sealed for Revoking<B> {}

impl<B: Grantable> Work for Revoking<B> {
    type Output = B;

    unsafe fn post(&mut self, _: &Connection, flags: u32, _: u32) -> Result<i64> {
        Ok(self.0.post_revoke(flags))
    }

    fn into_held(self) -> B {
        self.0.region.clone()
    }
}
