/* The words for a failure on a connection: which operation, which peer, and the likely cause. They
 * never show a remote key, which is a password. */
#ifndef FVI_CONNECTION_DIAGNOSE_H
#define FVI_CONNECTION_DIAGNOSE_H

#include "connection/connection.h"

/* A word for an FVI_OP_ that serves as both noun and verb. */
const char *fvi_kind_name(uint8_t kind);

/* ---- For public calls: each sets this thread's message, and returns its code ---- */

FVI_COLD int fvi_explain_flags(const fv_connection *connection, uint8_t kind, uint32_t unknown);
FVI_COLD int fvi_explain_messenger(const char *what);
FVI_COLD int fvi_explain_range(uint8_t kind, const char *where, uint64_t offset, uint64_t length,
                               uint64_t size);
FVI_COLD int fvi_explain_remote(const fv_connection *connection, uint8_t kind,
                                const fv_remote_region *remote, uint64_t offset, uint64_t length);

/* The ends of waits. Their text is composed only if it is asked for. */
int fvi_explain_stall(const fv_connection *connection, const char *awaited);
int fvi_explain_full_backlog(const fv_connection *connection);
int fvi_explain_silence(const fv_connection *connection);
int fvi_explain_slow_setup(const fv_connection *connection);

/* ---- For the connection's own error ---- */

/* What was learnt with no lock held, while the queue pair lasted. */
typedef struct fvi_evidence {
    uint64_t confirmed; /* the last ticket that has taken effect */
    fvi_error port;     /* of asking about it: -ENETDOWN if it is down, -EIO if the card is gone */
    uint16_t pkey;      /* the queue pair's partition on InfiniBand, or 0 */
    char detail[256];   /* the device's own account, or empty */
} fvi_evidence;

/* Says why a connection that is draining has ended, by a fault or by its peer. */
FVI_COLD void fvi_diagnose(const fv_connection *connection, const fvi_evidence *evidence,
                           fvi_error *error);

FVI_COLD int fvi_describe_too_long(const fv_connection *connection, uint64_t length,
                                   fvi_error *error);
FVI_COLD int fvi_describe_lost_peer(const fv_connection *connection, uint64_t confirmed,
                                    fvi_error *error);

static inline bool fvi_peer_has_left_farewell(const fv_connection *connection)
{
    const fvi_mailbox *mailbox = connection->member.sends.mailbox;

    return mailbox && fvi_mailbox_has(mailbox, FVI_FAREWELL);
}

/* Whether anything has come back from the peer. */
static inline bool fvi_has_heard_peer(const fv_connection *connection)
{
    const fvi_member *member = &connection->member;

    return member->inbox.cost_arrived || member->sends.requests_done > member->sends.local_requests;
}

#endif
