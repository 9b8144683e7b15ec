/* CMakeLists.txt reads the names to wrap from this file, so each must be on its macro's line. */
#include "faults.h"

#include <dirent.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <flatverbs.h>

#include "base/error.h"
#include "verbs/events.h"

/* Relaxed, so that TSan takes none of this for the library's own ordering. */
#define LOAD(variable)         atomic_load_explicit(&(variable), memory_order_relaxed)
#define STORE(variable, value) atomic_store_explicit(&(variable), value, memory_order_relaxed)
#define ADD(variable, value)   atomic_fetch_add_explicit(&(variable), value, memory_order_relaxed)

static const char *_Atomic names[128], *_Atomic victim;
static atomic_uint name_count, calls, fatal_call;
static atomic_bool is_lasting;
static atomic_long blocks, mapped_bytes, verbs_objects;

size_t faults_count(void)
{
    return name_count;
}

const char *faults_name(size_t index)
{
    return names[index];
}

void faults_arm(const char *function, unsigned nth, bool lasts)
{
    calls = 0;
    fatal_call = nth;
    is_lasting = lasts;
    victim = function;
}

bool faults_have_struck(void)
{
    return victim && calls >= fatal_call;
}

void faults_disarm(void)
{
    victim = NULL;
}

/* All calls of the trial that opening a card makes go by one name. */
static _Thread_local bool is_in_trial;

void __real_fvi_card_try(void *card, const void *port, void *pd);

void __wrap_fvi_card_try(void *card, const void *port, void *pd)
{
    is_in_trial = true;
    __real_fvi_card_try(card, port, pd);
    is_in_trial = false;
}

static bool is_due(const char *function, atomic_flag *is_listed)
{
    static atomic_flag trial_is_listed = ATOMIC_FLAG_INIT;
    static const char trial[] = "card_trial";

    if (is_in_trial) {
        function = trial;
        is_listed = &trial_is_listed;
    }
    if (!atomic_flag_test_and_set_explicit(is_listed, memory_order_relaxed))
        STORE(names[ADD(name_count, 1)], function);
    if (LOAD(victim) != function)
        return false;

    unsigned call = ADD(calls, 1) + 1;

    return call == LOAD(fatal_call) || (call > LOAD(fatal_call) && LOAD(is_lasting));
}

#define RETURN_IF_DUE(name, failure)                                                               \
    static atomic_flag is_listed = ATOMIC_FLAG_INIT;                                               \
    static const char function[] = #name;                                                          \
    if (is_due(function, &is_listed))                                                              \
    return failure

/* ---- libc ---- */

#define FAILS(name, type, failure, parameters, arguments)                                          \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        RETURN_IF_DUE(name, failure);                                                              \
        return __real_##name arguments;                                                            \
    }
#define WITH(errnum, result) (errno = (errnum), result)

// clang-format off
FAILS(accept4, int, WITH(EMFILE, -1), (int a, void *b, void *c, int d), (a, b, c, d))
FAILS(bind, int, WITH(ENOMEM, -1), (int a, void *b, socklen_t c), (a, b, c))
FAILS(connect, int, WITH(ENOMEM, -1), (int a, void *b, socklen_t c), (a, b, c))
FAILS(epoll_create1, int, WITH(EMFILE, -1), (int a), (a))
FAILS(eventfd, int, WITH(EMFILE, -1), (unsigned a, int b), (a, b))
FAILS(ftruncate, int, WITH(ENOMEM, -1), (int a, off_t b), (a, b))
FAILS(getaddrinfo, int, EAI_MEMORY, (void *a, void *b, void *c, void *d), (a, b, c, d))
FAILS(getifaddrs, int, WITH(ENOMEM, -1), (void *a), (a))
FAILS(if_indextoname, char *, WITH(EMFILE, NULL), (unsigned a, char *b), (a, b))
FAILS(listen, int, WITH(ENOMEM, -1), (int a, int b), (a, b))
FAILS(memfd_create, int, WITH(EMFILE, -1), (void *a, unsigned b), (a, b))
FAILS(mremap, void *, WITH(ENOMEM, MAP_FAILED), (void *a, size_t b, size_t c, int d, void *e), (a, b, c, d, e))
FAILS(socket, int, WITH(EMFILE, -1), (int a, int b, int c), (a, b, c))
// clang-format on

int __real_epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event);
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *block, size_t size);
void __real_free(void *block);
void *__real_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *address, size_t length);

ssize_t __real_getrandom(void *bytes, size_t length, unsigned flags);
int __real_pthread_create(void *thread, void *attributes, void *(*run)(void *), void *argument);
void __real_fvi_hash_add(void *table, void *node, uint64_t key);

static bool fails_psn(void)
{
    RETURN_IF_DUE(random_psn, true);
    return false;
}

static bool fails_token(void)
{
    RETURN_IF_DUE(getrandom, true);
    return false;
}

