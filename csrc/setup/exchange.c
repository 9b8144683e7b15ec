/* Connecting to an endpoint that the program has exchanged itself. Needs no lock. */
#include <stdio.h>
#include <stdlib.h>

#include "connection/outcome.h"
#include "connection/peer.h"
#include "connection/queue_pair.h"
#include "endpoint/gid.h"
#include "setup/setup.h"

/* If the peer's address does not resolve at once, a worker goes on trying. The link is only there
 * to be destroyed with the connection. */
typedef struct retries {
    fvi_link link;
    fvi_job job;
    fv_connection *connection;
    fv_endpoint peer;
} retries;

static void name_peer(fv_connection *connection, const fv_endpoint *peer)
{
    char *name = connection->peer.name;

    /* irdma gives an Ethernet port a LID too. */
    if (fvi_device_of(connection)->port.link == FV_ENDPOINT_INFINIBAND)
        snprintf(name, FV_PEER_MAX, "peer LID %u QP %#x", peer->lid, peer->qp_num);
    else
        snprintf(name, FV_PEER_MAX, "peer %.64s QP %#x", fvi_gid_text(&peer->gid).text,
                 peer->qp_num);
}

static void retry(fvi_job *job)
{
    retries *self = FVI_CONTAINER_OF(job, retries, job);
    fv_connection *connection = self->connection;
    fvi_error error;

    pthread_mutex_lock(&connection->qp_lock);
    int code = fvi_queue_pair_connect(connection, &self->peer, NULL, &error);
    pthread_mutex_unlock(&connection->qp_lock);

    if (code == -EAGAIN)
        fvi_job_submit(&fvi_device_of(connection)->workers, job);
    else if (code)
        fvi_setup_fail(connection, NULL, &error);
    else
        fvi_setup_succeed(connection, NULL, &(fvi_terms){0});
}

static void destroy(fvi_link *link)
{
    retries *self = FVI_CONTAINER_OF(link, retries, link);

    fvi_job_cancel(&fvi_device_of(self->connection)->workers, &self->job);
    free(self);
}

static int retry_later(fv_connection *connection, const fv_endpoint *peer, fvi_error *error)
{
    retries *self = malloc(sizeof(*self));

    if (!self)
        return fvi_error_set(error, ENOMEM, "cannot connect: out of memory");
    *self = (retries){.link.destroy = destroy, .connection = connection, .peer = *peer};
    fvi_job_init(&self->job, retry);
    if (fvi_setup_begin(connection, &self->link, error)) {
        free(self);
        return error->code;
    }
    /* Our qp_lock keeps it from being destroyed meanwhile. */
    fvi_job_submit(&fvi_device_of(connection)->workers, &self->job);
    return 0;
}

int fv_connection_connect(fv_connection *connection, const fv_endpoint *peer)
{
    fvi_error error;
    int code = fvi_require_endpoints(fvi_device_of(connection), "connect to an endpoint");

    if (!code)
        code = fvi_connection_claim_new(connection);
    if (code)
        return code;

    int first_try = fvi_queue_pair_connect(connection, peer, NULL, &error);

    code = first_try == -EAGAIN ? retry_later(connection, peer, &error) : first_try;
    fvi_engine_lock(fvi_engine_of(connection));
    if (!code)
        name_peer(connection, peer);
    if (!first_try)
        fvi_connection_open(connection, &(fvi_terms){0});
    pthread_mutex_unlock(&connection->qp_lock);
    if (fvi_has_ended(connection))
        code = fvi_connection_refuse(connection);
    else if (code)
        fvi_error_report(&error);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}
