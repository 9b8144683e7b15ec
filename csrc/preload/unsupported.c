/* The other exported calls that take a handle. The real library would follow the handle to private
 * data that soft0 does not have, so each is answered here. None reads its arguments. */
#include <stddef.h>

#include "soft/report.h"

static int refuse(const char *verb)
{
    return soft_fail(EOPNOTSUPP, "%s is unsupported", verb);
}

#define GIVES(type, name, result)                                                                  \
    type name(void)                                                                                \
    {                                                                                              \
        refuse(#name);                                                                             \
        return result;                                                                             \
    }
#define GIVES_ERRNO(name)     GIVES(int, name, EOPNOTSUPP)
#define GIVES_MINUS_ONE(name) GIVES(int, name, -1)
#define GIVES_NULL(name)      GIVES(void *, name, NULL)
#define GIVES_NOTHING(name)   GIVES(void, name, )

GIVES_ERRNO(ibv_query_ece)
GIVES_ERRNO(ibv_set_ece)
GIVES_ERRNO(ibv_query_port_speed)
GIVES_MINUS_ONE(ibv_resolve_eth_l2_from_gid)

GIVES_NULL(ibv_import_device)
GIVES_NULL(ibv_import_pd)
GIVES_NULL(ibv_import_mr)
GIVES_NULL(ibv_import_dm)
GIVES_NOTHING(ibv_unimport_pd)
GIVES_NOTHING(ibv_unimport_mr)
GIVES_NOTHING(ibv_unimport_dm)

GIVES_NULL(ibv_reg_dmabuf_mr)
GIVES_NULL(ibv_reg_mr_ex)
GIVES_NULL(ibv_reg_buf_mr)
GIVES_NULL(ibv_alloc_buf)
GIVES_NOTHING(ibv_free_buf)
GIVES_NULL(ibv_alloc_dmah)
GIVES_ERRNO(ibv_dealloc_dmah)
GIVES_MINUS_ONE(ibv_dm_export_dmabuf_fd)
GIVES_MINUS_ONE(ibv_export_buf_dmabuf_fd)

GIVES_ERRNO(_ibv_query_comp_cntr_caps)
GIVES_NULL(ibv_create_comp_cntr)
GIVES_ERRNO(ibv_destroy_comp_cntr)
GIVES_ERRNO(ibv_qp_attach_comp_cntr)
GIVES_ERRNO(ibv_set_comp_cntr)
GIVES_ERRNO(ibv_set_err_comp_cntr)
GIVES_ERRNO(ibv_inc_comp_cntr)
GIVES_ERRNO(ibv_inc_err_comp_cntr)
GIVES_ERRNO(ibv_read_comp_cntr)
GIVES_ERRNO(ibv_read_err_comp_cntr)

GIVES_MINUS_ONE(rdma_resolve_addrinfo)
GIVES_MINUS_ONE(rdma_query_addrinfo)
GIVES_MINUS_ONE(rdma_write_cm_event)

/* rsockets read the private part of an identifier. Every other call of theirs needs this one. */
GIVES_MINUS_ONE(rsocket)

/* Private to rdma-core: it takes a provider's description of a device. */
GIVES_MINUS_ONE(ibv_read_ibdev_sysfs_file)