ssize_t __wrap_getrandom(void *bytes, size_t length, unsigned flags)
{
    if (flags ? fails_psn() : fails_token())
        return WITH(ENOSYS, -1);
    return __real_getrandom(bytes, length, flags);
}

static bool fails_worker(void)
{
    RETURN_IF_DUE(worker_thread, true);
    return false;
}

static bool fails_thread(void)
{
    RETURN_IF_DUE(pthread_create, true);
    return false;
}

static bool is_service_thread(void)
{
    char name[16] = "";

    prctl(PR_GET_NAME, name);
    return strcmp(name, "fv-service") == 0;
}

int __wrap_pthread_create(void *thread, void *attributes, void *(*run)(void *), void *argument)
{
    if (is_service_thread() ? fails_worker() : fails_thread())
        return EAGAIN;
    return __real_pthread_create(thread, attributes, run, argument);
}

static _Thread_local bool is_in_hash;

void __wrap_fvi_hash_add(void *table, void *node, uint64_t key)
{
    is_in_hash = true;
    __real_fvi_hash_add(table, node, key);
    is_in_hash = false;
}

/* The service thread sleeps on a completion channel or not as the threads happen to run. */
static bool fails_takeover(void)
{
    RETURN_IF_DUE(background_takeover, true);
    return false;
}

static _Thread_local int last_channel_fd = -1;

int __real_fv_comp_channel_fd(void *channel);
int __real_fv_req_notify_cq(void *cq, int solicited_only);

int __wrap_fv_comp_channel_fd(void *channel)
{
    return last_channel_fd = __real_fv_comp_channel_fd(channel);
}

static bool fails_arming(void)
{
    RETURN_IF_DUE(fv_req_notify_cq, true);
    return false;
}

int __wrap_fv_req_notify_cq(void *cq, int solicited_only)
{
    if (is_service_thread() ? fails_takeover() : fails_arming())
        return fvi_fail(ENOMEM, "the sweep fails fv_req_notify_cq");
    return __real_fv_req_notify_cq(cq, solicited_only);
}

static bool fails_watching(void)
{
    RETURN_IF_DUE(epoll_ctl, true);
    return false;
}

int __wrap_epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    bool is_takeover = fd == last_channel_fd && is_service_thread();

    if (operation == EPOLL_CTL_ADD && (is_takeover ? fails_takeover() : fails_watching()))
        return WITH(ENOSPC, -1);
    return __real_epoll_ctl(epoll_fd, operation, fd, event);
}

/* Events come or not as the threads happen to run, so their allocations go by a name of their own.
 */
static _Thread_local bool is_in_event;

bool __real_fvi_event_taken(const void *owner, fvi_event event);
void __real_fvi_soft_raise(fv_context *context, uint32_t type, void *object);

bool __wrap_fvi_event_taken(const void *owner, fvi_event event)
{
    is_in_event = true;
    bool is_noted = __real_fvi_event_taken(owner, event);
    is_in_event = false;

    return is_noted;
}

void __wrap_fvi_soft_raise(fv_context *context, uint32_t type, void *object)
{
    is_in_event = true;
    __real_fvi_soft_raise(context, type, object);
    is_in_event = false;
}

static void *counted(void *block)
{
    ADD(blocks, block != NULL);
    return block;
}

static void *allocate_for_event(size_t size)
{
    RETURN_IF_DUE(event_allocation, WITH(ENOMEM, NULL));
    return counted(__real_calloc(1, size));
}

static void *allocate_for_hash(size_t count, size_t size)
{
    RETURN_IF_DUE(hash_growth, WITH(ENOMEM, NULL));
    return counted(__real_calloc(count, size));
}

