#include "soft/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include <flatverbs/soft.h>
#include <flatverbs/verbs.h>

#include "base/cancel.h"
#include "base/environment.h"
#include "native/refusal.h"
#include "soft/shm/wire.h"

enum { ASK_ENVIRONMENT = -1 };

static _Atomic int tracing = ASK_ENVIRONMENT;

#define TRACE_VARIABLE "FLATVERBS_SOFT_TRACE"

static bool is_tracing(void)
{
    int setting = tracing;
    bool on;

    if (setting != ASK_ENVIRONMENT)
        return setting;
    return fvi_switch_read(fvi_variable(TRACE_VARIABLE), &on) && on;
}

int fvi_soft_check_trace_variable(void)
{
    fvi_span text = fvi_variable(TRACE_VARIABLE);
    bool on;

    if (tracing != ASK_ENVIRONMENT || !text.length || fvi_switch_read(text, &on))
        return 0;
    return soft_fail(EINVAL, TRACE_VARIABLE " is %s; write " FVI_SWITCH_WORDS,
                     fvi_quoted(text.start, text.length).text);
}

int fv_soft_set_trace(int on)
{
    bool before = is_tracing();

    tracing = on != 0;
    return before;
}

void fvi_soft_trace(const char *format, ...)
{
    char text[FV_ERROR_MAX];
    int saved = errno;
    va_list values;

    if (!is_tracing())
        return;

    FVI_UNCANCELLABLE;

    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    /* Not through stderr: the device's lock is held, and the program may hold that stream's. */
    dprintf(STDERR_FILENO, "soft0[%d]: %s\n", (int)getpid(), text);
    errno = saved;
}

void fvi_soft_complain(int errnum, const char *format, ...)
{
    char text[FV_ERROR_MAX];
    va_list values;

    va_start(values, format);
    vsnprintf(text, sizeof text, format, values);
    va_end(values);
    fvi_soft_trace("%s", text);
    fvi_refuse(errnum, "%s", text);
}

soft_reason fvi_soft_reason(const char *format, ...)
{
    soft_reason reason;
    va_list values;

    va_start(values, format);
    vsnprintf(reason.text, sizeof reason.text, format, values);
    va_end(values);
    return reason;
}

#define STATUS(name) [FV_WC_##name] = #name

const char *fvi_soft_status_name(uint32_t status)
{
    static const char *const names[] = {
        STATUS(SUCCESS),           STATUS(LOC_LEN_ERR),
        STATUS(LOC_QP_OP_ERR),     STATUS(LOC_EEC_OP_ERR),
        STATUS(LOC_PROT_ERR),      STATUS(WR_FLUSH_ERR),
        STATUS(MW_BIND_ERR),       STATUS(BAD_RESP_ERR),
        STATUS(LOC_ACCESS_ERR),    STATUS(REM_INV_REQ_ERR),
        STATUS(REM_ACCESS_ERR),    STATUS(REM_OP_ERR),
        STATUS(RETRY_EXC_ERR),     STATUS(RNR_RETRY_EXC_ERR),
        STATUS(LOC_RDD_VIOL_ERR),  STATUS(REM_INV_RD_REQ_ERR),
        STATUS(REM_ABORT_ERR),     STATUS(INV_EECN_ERR),
        STATUS(INV_EEC_STATE_ERR), STATUS(FATAL_ERR),
        STATUS(RESP_TIMEOUT_ERR),  STATUS(GENERAL_ERR),
    };

    return status < FVI_COUNT(names) ? names[status] : NULL;
}

const char *fvi_soft_state_name(uint32_t state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

    return state < FVI_COUNT(names) ? names[state] : "an unknown state";
}

const char *fvi_soft_op_name(unsigned op)
{
    static const char *const names[] = {
        [SOFT_OP_SEND] = "send",
        [SOFT_OP_WRITE] = "write",
        [SOFT_OP_READ] = "read",
        [SOFT_OP_COMPARE_SWAP] = "compare-and-swap",
        [SOFT_OP_FETCH_ADD] = "fetch-and-add",
        [SOFT_OP_BIND] = "bind",
        [SOFT_OP_INVALIDATE] = "invalidate",
    };

    return names[op];
}

void fvi_soft_complain_of_fork(void)
{
    fvi_soft_complain(ECHILD, "this object belongs to the parent process; after fork(), open soft0 "
                              "again and make new ones");
}
