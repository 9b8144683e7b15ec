/* Names of constants, and link rates. They need no library. The names are those that libibverbs
 * gives, because people search for them. */
#include "verbs/names.h"
#include "base/error.h"
#include "verbs/explain.h"

const char *fv_node_type_str(int32_t node_type)
{
    static const char *const names[] = {
        [FV_NODE_CA] = "InfiniBand channel adapter",
        [FV_NODE_SWITCH] = "InfiniBand switch",
        [FV_NODE_ROUTER] = "InfiniBand router",
        [FV_NODE_RNIC] = "iWARP NIC",
        [FV_NODE_USNIC] = "usNIC",
        [FV_NODE_USNIC_UDP] = "usNIC UDP",
        [FV_NODE_UNSPECIFIED] = "unspecified",
    };

    return FVI_NAME_IN(names, node_type);
}

const char *fv_port_state_str(uint32_t state)
{
    static const char *const names[] = {
        [FV_PORT_NOP] = "no state change (NOP)",
        [FV_PORT_DOWN] = "down",
        [FV_PORT_INIT] = "init",
        [FV_PORT_ARMED] = "armed",
        [FV_PORT_ACTIVE] = "active",
        [FV_PORT_ACTIVE_DEFER] = "active defer",
    };

    return FVI_NAME_IN(names, state);
}

const char *fv_event_type_str(uint32_t event_type)
{
    static const char *const names[] = {
        [FV_EVENT_CQ_ERR] = "CQ error",
        [FV_EVENT_QP_FATAL] = "local work queue catastrophic error",
        [FV_EVENT_QP_REQ_ERR] = "invalid request local work queue error",
        [FV_EVENT_QP_ACCESS_ERR] = "local access violation work queue error",
        [FV_EVENT_COMM_EST] = "communication established",
        [FV_EVENT_SQ_DRAINED] = "send queue drained",
        [FV_EVENT_PATH_MIG] = "path migrated",
        [FV_EVENT_PATH_MIG_ERR] = "path migration request error",
        [FV_EVENT_DEVICE_FATAL] = "local catastrophic error",
        [FV_EVENT_PORT_ACTIVE] = "port active",
        [FV_EVENT_PORT_ERR] = "port error",
        [FV_EVENT_LID_CHANGE] = "LID change",
        [FV_EVENT_PKEY_CHANGE] = "P_Key change",
        [FV_EVENT_SM_CHANGE] = "SM change",
        [FV_EVENT_SRQ_ERR] = "SRQ catastrophic error",
        [FV_EVENT_SRQ_LIMIT_REACHED] = "SRQ limit reached",
        [FV_EVENT_QP_LAST_WQE_REACHED] = "last WQE reached",
        [FV_EVENT_CLIENT_REREGISTER] = "client reregistration",
        [FV_EVENT_GID_CHANGE] = "GID table change",
        [FV_EVENT_WQ_FATAL] = "WQ fatal",
        [FV_EVENT_DEVICE_SPEED_CHANGE] = "Device link speed change",
    };

    return FVI_NAME_IN(names, event_type);
}

const char *fv_wc_status_str(uint32_t status)
{
    static const char *const names[] = {
        [FV_WC_SUCCESS] = "success",
        [FV_WC_LOC_LEN_ERR] = "local length error",
        [FV_WC_LOC_QP_OP_ERR] = "local QP operation error",
        [FV_WC_LOC_EEC_OP_ERR] = "local EE context operation error",
        [FV_WC_LOC_PROT_ERR] = "local protection error",
        [FV_WC_WR_FLUSH_ERR] = "Work Request Flushed Error",
        [FV_WC_MW_BIND_ERR] = "memory management operation error",
        [FV_WC_BAD_RESP_ERR] = "bad response error",
        [FV_WC_LOC_ACCESS_ERR] = "local access error",
        [FV_WC_REM_INV_REQ_ERR] = "remote invalid request error",
        [FV_WC_REM_ACCESS_ERR] = "remote access error",
        [FV_WC_REM_OP_ERR] = "remote operation error",
        [FV_WC_RETRY_EXC_ERR] = "transport retry counter exceeded",
        [FV_WC_RNR_RETRY_EXC_ERR] = "RNR retry counter exceeded",
        [FV_WC_LOC_RDD_VIOL_ERR] = "local RDD violation error",
        [FV_WC_REM_INV_RD_REQ_ERR] = "remote invalid RD request",
        [FV_WC_REM_ABORT_ERR] = "aborted error",
        [FV_WC_INV_EECN_ERR] = "invalid EE context number",
        [FV_WC_INV_EEC_STATE_ERR] = "invalid EE context state",
        [FV_WC_FATAL_ERR] = "fatal error",
        [FV_WC_RESP_TIMEOUT_ERR] = "response timeout error",
        [FV_WC_GENERAL_ERR] = "general error",
        [FV_WC_TM_ERR] = "TM error",
        [FV_WC_TM_RNDV_INCOMPLETE] = "TM software rendezvous",
    };

    return FVI_NAME_IN(names, status);
}

