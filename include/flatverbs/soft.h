/* Switches of the embedded device, soft0, for testing programs: faults and explanations.
 *
 * They act on the calling process's soft0, whether it is open yet or not, and on no other device.
 * Any thread may call these functions, and none waits for a peer. */
#ifndef FLATVERBS_SOFT_H
#define FLATVERBS_SOFT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The faults to inject. Zero means none. Requests are the send work requests that this process
 * posts to any QP, counted from 1 from the moment the faults are set. */
typedef struct fv_soft_faults {
    size_t size;              /* sizeof(fv_soft_faults) */
    uint64_t fail_request;    /* this request fails without effect, and its QP goes to ERR */
    uint32_t fail_status;     /* with this FV_WC_ status; 0 means FV_WC_RETRY_EXC_ERR */
    uint32_t port_down;       /* 1: the port is down from now on */
    uint64_t port_down_at;    /* the port goes down when this request is posted */
    int64_t delay_ns;         /* a completion can be polled only this long after it is made */
    double lose_ud;           /* the share of sent UD packets that are lost, from 0 to 1 */
    uint64_t seed;            /* chooses the lost packets: the same seed loses the same ones */
    uint64_t memlock;         /* the most bytes that regions may pin, in whole pages */
    uint64_t device_fatal;    /* 1: the device fails now, and no open context ever works again */
    uint64_t device_fatal_at; /* the device fails when this request is posted */
} fv_soft_faults;

/* Replaces the faults, including those of FLATVERBS_SOFT_FAULTS. NULL clears them all, which
 * brings the port up again and lets a failed device be opened. Returns 0 or -EINVAL. */
int fv_soft_set_faults(const fv_soft_faults *faults);

/* Reads the syntax of FLATVERBS_SOFT_FAULTS, in which each key is a field's name, except `delay`:
 *
 *   fail_request=3,fail_status=REM_ACCESS_ERR,port_down_at=100,delay=5ms,lose_ud=0.1,seed=7
 *   memlock=8MiB,device_fatal_at=100
 *
 * The caller sets faults->size. Returns 0, or -EINVAL and leaves `faults` as it was. */
int fv_soft_parse_faults(const char *text, fv_soft_faults *faults);

/* While `on` is not 0, soft0 explains each failed or dropped request on standard error. This
 * replaces the setting of FLATVERBS_SOFT_TRACE. Returns the setting before the call, 0 or 1. */
int fv_soft_set_trace(int on);

/* Says why this process's QP numbered `qp_num` failed: which key, which bounds, which peer. It
 * works with the trace off, until the QP is reset or destroyed. Writes at most `size` bytes with
 * the NUL, and returns the whole text's length: 0 if there is no such QP or it has not failed. */
int fv_soft_explain(uint32_t qp_num, char *text, size_t size);

#ifdef __cplusplus
}
#endif

#endif
