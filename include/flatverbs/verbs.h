/* Level 1: the verbs, one flat function for each. fv_X is ibv_X and FV_X is IBV_X, so the man pages
 * apply, with these differences:
 *
 * - A call returns 0 or a count, or a negative errno, and then fv_last_error() says why. What the
 *   device or the system's libibverbs lacks gives -EOPNOTSUPP.
 * - A new object comes back through the last argument, which is set to NULL on failure. The caller
 *   owns it, and destroys it before the objects it was made from. A destroy that fails leaves it.
 * - Handles are opaque, and fv_TYPE_FIELD() reads their fields. They are the native pointers: on a
 *   libibverbs device an fv_qp * can be cast to struct ibv_qp * and back. They are not checked.
 * - Structs have the native layout. A query that fills one takes its size last, and defines every
 *   byte of it. Bits of a comp_mask that these headers do not name are refused.
 * - An event that the calling thread took and has not acknowledged does not block a destroy.
 *
 * Any thread may make any call, but not on an object that another is destroying. No call waits for
 * a peer or an event unless it says so. Level 1 keeps no memory alive: buffers must outlive their
 * registration, and the work requests that name them. */
#ifndef FLATVERBS_VERBS_H
#define FLATVERBS_VERBS_H

#include <flatverbs/verbs/completion.h>
#include <flatverbs/verbs/context.h>
#include <flatverbs/verbs/flow.h>
#include <flatverbs/verbs/handles.h>
#include <flatverbs/verbs/memory.h>
#include <flatverbs/verbs/port.h>
#include <flatverbs/verbs/qp.h>
#include <flatverbs/verbs/receive.h>
#include <flatverbs/verbs/work.h>

#endif
