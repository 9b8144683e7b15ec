/* A port's GID table, and the choice of one entry. */
#ifndef FVI_SELECT_GID_TABLE_H
#define FVI_SELECT_GID_TABLE_H

#include "select/settings.h"

/* A path has eight bits for the index, so later entries are of no use. */
#define FVI_GIDS_MAX 256

typedef struct fvi_gid_row {
    fv_gid gid;
    uint32_t index;
    uint32_t type;              /* FV_GID_TYPE_* */
    char netdev[FV_NETDEV_MAX]; /* empty if none is visible */
} fvi_gid_row;

/* The entries that are in use, in order. */
typedef struct fvi_gid_table {
    size_t count;
    fvi_gid_row rows[FVI_GIDS_MAX];
} fvi_gid_table;

/* Returns 1, or 0 if the index is empty or hidden. Fails for lack of memory or descriptors. */
int fvi_gid_row_read(fv_context *context, uint8_t port, uint32_t index, fvi_gid_row *row);

/* Reads past holes, which in a container are other containers' entries. */
int fvi_gid_table_read(fv_context *context, uint8_t port, const fv_port_attr *attr,
                       fvi_gid_table *table);

/* The higher, the likelier that peers can reach it. */
int fvi_gid_row_rank(const fvi_gid_row *row);

/* Returns the place of the best row that meets the filter, or fails with -ENODEV and a reason that
 * is to follow the port's name. */
int fvi_gid_table_choose(const fvi_gid_table *table, const fvi_gid_filter *filter);

/* "RoCE v2, routable IPv4, on eth0" */
fvi_text fvi_gid_row_text(const fvi_gid_row *row);

#endif
