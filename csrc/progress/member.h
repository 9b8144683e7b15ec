/* A member's life in its engine: attached, given a queue pair, parted from it, and detached. */
#ifndef FVI_PROGRESS_MEMBER_H
#define FVI_PROGRESS_MEMBER_H

#include "progress/engine.h"

/* Fails only for lack of memory. Neither of these two needs the lock. */
bool fvi_member_attach(fvi_member *member, fvi_engine *engine, const fvi_send_limits *limits);
void fvi_member_detach(fvi_member *member);

/* From now on the completions of `qp` are the member's. It must not have had any yet. */
void fvi_member_bind(fvi_member *member, fv_qp *qp);

/* Posts nothing more to the queue pair, and takes its completions. Takes the lock, and may block.
 */
void fvi_member_halt(fvi_member *member);

/* The queue pair, if there was one, has been destroyed: takes its last completions. */
void fvi_member_unbind(fvi_member *member);

/* Finishes all tickets, of which those up to `confirmed` have succeeded. */
void fvi_member_finish(fvi_member *member, uint64_t confirmed);

/* Its queue pair cannot be stopped: the engine forgets it, and all that it holds stays held. */
void fvi_member_abandon(fvi_member *member);

/* Frees its own send buffer, and replaces a shared receive buffer that went with its queue pair.
 * Takes the lock, and may block. */
void fvi_member_tidy(fvi_member *member);

/* Drops its unread messages, and frees their buffers. Takes the lock, and may block. */
void fvi_member_close(fvi_member *member);

#endif
