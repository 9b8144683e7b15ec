/* Domains, memory regions, memory windows, and memory on the device. */
#ifndef FLATVERBS_VERBS_MEMORY_H
#define FLATVERBS_VERBS_MEMORY_H

#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

int fv_alloc_pd(fv_context *context, fv_pd **pd);
int fv_dealloc_pd(fv_pd *pd); /* also frees a parent domain */

typedef struct fv_td_init_attr {
    uint32_t comp_mask; /* 0 */
} fv_td_init_attr;

/* A thread domain promises the device that one thread at a time uses the objects in it. */
int fv_alloc_td(fv_context *context, fv_td_init_attr *attr, fv_td **td);
int fv_dealloc_td(fv_td *td);

#define FV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS 0x1
#define FV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT 0x2

typedef struct fv_parent_domain_init_attr {
    fv_pd *pd;
    fv_td *td;          /* or NULL */
    uint32_t comp_mask; /* FV_PARENT_DOMAIN_INIT_ATTR_ */
    void *alloc;        /* the addresses of the two allocator functions */
    void *free;         /* that ibv_alloc_parent_domain(3) describes */
    void *pd_context;
} fv_parent_domain_init_attr;

int fv_alloc_parent_domain(fv_context *context, fv_parent_domain_init_attr *attr, fv_pd **pd);

#define FV_XRCD_INIT_ATTR_FD     0x1
#define FV_XRCD_INIT_ATTR_OFLAGS 0x2

typedef struct fv_xrcd_init_attr {
    uint32_t comp_mask; /* FV_XRCD_INIT_ATTR_ */
    int32_t fd;         /* a file by which processes share the domain, or -1 */
    int32_t oflags;     /* O_CREAT, O_EXCL */
} fv_xrcd_init_attr;

int fv_open_xrcd(fv_context *context, fv_xrcd_init_attr *attr, fv_xrcd **xrcd);
int fv_close_xrcd(fv_xrcd *xrcd);

/* Remote writes and atomics need FV_ACCESS_LOCAL_WRITE too. */
#define FV_ACCESS_LOCAL_WRITE      0x1
#define FV_ACCESS_REMOTE_WRITE     0x2
#define FV_ACCESS_REMOTE_READ      0x4
#define FV_ACCESS_REMOTE_ATOMIC    0x8
#define FV_ACCESS_MW_BIND          0x10
#define FV_ACCESS_ZERO_BASED       0x20
#define FV_ACCESS_ON_DEMAND        0x40
#define FV_ACCESS_HUGETLB          0x80
#define FV_ACCESS_FLUSH_GLOBAL     0x100
#define FV_ACCESS_FLUSH_PERSISTENT 0x200
#define FV_ACCESS_RELAXED_ORDERING 0x100000

/* Hints, such as relaxed ordering, which a device or library that lacks them ignores. */
#define FV_ACCESS_OPTIONAL_RANGE 0x3ff00000

typedef struct fv_sge {
    uint64_t addr;
    uint32_t length;
    uint32_t lkey;
} fv_sge;

/* Pins memory and gives it keys. The library never reads `addr`, so it may be a GPU's. */
int fv_reg_mr(fv_pd *pd, void *addr, size_t length, uint32_t access, fv_mr **mr);

/* The same, with work requests naming the first byte as `iova`. Also the twin of ibv_reg_mr_iova2.
 */
int fv_reg_mr_iova(fv_pd *pd, void *addr, size_t length, uint64_t iova, uint32_t access,
                   fv_mr **mr);

/* Registers part of a dma-buf. `iova` and `offset` lie equally far into a page. `fd` stays the
 * caller's. */
int fv_reg_dmabuf_mr(fv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                     uint32_t access, fv_mr **mr);

/* A region that reads as zeros and discards what is written. */
int fv_alloc_null_mr(fv_pd *pd, fv_mr **mr);

#define FV_REREG_MR_CHANGE_TRANSLATION 0x1
#define FV_REREG_MR_CHANGE_PD          0x2
#define FV_REREG_MR_CHANGE_ACCESS      0x4

/* Changes what `flags` names. The keys may change. After a failure, only deregister the region. */
int fv_rereg_mr(fv_mr *mr, uint32_t flags, fv_pd *pd, void *addr, size_t length, uint32_t access);
int fv_dereg_mr(fv_mr *mr);

#define FV_ADVISE_MR_ADVICE_PREFETCH          0
#define FV_ADVISE_MR_ADVICE_PREFETCH_WRITE    1
#define FV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT 2

#define FV_ADVISE_MR_FLAG_FLUSH 0x1

/* Fetches pages of on-demand regions. Blocks until they are in if the flag is given. */
int fv_advise_mr(fv_pd *pd, uint32_t advice, uint32_t flags, fv_sge *sg_list, uint32_t num_sge);

#define FV_MW_TYPE_1 1
#define FV_MW_TYPE_2 2

typedef struct fv_mw_bind_info {
    fv_mr *mr; /* registered with FV_ACCESS_MW_BIND */
    uint64_t addr;
    uint64_t length;          /* 0 unbinds a type 1 window */
    uint32_t mw_access_flags; /* FV_ACCESS_ */
} fv_mw_bind_info;

typedef struct fv_mw_bind {
    uint64_t wr_id;
    uint32_t send_flags; /* FV_SEND_ */
    fv_mw_bind_info bind_info;
} fv_mw_bind;

int fv_alloc_mw(fv_pd *pd, uint32_t type, fv_mw **mw);
int fv_dealloc_mw(fv_mw *mw);

/* Posts the binding of a type 1 window. A type 2 window is bound by FV_WR_BIND_MW. */
int fv_bind_mw(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind);

/* The key for a type 2 window's next binding. */
uint32_t fv_inc_rkey(uint32_t rkey);

typedef struct fv_alloc_dm_attr {
    size_t length;
    uint32_t log_align_req;
    uint32_t comp_mask; /* 0 */
} fv_alloc_dm_attr;

int fv_alloc_dm(fv_context *context, fv_alloc_dm_attr *attr, fv_dm **dm);
int fv_free_dm(fv_dm *dm);
int fv_memcpy_to_dm(fv_dm *dm, uint64_t dm_offset, const void *host_addr, size_t length);
int fv_memcpy_from_dm(void *host_addr, fv_dm *dm, uint64_t dm_offset, size_t length);

/* `access` must hold FV_ACCESS_ZERO_BASED. */
int fv_reg_dm_mr(fv_pd *pd, fv_dm *dm, uint64_t dm_offset, size_t length, uint32_t access,
                 fv_mr **mr);

/* Views of objects made through another context that shares this one's cmd_fd. Unimporting frees
 * the view alone, while the usual call destroys the object for all. */
int fv_import_pd(fv_context *context, uint32_t pd_handle, fv_pd **pd);
int fv_import_mr(fv_pd *pd, uint32_t mr_handle, fv_mr **mr);
int fv_import_dm(fv_context *context, uint32_t dm_handle, fv_dm **dm);
int fv_unimport_pd(fv_pd *pd);
int fv_unimport_mr(fv_mr *mr);
int fv_unimport_dm(fv_dm *dm);

#ifdef __cplusplus
}
#endif

#endif
