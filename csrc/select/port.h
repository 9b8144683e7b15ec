/* The port that a level 2 device uses: which one, which GID, and the path from it to a peer. */
#ifndef FVI_SELECT_PORT_H
#define FVI_SELECT_PORT_H

#include <stdbool.h>

#include <flatverbs/device.h>

#include "base/error.h"

/* The vendor numbers of the kernel's software devices. soft0 gives the first too. */
#define FVI_VENDOR_RXE 0xffffff
#define FVI_VENDOR_SIW 0x626d74

typedef struct fvi_port {
    fv_context *context;
    char name[FV_NAME_MAX];
    uint8_t number;
    uint32_t link;     /* FV_ENDPOINT_INFINIBAND, FV_ENDPOINT_ETHERNET or FV_ENDPOINT_SOFT */
    int32_t transport; /* FV_TRANSPORT_* */
    fv_device_attr limits;
    fv_port_attr attr;
    fv_gid gid;
    uint32_t gid_index;
    uint32_t gid_type;
    char netdev[16]; /* the GID's network device, or empty */
    uint8_t traffic_class;
    uint8_t service_level;
    uint16_t pkey; /* as it was asked for; 0 for the first in the table */
} fvi_port;

/* Chooses and opens a port as fv_device_open() describes. `options` is whole and never NULL. */
int fvi_port_open(const char *name, const fv_device_options *options, fvi_port *port);
void fvi_port_close(fvi_port *port);

/* Fails with -EOPNOTSUPP, saying what the port lacks, unless it can make a reliable connection. */
int fvi_port_check_connectable(const fvi_port *port);

/* Fills in the path to `peer`, finding our GID again if it has moved. Fails with -ENETUNREACH if
 * the peer has no address that this port can reach, with -ENETDOWN if the port is down, and with
 * -ENODEV if our GID is gone. */
int fvi_port_path(const fvi_port *port, const fv_endpoint *peer, fv_ah_attr *path);

/* Reads the port's attributes as they are now. Fails with -ENETDOWN, and a message that names the
 * link, unless it is active. */
int fvi_port_query_up(const fvi_port *port, fv_port_attr *attr);

static inline bool fvi_port_state_is_up(uint32_t state)
{
    return state == FV_PORT_ACTIVE || state == FV_PORT_ACTIVE_DEFER;
}

static inline bool fvi_port_is_soft_roce(const fvi_port *port)
{
    return port->limits.vendor_id == FVI_VENDOR_RXE && port->link != FV_ENDPOINT_SOFT;
}

/* "mlx5_0:1", and what to say after that when it is in `state` and not up. */
fvi_text fvi_port_text(const fvi_port *port);
fvi_text fvi_port_down_text(const fvi_port *port, uint32_t state);

/* The link's nominal rate, or 0 if it is unknown. */
uint32_t fvi_port_mbps(const fvi_port *port);

#endif
