/* Reaping completions, and finding the connection that each belongs to. */
#include "base/descriptor.h"
#include "connection/connection.h"

static fv_connection **bucket_of(fvi_engine *engine, uint32_t qp_num)
{
    /* Devices number their queue pairs in strides, so the low bits alone would crowd. */
    return &engine->buckets[(qp_num * 0x9e3779b1U >> 12) & engine->bucket_mask];
}

void fvi_engine_map(fvi_engine *engine, fv_connection *connection)
{
    fv_connection **bucket = bucket_of(engine, connection->local.qp_num);

    connection->next_in_bucket = *bucket;
    *bucket = connection;
}

void fvi_engine_unmap(fvi_engine *engine, fv_connection *connection)
{
    fv_connection **at = bucket_of(engine, connection->local.qp_num);

    while (*at != connection)
        at = &(*at)->next_in_bucket;
    *at = connection->next_in_bucket;
}

static fv_connection *find(fvi_engine *engine, uint32_t qp_num)
{
    fv_connection *connection = *bucket_of(engine, qp_num);

    while (connection && connection->local.qp_num != qp_num)
        connection = connection->next_in_bucket;
    return connection;
}

void fvi_engine_pump_waiting(fvi_engine *engine)
{
    const fvi_list *last = engine->waiting.previous;

    /* One that is still starved goes to the back, and has its next turn next time. */
    while (!fvi_list_is_empty(&engine->waiting)) {
        fvi_list *node = engine->waiting.next;

        fvi_list_remove(node);
        fvi_pump(FVI_CONTAINER_OF(node, fv_connection, waiting));
        if (node == last)
            break;
    }
}

static void take_outgoing(fvi_engine *engine, const fv_wc *wcs, int count)
{
    for (const fv_wc *wc = wcs; wc < wcs + count; wc++) {
        /* A success says as much as the successes before it on the same queue pair. */
        if (wc + 1 < wcs + count && wc[1].qp_num == wc->qp_num && !wc[1].status && !wc->status)
            continue;

        fv_connection *connection = find(engine, wc->qp_num);

        if (FVI_UNLIKELY(!connection))
            continue;
        if (FVI_UNLIKELY(wc->status != FV_WC_SUCCESS)) {
            fvi_connection_fault(connection, FVI_OUTGOING, wc);
            continue;
        }
        fvi_retire(connection, wc->wr_id);
        if (connection->has_backlog && fvi_list_is_empty(&connection->waiting))
            fvi_list_append(&engine->waiting, &connection->waiting);
    }
    fvi_engine_pump_waiting(engine);
}

static FVI_COLD void fail_members(fvi_engine *engine)
{
    FVI_LIST_FOR_EACH (node, &engine->members)
        fvi_connection_fail(FVI_CONTAINER_OF(node, fv_connection, member), -EIO);
}

int fvi_engine_reap(fvi_engine *engine, int queue)
{
    fv_wc wcs[FVI_CHAIN_MAX];
    int count = fv_poll_cq(engine->cq[queue], FVI_CHAIN_MAX, wcs);

    if (count <= 0) {
        if (FVI_UNLIKELY(count < 0))
            fail_members(engine);
        return 0;
    }
    if (queue == FVI_OUTGOING)
        take_outgoing(engine, wcs, count);
    else
        for (int i = 0; i < count; i++)
            fvi_inbox_deliver(engine, find(engine, wcs[i].qp_num), &wcs[i]);
    fvi_engine_notify(engine);
    return count;
}

void fvi_engine_reap_all(fvi_engine *engine)
{
    /* Reaping posts more work, so a queue may never run dry; but it held no more than its depth. */
    for (int queue = 0; queue < FVI_QUEUES; queue++)
        for (int64_t left = engine->cq_depth[queue], count = 1; left > 0 && count; left -= count)
            count = fvi_engine_reap(engine, queue);
}

/* Arms each queue whose event has come, or that was never armed. Whoever takes an event arms its
 * queue again, so any number of threads can sleep on the one descriptor. */
void fvi_engine_arm(fvi_engine *engine)
{
    fv_cq *cq;

    while (fvi_is_readable(engine->takeover.fd, 0) &&
           !fv_get_cq_event(engine->channel, &cq, NULL)) {
        fv_ack_cq_events(cq, 1);
        engine->armed[cq == engine->cq[FVI_INCOMING]] = false;
    }
    for (int queue = 0; queue < FVI_QUEUES; queue++) {
        if (!engine->armed[queue] && fv_req_notify_cq(engine->cq[queue], 0))
            fail_members(engine);
        engine->armed[queue] = true;
    }
    fvi_engine_reap_all(engine);
    fvi_engine_settle(engine);
}
