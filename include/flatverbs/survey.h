/* A survey of this machine's ports and GID tables, with the choice that fv_device_open() would make
 * and the reasons for it.
 *
 * A survey is a snapshot that holds no device open. Any thread may read it. */
#ifndef FLATVERBS_SURVEY_H
#define FLATVERBS_SURVEY_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_survey fv_survey; /* from fv_survey_create() */

/* The sizes of a reason, a network device's name and a PCI address, with their NULs. */
#define FV_REASON_MAX 512
#define FV_NETDEV_MAX 16
#define FV_PCI_MAX    20

typedef struct fv_port_report {
    char name[FV_NAME_MAX];     /* of its device */
    char reason[FV_REASON_MAX]; /* why it is chosen, or why not */
    uint32_t port;        /* 0 if the device cannot be opened, and then only its name is known */
    uint32_t chosen;      /* 1 or 0 */
    int32_t error;        /* 0, or the negative errno of opening this port by name */
    int32_t transport;    /* FV_TRANSPORT_* */
    uint32_t link;        /* FV_ENDPOINT_INFINIBAND, FV_ENDPOINT_ETHERNET or FV_ENDPOINT_SOFT */
    uint32_t state;       /* FV_PORT_DOWN, FV_PORT_ACTIVE, ... */
    uint32_t mtu;         /* in bytes */
    uint32_t lid;         /* 0 on Ethernet */
    uint32_t mbps;        /* the link's nominal rate, or 0 if unknown */
    uint32_t gid_count;   /* entries of its table that are in use */
    char pci[FV_PCI_MAX]; /* as "0000:3b:00.0", or empty if unknown */
    int32_t numa_node;    /* or -1 if unknown */
} fv_port_report;

typedef struct fv_gid_report {
    fv_gid gid;
    char netdev[FV_NETDEV_MAX]; /* empty if it has none that this process can see */
    char reason[FV_REASON_MAX]; /* what it is and, if it is chosen, why */
    uint32_t index;             /* in the port's table */
    uint32_t type;              /* FV_GID_TYPE_* */
    uint32_t chosen;            /* 1 if its port would use it, else 0 */
    uint32_t reserved;          /* zero */
} fv_gid_report;

/* Looks at every port, and returns their number, which includes soft0's and one for each device
 * that cannot be opened. `name` and `options` are those of fv_device_open(). Having no usable port
 * is not a failure here. The caller releases the survey. */
int fv_survey_create(const char *name, const fv_device_options *options, fv_survey **survey);

/* Returns the place of the chosen port in the survey, or fails as fv_device_open() would. */
int fv_survey_choice(const fv_survey *survey);

/* These fill the first `size` bytes of `report`, or fail with -ERANGE. A port's place counts from
 * 0, and so does a GID's among the port's gid_count entries. */
int fv_survey_port(const fv_survey *survey, size_t place, fv_port_report *report, size_t size);
int fv_survey_gid(const fv_survey *survey, size_t port_place, size_t place, fv_gid_report *report,
                  size_t size);

/* Releasing NULL does nothing. */
void fv_survey_release(fv_survey *survey);

#ifdef __cplusplus
}
#endif

#endif
