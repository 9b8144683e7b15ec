/* Level 2: an open port with a protection domain, and the memory registered on it.
 *
 * All level 2 objects end in two steps. Closing one ends its use: any thread may do so, at any time
 * and more than once, and later calls fail with -EBADF. Releasing one closes it if need be and
 * frees the handle, which no other thread may be using; a device alone stays open for what was made
 * from it. Handles can be released in any order; releasing NULL does nothing. Every other function
 * may be called from any thread.
 *
 * In a forked child the parent's objects are inert: closing or releasing them only forgets them,
 * and other calls fail with -ECHILD. A child can open devices of its own. */
#ifndef FLATVERBS_DEVICE_H
#define FLATVERBS_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/endpoint.h>
#include <flatverbs/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_device fv_device; /* an open port of a NIC, or soft0 */
typedef struct fv_region fv_region; /* registered memory */

/* In an option struct 0 asks for the default. This asks for zero itself. */
#define FV_OPTION_ZERO 0xffffffff

/* A timeout that never ends. So is any negative one; 0 polls without blocking. */
#define FV_FOREVER 0x7fffffffffffffff

/* The size of a device's name, with its NUL. */
#define FV_NAME_MAX 64

typedef struct fv_device_options {
    size_t size;            /* sizeof(fv_device_options) */
    const char *gid;        /* an index, network device or subnet; default FLATVERBS_GID, or best */
    uint32_t traffic_class; /* default FLATVERBS_TRAFFIC_CLASS, or 0 */
    uint32_t service_level; /* default FLATVERBS_SERVICE_LEVEL, or 0 */
    uint32_t pkey;          /* a partition's key; default FLATVERBS_PKEY, or the port's first */
    uint32_t reserved;      /* zero */
    /* Prefers the port that is closest to "cuda:3", "cuda" (the current GPU), GPU memory at
     * "0x7f2a00000000", a PCI address, or "numa:1". "cpu" prefers none. Default FLATVERBS_NEAR. */
    const char *near;
} fv_device_options;

/* fv_device_info.features */
#define FV_FEATURE_ATOMICS      0x1  /* remote atomics */
#define FV_FEATURE_GRANTS       0x2  /* fv_connection_grant() */
#define FV_FEATURE_SHARED_RECVS 0x4  /* one receive queue for a whole poller or group */
#define FV_FEATURE_IMMEDIATES   0x8  /* FV_POST_IMM */
#define FV_FEATURE_ENDPOINTS    0x10 /* fv_connection_connect(), groups, and the set-ups by TCP */

typedef struct fv_device_info {
    char name[FV_NAME_MAX];
    fv_gid gid;
    uint32_t gid_index; /* where the GID was when the device was opened */
    uint32_t port;
    uint32_t lid;
    uint32_t link;         /* FV_ENDPOINT_INFINIBAND, FV_ENDPOINT_ETHERNET or FV_ENDPOINT_SOFT */
    uint32_t mtu;          /* in bytes */
    uint32_t features;     /* FV_FEATURE_* */
    uint64_t max_transfer; /* longer reads and writes are split */
    uint64_t registered;   /* bytes registered now, for regions and for connections' own buffers */
} fv_device_info;

/* Opens the best active port among those that `name` lists, as in "mlx5_0:1,mlx5_1" or "^mlx5_2".
 * NULL or "" means FLATVERBS_DEVICE, else any hardware port, else soft0 if the machine has no RDMA
 * hardware at all. `options` may be NULL. */
int fv_device_open(const char *name, const fv_device_options *options, fv_device **device);

/* Fills the first `size` bytes of `info`. Works on a closed device too. */
int fv_device_query(fv_device *device, fv_device_info *info, size_t size);

/* The size of a numeric host, with an IPv6 zone and the NUL. */
#define FV_HOST_MAX 64

typedef struct fv_address {
    char host[FV_HOST_MAX]; /* numeric, and without brackets */
    uint32_t port;
} fv_address;

/* An address of this machine that peers can dial, with port 0: where a group listens by default.
 * May block to resolve FLATVERBS_HOST. */
int fv_device_host(fv_device *device, fv_address *address);

/* The level 1 objects underneath, for verbs that level 2 lacks. They stay the device's, and last
 * until it and everything made from it have been released. */
fv_context *fv_device_context(fv_device *device);
fv_pd *fv_device_pd(fv_device *device);

/* As fv_connection_shutdown(), for all the device's connections together. One's failure does not
 * cut the others short. From here the device makes no more of them. */
