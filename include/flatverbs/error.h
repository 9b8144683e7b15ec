/* Errors and the library's version.
 *
 * A call that can fail returns 0, a count or a ticket on success, and a negative errno on failure.
 * Level 1 passes on the device's errno, but for a failure to create or register, which is the same
 * for every driver. Elsewhere each value has one meaning:
 *
 *   EINVAL      an argument makes no sense        EBADMSG     bytes or text do not decode
 *   ERANGE      outside a region's bounds         EACCES      a region lacks the permission
 *   EMSGSIZE    too long for the buffer           EFAULT      the memory cannot be registered
 *   ENODEV      no such device, port or GID       ENETDOWN    the port is down
 *   EOPNOTSUPP  the device or library lacks it    ENOMEM      out of memory, or of locked memory
 *   EBUSY       still in use                      EAGAIN      no room, and told not to wait
 *   ETIMEDOUT   the wait ended; the work goes on  EINTR       a signal ended the wait
 *   EBADF       the object is closed              ECHILD      the object is the parent process's
 *   ENOTCONN    not connected yet                 EISCONN     connected already
 *   ECONNRESET  the peer closed or died           EIO         the device failed a request
 *   ENETUNREACH this port cannot reach that peer  EPROTO      the peer broke the protocol
 *   ENOBUFS     the backlog is at its hard limit  ECANCELED   the work was cancelled
 *
 * Setting up a connection can also fail with the errno of a socket call, such as ECONNREFUSED. */
#ifndef FLATVERBS_ERROR_H
#define FLATVERBS_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

/* The size of the longest error message, with its NUL. */
#define FV_ERROR_MAX 1024

/* Describes the calling thread's latest failure: what failed, why, and what to do. Never NULL.
 * The text is the library's, and stands until this thread's next failure. */
const char *fv_last_error(void);

/* The library's version, as "MAJOR.MINOR.PATCH". The text is static. */
const char *fv_version(void);

#ifdef __cplusplus
}
#endif

#endif