const char *fv_wr_opcode_str(uint32_t opcode)
{
    static const char *const names[] = {
        [FV_WR_RDMA_WRITE] = "rdma-write",
        [FV_WR_RDMA_WRITE_WITH_IMM] = "rdma-write-with-imm",
        [FV_WR_SEND] = "send",
        [FV_WR_SEND_WITH_IMM] = "send-with-imm",
        [FV_WR_RDMA_READ] = "rdma-read",
        [FV_WR_ATOMIC_CMP_AND_SWP] = "atomic-cmp-and-swp",
        [FV_WR_ATOMIC_FETCH_AND_ADD] = "atomic-fetch-and-add",
        [FV_WR_LOCAL_INV] = "local-inv",
        [FV_WR_BIND_MW] = "bind-mw",
        [FV_WR_SEND_WITH_INV] = "send-with-inv",
        [FV_WR_TSO] = "tso",
        [FV_WR_DRIVER1] = "driver1",
        [FV_WR_FLUSH] = "flush",
        [FV_WR_ATOMIC_WRITE] = "atomic-write",
    };

    return FVI_NAME_IN(names, opcode);
}

const char *fvi_qp_type_name(uint32_t qp_type)
{
    static const char *const names[] = {
        [FV_QPT_RC] = "RC",
        [FV_QPT_UC] = "UC",
        [FV_QPT_UD] = "UD",
        [FV_QPT_RAW_PACKET] = "RAW_PACKET",
        [FV_QPT_XRC_SEND] = "XRC_SEND",
        [FV_QPT_XRC_RECV] = "XRC_RECV",
    };

    return FVI_NAME_IN(names, qp_type);
}

const char *fvi_qp_state_name(uint32_t state)
{
    static const char *const names[] = {
        [FV_QPS_RESET] = "RESET", [FV_QPS_INIT] = "INIT", [FV_QPS_RTR] = "RTR",
        [FV_QPS_RTS] = "RTS",     [FV_QPS_SQD] = "SQD",   [FV_QPS_SQE] = "SQE",
        [FV_QPS_ERR] = "ERR",
    };

    return FVI_NAME_IN(names, state);
}

/* A multiple of 0 marks a rate that has none. */
static const struct {
    int mbps, mult;
} rates[] = {
    [FV_RATE_2_5_GBPS] = {2500, 1},       [FV_RATE_5_GBPS] = {5000, 2},
    [FV_RATE_10_GBPS] = {10000, 4},       [FV_RATE_14_GBPS] = {14062, 0},
    [FV_RATE_20_GBPS] = {20000, 8},       [FV_RATE_25_GBPS] = {25781, 0},
    [FV_RATE_28_GBPS] = {28125, 11},      [FV_RATE_30_GBPS] = {30000, 12},
    [FV_RATE_40_GBPS] = {40000, 16},      [FV_RATE_50_GBPS] = {53125, 20},
    [FV_RATE_56_GBPS] = {56250, 0},       [FV_RATE_60_GBPS] = {60000, 24},
    [FV_RATE_80_GBPS] = {80000, 32},      [FV_RATE_100_GBPS] = {103125, 0},
    [FV_RATE_112_GBPS] = {112500, 0},     [FV_RATE_120_GBPS] = {120000, 48},
    [FV_RATE_168_GBPS] = {168750, 0},     [FV_RATE_200_GBPS] = {206250, 0},
    [FV_RATE_300_GBPS] = {309375, 0},     [FV_RATE_400_GBPS] = {425000, 160},
    [FV_RATE_600_GBPS] = {637500, 240},   [FV_RATE_800_GBPS] = {850000, 320},
    [FV_RATE_1200_GBPS] = {1275000, 480},
};

int fv_rate_to_mbps(uint32_t rate)
{
    if (rate < FVI_COUNT(rates) && rates[rate].mbps)
        return rates[rate].mbps;
    return fvi_fail(EINVAL, "the rate code %u has no value in Mbit/s", rate);
}

uint32_t fv_mbps_to_rate(int mbps)
{
    for (uint32_t rate = 0; rate < FVI_COUNT(rates); rate++)
        if (rates[rate].mbps == mbps)
            return rate;
    return FV_RATE_MAX;
}

int fv_rate_to_mult(uint32_t rate)
{
    if (rate < FVI_COUNT(rates) && rates[rate].mult)
        return rates[rate].mult;
    return fvi_fail(EINVAL, "the rate code %u has no value in multiples of 2.5 Gbit/s", rate);
}

uint32_t fv_mult_to_rate(int mult)
{
    for (uint32_t rate = 0; rate < FVI_COUNT(rates); rate++)
        if (rates[rate].mult == mult)
            return rate;
    return FV_RATE_MAX;
}