int fv_device_shutdown(fv_device *device, int64_t timeout_ns);

/* Closes everything made from the device, aborting work in flight, and stops its threads. */
void fv_device_close(fv_device *device);

/* Gives up the handle, and nothing else: what was made from the device keeps it open. */
void fv_device_release(fv_device *device);

/* A region's `access` is any of these and of FV_REMOTE_*. With 0, only this process can use it. */
#define FV_REGION_READ_ONLY        0x0100 /* never written, so it may be read-only memory */
#define FV_REGION_GRANTABLE        0x0200 /* fv_connection_grant() may open parts of it to a peer */
#define FV_REGION_RELAXED_ORDERING 0x0400 /* faster on some cards; ignored by the others */
#define FV_REGION_ON_DEMAND        0x0800 /* paged in on use instead of pinned */
#define FV_REGION_SHARED 0x1000 /* fv_region_alloc(): fit for fv_region_register_pages() */

/* Registers `length` bytes of ordinary memory, which must stay mapped until the region is closed.
 * A length of 0 is allowed. */
int fv_region_register(fv_device *device, void *data, size_t length, uint32_t access,
                       fv_region **region);

/* Registers memory that the CPU may be unable to touch, such as a GPU's. The library never
 * reads or writes it. CUDA's memory is tried as a dma-buf, and then as peer memory. */
int fv_region_register_address(fv_device *device, uint64_t address, size_t length, uint32_t access,
                               fv_region **region);

/* Blocks until a CUDA stream of the GPU that has `address` has finished its work, which a card does
 * not wait for. `stream` is a CUstream; 1 is the legacy default stream, and 2 the thread's own.
 * Does nothing for memory that is not CUDA's. */
int fv_gpu_synchronize(uint64_t address, uint64_t stream);

/* Registers `length` bytes of a dma-buf from `offset` on, which peers address from `iova`. The two
 * must be equal within a page. The descriptor stays the caller's. */
int fv_region_register_dmabuf(fv_device *device, int fd, uint64_t offset, size_t length,
                              uint64_t iova, uint32_t access, fv_region **region);

/* Registers `count` scattered pages, each `page_size` bytes at `base + offsets[i]`, as one
 * contiguous range that peers address from `iova`. They must be shared memory (MAP_SHARED,
 * FV_REGION_SHARED) and, like `page_size` and `iova`, be aligned to the system's pages. Soft-iWARP
 * may choose another address, which fv_region_remote() then gives. The region
 * maps them again, side by side, and so keeps them alive. Each run of adjacent pages counts against
 * vm.max_map_count. */
int fv_region_register_pages(fv_device *device, void *base, const uint64_t *offsets, size_t count,
                             size_t page_size, uint64_t iova, uint32_t access, fv_region **region);

/* Allocates zeroed, page-aligned memory and registers it. It stays mapped until the region is
 * released, even when closed. */
int fv_region_alloc(fv_device *device, size_t length, uint32_t access, fv_region **region);

/* The region's memory, or NULL if it was registered by address or dma-buf. */
void *fv_region_data(const fv_region *region);
uint64_t fv_region_length(const fv_region *region);

/* Describes the whole region to a peer. Fails with -EACCES if it allows peers nothing. */
int fv_region_remote(const fv_region *region, fv_remote_region *remote);

/* Blocks until the finished writes into the region are visible to kernels that are running on its
 * GPU. Those launched later need no flush, nor does ordinary memory. Fails with -EOPNOTSUPP if the
 * GPU cannot, or for an address or dma-buf that is not CUDA's. */
int fv_region_flush(fv_region *region);

/* Deregisters the memory; from then on a peer's access fails that peer's connection. Fails with
 * -EBUSY, and changes nothing, while unfinished local work or a grant uses the region. */
int fv_region_close(fv_region *region);

/* As fv_region_close(), for an owner that cannot wait, such as a garbage collector. Where that
 * would fail with -EBUSY this returns 1: the region takes no new work, and is closed in the
 * background once the last use has finished. */
int fv_region_close_later(fv_region *region);

/* Gives, once each, a region for which fv_region_close_later() returned 1 and that can now be
 * released; or NULL. Does not block, and costs one load when there is none. While such regions are
 * in use, each receive also looks for finished work. */
fv_region *fv_device_next_closed(fv_device *device);

/* Fails as fv_region_close() does, and then the handle and the memory are still in use. */
int fv_region_release(fv_region *region);

#ifdef __cplusplus
}
#endif

#endif
