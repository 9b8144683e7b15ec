#include "native/librdmacm.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/compiler.h"
#include "native/libibverbs.h"

#define SYMBOL(entry, version, is_required)                                                        \
    {"rdma_" #entry, "RDMACM_" version, offsetof(fvi_cm_driver, entry), is_required}
#define REQUIRED(entry, version) SYMBOL(entry, version, true)
#define OPTIONAL(entry, version) SYMBOL(entry, version, false)

static const fvi_symbol symbols[] = {
    REQUIRED(create_event_channel, "1.0"),
    REQUIRED(destroy_event_channel, "1.0"),
    REQUIRED(get_devices, "1.0"),
    REQUIRED(free_devices, "1.0"),
    REQUIRED(create_id, "1.0"),
    REQUIRED(destroy_id, "1.0"),
    REQUIRED(migrate_id, "1.0"),
    REQUIRED(set_option, "1.0"),
    REQUIRED(bind_addr, "1.0"),
    REQUIRED(listen, "1.0"),
    REQUIRED(resolve_addr, "1.0"),
    REQUIRED(resolve_route, "1.0"),
    REQUIRED(create_qp, "1.0"),
    REQUIRED(destroy_qp, "1.0"),
    REQUIRED(create_srq, "1.0"),
    REQUIRED(destroy_srq, "1.0"),
    REQUIRED(connect, "1.0"),
    REQUIRED(accept, "1.0"),
    REQUIRED(reject, "1.0"),
    REQUIRED(notify, "1.0"),
    REQUIRED(disconnect, "1.0"),
    REQUIRED(join_multicast, "1.0"),
    REQUIRED(leave_multicast, "1.0"),
    REQUIRED(get_cm_event, "1.0"),
    REQUIRED(ack_cm_event, "1.0"),
    REQUIRED(getaddrinfo, "1.0"),
    REQUIRED(freeaddrinfo, "1.0"),
    REQUIRED(create_ep, "1.0"),
    REQUIRED(destroy_ep, "1.0"),
    REQUIRED(get_request, "1.0"),
    REQUIRED(get_src_port, "1.0"),
    REQUIRED(get_dst_port, "1.0"),
    OPTIONAL(create_qp_ex, "1.0"),
    OPTIONAL(create_srq_ex, "1.0"),
    OPTIONAL(join_multicast_ex, "1.1"),
    OPTIONAL(init_qp_attr, "1.2"),
    OPTIONAL(establish, "1.2"),
    OPTIONAL(set_local_ece, "1.3"),
    OPTIONAL(get_remote_ece, "1.3"),
    OPTIONAL(reject_ece, "1.3"),
};

_Static_assert(FVI_COUNT(symbols) == sizeof(fvi_cm_driver) / sizeof(void *),
               "an entry has no symbol");

static const fvi_library_spec spec = {
    .soname = "librdmacm.so.1",
    .variable = "FLATVERBS_LIBRDMACM",
    .packages = "rdma-core (Debian: librdmacm1; Fedora: librdmacm)",
    .symbols = symbols,
    .symbol_count = FVI_COUNT(symbols),
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static fvi_library library;
static fvi_cm_driver driver;

/* librdmacm opens contexts of its own, which only the libibverbs that it is linked to can serve. */
static bool uses_another_libibverbs(const fvi_library *verbs)
{
    void *theirs = dlsym(library.handle, "ibv_open_device");

    return theirs && theirs != dlsym(verbs->handle, "ibv_open_device");
}

/* libibverbs goes first, so that the linker gives librdmacm the copy that the user chose. */
static void load(void)
{
    const fvi_library *verbs = fvi_libibverbs_library();

    if (!verbs->handle) {
        snprintf(library.failure, sizeof(library.failure), "rdma_cm needs libibverbs: %.900s",
                 verbs->failure);
        return;
    }
    fvi_library_load(&library, &spec, &driver);
    if (library.handle && uses_another_libibverbs(verbs)) {
        snprintf(library.failure, sizeof(library.failure),
                 "cannot use %.400s: it is linked to another libibverbs than %.400s; "
                 "set FLATVERBS_LIBRDMACM to the matching copy",
                 library.path, verbs->path);
        library.handle = NULL;
        memset(&driver, 0, sizeof(driver));
    }
}

const fvi_cm_driver *fvi_librdmacm(void)
{
    pthread_once(&once, load);
    return &driver;
}

const fvi_library *fvi_librdmacm_library(void)
{
    pthread_once(&once, load);
    return &library;
}
