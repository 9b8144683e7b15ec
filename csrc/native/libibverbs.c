#include "native/libibverbs.h"

#include "base/compiler.h"

#define SYMBOL(name, entry, version, is_required)                                                  \
    {name, "IBVERBS_" version, offsetof(fvi_driver, entry), is_required}
#define REQUIRED(entry, version) SYMBOL("ibv_" #entry, entry, version, true)
#define OPTIONAL(entry, version) SYMBOL("ibv_" #entry, entry, version, false)
#define SIZED(entry, version)    SYMBOL("_ibv_" #entry, entry, version, false)

static const fvi_symbol symbols[] = {
    REQUIRED(get_device_list, "1.1"),
    REQUIRED(free_device_list, "1.1"),
    REQUIRED(get_device_guid, "1.1"),
    REQUIRED(open_device, "1.1"),
    REQUIRED(close_device, "1.1"),
    REQUIRED(get_async_event, "1.1"),
    REQUIRED(ack_async_event, "1.1"),
    REQUIRED(query_device, "1.1"),
    REQUIRED(query_port, "1.1"),
    REQUIRED(query_gid, "1.1"),
    REQUIRED(alloc_pd, "1.1"),
    REQUIRED(dealloc_pd, "1.1"),
    REQUIRED(reg_mr, "1.1"),
    REQUIRED(dereg_mr, "1.1"),
    REQUIRED(create_comp_channel, "1.0"),
    REQUIRED(destroy_comp_channel, "1.0"),
    REQUIRED(create_cq, "1.1"),
    REQUIRED(destroy_cq, "1.1"),
    REQUIRED(get_cq_event, "1.1"),
    REQUIRED(ack_cq_events, "1.1"),
    REQUIRED(create_qp, "1.1"),
    REQUIRED(modify_qp, "1.1"),
    REQUIRED(query_qp, "1.1"),
    REQUIRED(destroy_qp, "1.1"),
    OPTIONAL(fork_init, "1.1"),
    OPTIONAL(query_pkey, "1.1"),
    OPTIONAL(rereg_mr, "1.1"),
    OPTIONAL(resize_cq, "1.1"),
    OPTIONAL(create_srq, "1.1"),
    OPTIONAL(modify_srq, "1.1"),
    OPTIONAL(query_srq, "1.1"),
    OPTIONAL(destroy_srq, "1.1"),
    OPTIONAL(attach_mcast, "1.1"),
    OPTIONAL(detach_mcast, "1.1"),
    OPTIONAL(create_ah, "1.1"),
    OPTIONAL(init_ah_from_wc, "1.1"),
    OPTIONAL(create_ah_from_wc, "1.1"),
    OPTIONAL(destroy_ah, "1.1"),
    OPTIONAL(get_pkey_index, "1.5"),
    OPTIONAL(qp_to_qp_ex, "1.6"),
    OPTIONAL(reg_mr_iova, "1.7"),
    OPTIONAL(reg_mr_iova2, "1.8"),
    OPTIONAL(get_device_index, "1.9"),
    OPTIONAL(set_ece, "1.10"),
    OPTIONAL(query_ece, "1.10"),
    OPTIONAL(import_device, "1.10"),
    OPTIONAL(import_pd, "1.10"),
    OPTIONAL(import_mr, "1.10"),
    OPTIONAL(unimport_pd, "1.10"),
    OPTIONAL(unimport_mr, "1.10"),
    SIZED(query_gid_ex, "1.11"),
    SIZED(query_gid_table, "1.11"),
    OPTIONAL(reg_dmabuf_mr, "1.12"),
    OPTIONAL(is_fork_initialized, "1.13"),
    OPTIONAL(import_dm, "1.13"),
    OPTIONAL(unimport_dm, "1.13"),
    OPTIONAL(query_qp_data_in_order, "1.14"),
};

_Static_assert(FVI_COUNT(symbols) == sizeof(fvi_driver) / sizeof(void *), "an entry has no symbol");

static const fvi_library_spec spec = {
    .soname = "libibverbs.so.1",
    .variable = "FLATVERBS_LIBIBVERBS",
    .packages = "rdma-core (Debian: libibverbs1 and ibverbs-providers; Fedora: libibverbs)",
    .symbols = symbols,
    .symbol_count = FVI_COUNT(symbols),
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static fvi_library library;
static fvi_driver driver;

static void load(void)
{
    fvi_library_load(&library, &spec, &driver);
}

const fvi_driver *fvi_libibverbs(void)
{
    pthread_once(&once, load);
    return &driver;
}

const fvi_library *fvi_libibverbs_library(void)
{
    pthread_once(&once, load);
    return &library;
}
