/* flatverbs: RDMA through one stable, flat C ABI.
 *
 * These headers are the reference, and the single source of the Python and Rust bindings. */
#ifndef FLATVERBS_H
#define FLATVERBS_H

#include <flatverbs/error.h>

/* Level 1: one flat function for each verb. */
#include <flatverbs/cm.h>
#include <flatverbs/verbs.h>

/* What peers exchange. */
#include <flatverbs/endpoint.h>

/* Level 2: devices, regions, connections, pollers, groups and messengers. */
#include <flatverbs/blocks.h>
#include <flatverbs/connection.h>
#include <flatverbs/device.h>
#include <flatverbs/group.h>
#include <flatverbs/messenger.h>
#include <flatverbs/poller.h>
#include <flatverbs/survey.h>

/* Controls of the embedded device, for tests. */
#include <flatverbs/soft.h>

#endif