void *__wrap_malloc(size_t size)
{
    if (is_in_event)
        return allocate_for_event(size);
    RETURN_IF_DUE(malloc, WITH(ENOMEM, NULL));
    return counted(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
    if (is_in_event)
        return allocate_for_event(count * size);
    if (is_in_hash)
        return allocate_for_hash(count, size);
    RETURN_IF_DUE(calloc, WITH(ENOMEM, NULL));
    return counted(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size)
{
    RETURN_IF_DUE(realloc, WITH(ENOMEM, NULL));
    return block ? __real_realloc(block, size) : counted(__real_realloc(block, size));
}

void __wrap_free(void *block)
{
    ADD(blocks, -(block != NULL));
    __real_free(block);
}

void *__wrap_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    RETURN_IF_DUE(mmap, WITH(ENOMEM, MAP_FAILED));

    void *memory = __real_mmap(address, length, protection, flags, fd, offset);

    ADD(mapped_bytes, memory == MAP_FAILED ? 0 : (long)length);
    return memory;
}

int __wrap_munmap(void *address, size_t length)
{
    ADD(mapped_bytes, -(long)length);
    return __real_munmap(address, length);
}

/* ---- Level 1 ---- */

#define VERB(name, parameters, arguments)                                                          \
    FAILS(name, int, fvi_fail(ENOMEM, "the sweep fails " #name), parameters, arguments)

#define VERB_MAKES(name, parameters, arguments)                                                    \
    int __real_##name parameters;                                                                  \
    int __wrap_##name parameters                                                                   \
    {                                                                                              \
        RETURN_IF_DUE(name, fvi_fail(ENOMEM, "the sweep fails " #name));                           \
        int result = __real_##name arguments;                                                      \
        ADD(verbs_objects, result >= 0);                                                           \
        return result;                                                                             \
    }

#define VERB_ENDS(name)                                                                            \
    int __real_##name(void *object);                                                               \
    int __wrap_##name(void *object)                                                                \
    {                                                                                              \
        int result = __real_##name(object);                                                        \
        ADD(verbs_objects, -(result == 0));                                                        \
        return result;                                                                             \
    }

// clang-format off
VERB(fv_get_device_list, (void *a), (a))
VERB(fv_modify_qp, (void *a, void *b, uint32_t c), (a, b, c))
VERB(fv_post_recv, (void *a, void *b, void *c), (a, b, c))
VERB(fv_post_srq_recv, (void *a, void *b, void *c), (a, b, c))
VERB(fv_query_device, (void *a, void *b, size_t c), (a, b, c))
VERB(fv_query_gid_ex, (void *a, uint32_t b, uint32_t c, void *d, uint32_t e, size_t f), (a, b, c, d, e, f))
VERB(fv_query_port, (void *a, uint8_t b, void *c, size_t d), (a, b, c, d))

VERB_MAKES(fv_alloc_mw, (void *a, uint32_t b, void *c), (a, b, c))
VERB_MAKES(fv_alloc_pd, (void *a, void *b), (a, b))
VERB_MAKES(fv_create_comp_channel, (void *a, void *b), (a, b))
VERB_MAKES(fv_create_cq, (void *a, int b, void *c, void *d, int e, void *f), (a, b, c, d, e, f))
VERB_MAKES(fv_create_qp, (void *a, void *b, void *c), (a, b, c))
VERB_MAKES(fv_create_srq, (void *a, void *b, void *c), (a, b, c))
VERB_MAKES(fv_open_device, (void *a, void *b), (a, b))
VERB_MAKES(fv_reg_mr, (void *a, void *b, size_t c, uint32_t d, void *e), (a, b, c, d, e))
VERB_MAKES(fv_reg_mr_iova, (void *a, void *b, size_t c, uint64_t d, uint32_t e, void *f), (a, b, c, d, e, f))

VERB_ENDS(fv_close_device)
VERB_ENDS(fv_dealloc_mw)
VERB_ENDS(fv_dealloc_pd)
VERB_ENDS(fv_dereg_mr)
VERB_ENDS(fv_destroy_comp_channel)
VERB_ENDS(fv_destroy_cq)
VERB_ENDS(fv_destroy_qp)
VERB_ENDS(fv_destroy_srq)

VERB(fv_cm_accept, (void *a, void *b), (a, b))
VERB(fv_cm_bind_addr, (void *a, void *b), (a, b))
VERB(fv_cm_connect, (void *a, void *b), (a, b))
VERB(fv_cm_create_event_channel, (void *a), (a))
VERB(fv_cm_establish, (void *a), (a))
VERB(fv_cm_init_qp_attr, (void *a, void *b, void *c), (a, b, c))
VERB(fv_cm_listen, (void *a, int b), (a, b))
VERB(fv_cm_migrate_id, (void *a, void *b), (a, b))
VERB(fv_cm_resolve_addr, (void *a, void *b, void *c, int d), (a, b, c, d))
VERB(fv_cm_resolve_route, (void *a, int b), (a, b))
VERB(fv_cm_set_option, (void *a, int b, int c, void *d, size_t e), (a, b, c, d, e))
VERB_MAKES(fv_cm_create_id, (void *a, void *b, uint32_t c, void *d), (a, b, c, d))
VERB_ENDS(fv_cm_destroy_id)
// clang-format on

int __real_fv_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event);

/* A request brings a new identifier. */
int __wrap_fv_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event)
{
    RETURN_IF_DUE(fv_cm_get_cm_event, fvi_fail(ENOMEM, "the sweep fails fv_cm_get_cm_event"));

    int result = __real_fv_cm_get_cm_event(channel, event);

    ADD(verbs_objects, !result && (*event)->event == FV_CM_EVENT_CONNECT_REQUEST);
    return result;
}

/* ---- Counting ---- */

static long count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    long count = 0;

    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

holdings holdings_now(void)
{
    return (holdings){blocks, mapped_bytes, verbs_objects, count_entries("/proc/self/fd"),
                      count_entries("/proc/self/task")};
}
