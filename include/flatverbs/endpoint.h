/* What peers exchange: endpoints and remote regions, and their bytes and text.
 *
 * Every function here is pure: it keeps nothing, never blocks, and any thread may call it. One that
 * fails leaves its output as it was. Bytes or text that do not decode give -EBADMSG.
 *
 * What a release writes in a native format, every later one reads. Spare bytes and unassigned flags
 * are written as zero and ignored on reading; a change that is not safe to ignore takes a new
 * version, which older releases refuse by name. */
#ifndef FLATVERBS_ENDPOINT_H
#define FLATVERBS_ENDPOINT_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

/* fv_endpoint.flags. At most one kind of link is set; none means unknown. */
#define FV_ENDPOINT_INFINIBAND        0x01
#define FV_ENDPOINT_ETHERNET          0x02
#define FV_ENDPOINT_SOFT              0x04
#define FV_ENDPOINT_LITTLE_ENDIAN_IMM 0x08 /* its immediates are not in network order */
#define FV_ENDPOINT_ACCEPTS_PROBES    0x10 /* a write of zero bytes does it no harm */

/* All that a peer needs to connect to one queue pair. Each limit is 0 if unknown. */
typedef struct fv_endpoint {
    uint32_t qp_num;        /* 24 bits */
    uint16_t lid;           /* the InfiniBand address; 0 on Ethernet */
    uint16_t padding;       /* zero */
    fv_gid gid;             /* the routable address */
    uint32_t psn;           /* the first packet number that it sends; 24 bits */
    uint32_t mtu;           /* in bytes: 256, 512, 1024, 2048 or 4096 */
    uint32_t max_rd_atomic; /* reads and atomics that may be in flight, either way */
    uint32_t max_message;   /* the longest send that it can receive */
    uint32_t port;          /* the number of its port */
    uint32_t flags;         /* FV_ENDPOINT_* */
    uint32_t reserved[4];   /* zero */
} fv_endpoint;

/* Formats of an endpoint's bytes, and their sizes. */
#define FV_FORMAT_NATIVE     0
#define FV_FORMAT_ASYNC_RDMA 1
#define FV_FORMAT_PINGPONG   2
#define FV_FORMAT_PY_IBVERBS 3

#define FV_ENDPOINT_SIZE     48  /* in the native format */
#define FV_ENDPOINT_SIZE_MAX 64  /* in any format */
#define FV_TEXT_MAX          256 /* room for any text that is written here, with its NUL */

/* The longest text that is parsed, in bytes. */
#define FV_PARSE_MAX 65536

/* Returns the FV_FORMAT_* that is called `name`, such as "async-rdma". */
int fv_endpoint_format(const char *name);

/* Returns how many bytes an endpoint takes in `format`. */
int fv_endpoint_size(uint32_t format);

/* Writes the bytes and returns their count. Fails with -EINVAL if a field is out of range, or the
 * format would drop something that the peer needs, and with -EMSGSIZE if they do not fit. */
int fv_endpoint_to_bytes(const fv_endpoint *endpoint, uint32_t format, void *bytes,
                         size_t capacity);

/* Reads exactly one endpoint, and fills in what a peer that uses `format` assumes. */
int fv_endpoint_from_bytes(const void *bytes, size_t length, uint32_t format,
                           fv_endpoint *endpoint);

/* Writes one line that survives a shell and a chat window. Returns its length without the NUL. */
int fv_endpoint_to_text(const fv_endpoint *endpoint, char *text, size_t capacity);

/* Finds one endpoint in pasted text: our own line, another tool's output, JSON or a repr. Text that
 * could be read in two ways is refused. `text` needs no NUL. */
int fv_endpoint_parse(const char *text, size_t length, fv_endpoint *endpoint);

/* A GID as an IPv6 address, and back. fv_gid_to_text() returns the length without the NUL. */
int fv_gid_to_text(const fv_gid *gid, char *text, size_t capacity);
int fv_gid_parse(const char *text, size_t length, fv_gid *gid);

/* What a peer may do to a region. */
#define FV_REMOTE_READ   0x1
#define FV_REMOTE_WRITE  0x2
#define FV_REMOTE_ATOMIC 0x4

/* Registered memory as its peers see it. The key is a password: it opens the whole region. */
typedef struct fv_remote_region {
    uint64_t address;
    uint64_t length;
    uint32_t rkey;
    uint32_t access; /* FV_REMOTE_* */
} fv_remote_region;

/* The size of its native format. */
#define FV_REMOTE_REGION_SIZE 32

/* As for endpoints, in the native format. */
int fv_remote_region_to_bytes(const fv_remote_region *region, void *bytes, size_t capacity);
int fv_remote_region_from_bytes(const void *bytes, size_t length, fv_remote_region *region);
int fv_remote_region_to_text(const fv_remote_region *region, char *text, size_t capacity);
int fv_remote_region_parse(const char *text, size_t length, fv_remote_region *region);

/* Describes `length` bytes of `region` from `offset` on, or fails with -ERANGE. */
int fv_remote_region_slice(const fv_remote_region *region, uint64_t offset, uint64_t length,
                           fv_remote_region *slice);

#ifdef __cplusplus
}
#endif

#endif
