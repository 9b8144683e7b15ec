/* RECORDING_CONFIG. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>

#include "recording.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_WORDS    24
#define MAX_FAILURES 8

typedef struct failure {
    char call[48];
    uint32_t value, after, times;
} failure;

typedef struct option {
    const char *name;
    uint32_t *value;
} option;

static struct {
    bool has_none;
    int device_count;
    size_t failure_count;
    failure failures[MAX_FAILURES], completion;
} state;
static device_config devices[MAX_DEVICES];
static char parsed[16384];
static bool has_parsed;

static void require(bool condition, const char *word)
{
    if (!condition) {
        fprintf(stderr, "RECORDING_CONFIG: cannot take \"%s\"\n", word);
        abort();
    }
}

static uint32_t value_of(const char *word)
{
    static const struct {
        const char *word;
        uint32_t value;
    } words[] = {
        {"iwarp", IBV_TRANSPORT_IWARP},
        {"unspecified", IBV_TRANSPORT_UNSPECIFIED},
        {"active", IBV_PORT_ACTIVE},
        {"down", IBV_PORT_DOWN},
        {"init", IBV_PORT_INIT},
        {"ethernet", IBV_LINK_LAYER_ETHERNET},
        {"infiniband", IBV_LINK_LAYER_INFINIBAND},
        {"v1", IBV_GID_TYPE_ROCE_V1},
        {"v2", IBV_GID_TYPE_ROCE_V2},
        {"unset", NO_ERRNO},
        {"ib", 0}, /* as a transport and as a type of GID */
    };
    char *end;

    for (size_t i = 0; i < COUNT(words); i++)
        if (strcmp(word, words[i].word) == 0)
            return words[i].value;
    uint32_t value = (uint32_t)strtoul(word, &end, 0);

    require(end != word && !*end, word);
    return value;
}

static void parse_options(char **words, const option *options, size_t count)
{
    for (; *words; words++) {
        size_t length = strcspn(*words, "="), i = 0;

        while (i < count &&
               (strlen(options[i].name) != length || strncmp(*words, options[i].name, length) != 0))
            i++;
        require(i < count && (*words)[length], *words);
        *options[i].value = value_of(*words + length + 1);
    }
}

static device_config *add_device(const char *name)
{
    require(state.device_count < MAX_DEVICES, name);
    device_config *device = &devices[state.device_count++];

    *device = (device_config){.max_inline = 256,
                              .max_qp_wr = 32768,
                              .max_sge = 30,
                              .max_cqe = 1 << 22,
                              .rd_atomic = 16,
                              .atomics = 1,
                              .remote_atomics = 1,
                              .rc = 1,
                              .srq = 1,
                              .windows = 1,
                              .extended = 1};
    snprintf(device->name, sizeof(device->name), "%s", name);
    return device;
}

static device_config *last_device(void)
{
    return state.device_count ? &devices[state.device_count - 1] : add_device("rec0");
}

static port_config *add_port(device_config *device)
{
    require(device->port_count < MAX_PORTS, "port");
    port_config *port = &device->ports[device->port_count++];

    *port = (port_config){.state = IBV_PORT_ACTIVE,
                          .link = IBV_LINK_LAYER_ETHERNET,
                          .mtu = 4096,
                          .max_msg_sz = 1U << 30,
                          .width = 2,
                          .speed = 32,
                          .gids = 16,
                          .pkey_count = 1,
                          .pkeys = {0xffff}};
    return port;
}

static void set_gid(port_config *port, uint32_t index, const char *address, const char *type,
                    const char *netdev)
{
    struct ibv_gid_entry *entry = &port->table[index].entry;

    require(inet_pton(AF_INET6, address, entry->gid.raw) == 1, address);
    entry->gid_type = value_of(type);
    if (netdev)
        entry->ndev_ifindex =
            *netdev >= '0' && *netdev <= '9' ? value_of(netdev) : if_nametoindex(netdev);
}

static void parse_device(char **words)
{
    require(words[1], words[0]);
    device_config *device = add_device(words[1]);
    const option options[] = {
        {"transport", &device->transport},
        {"inline", &device->max_inline},
        {"max_qp_wr", &device->max_qp_wr},
        {"max_sge", &device->max_sge},
        {"max_cqe", &device->max_cqe},
        {"rd_atomic", &device->rd_atomic},
        {"open", &device->open},
        {"vendor", &device->vendor},
        {"atomics", &device->atomics},
        {"remote_atomics", &device->remote_atomics},
        {"rc", &device->rc},
        {"srq", &device->srq},
        {"windows", &device->windows},
        {"extended", &device->extended},
    };

    parse_options(words + 2, options, COUNT(options));
}

static void parse_port(char **words)
{
    port_config *port = add_port(last_device());
    const option options[] = {
        {"state", &port->state},
        {"link", &port->link},
        {"mtu", &port->mtu},
        {"lid", &port->lid},
        {"max_msg_sz", &port->max_msg_sz},
        {"width", &port->width},
        {"speed", &port->speed},
        {"gids", &port->gids},
    };

    parse_options(words + 1, options, COUNT(options));
    require(port->gids <= MAX_GIDS, "gids");
}

static void parse_gid(char **words)
{
    device_config *device = last_device();
    port_config *port =
        device->port_count ? &device->ports[device->port_count - 1] : add_port(device);

    require(words[1] && words[2], words[0]);
    uint32_t index = value_of(words[1]);

    require(index < MAX_GIDS, words[1]);
    if (index >= port->gids)
        port->gids = index + 1;
    port->table[index].is_unreadable = strcmp(words[2], "unreadable") == 0;
    if (!port->table[index].is_unreadable) {
        require(words[3], words[2]);
        set_gid(port, index, words[2], words[3], words[4]);
    }
}

static void parse_pkeys(char **words)
{
    device_config *device = last_device();

    require(device->port_count, words[0]);
    port_config *port = &device->ports[device->port_count - 1];

    for (port->pkey_count = 0; *++words; port->pkey_count++) {
        require(port->pkey_count < MAX_PKEYS, *words);
        port->pkeys[port->pkey_count] = (uint16_t)value_of(*words);
    }
}

static void parse_schedule(char **words, failure *rule)
{
    const option options[] = {
        {"after", &rule->after}, {"times", &rule->times}, {"status", &rule->value}};

    rule->times = UINT32_MAX;
    parse_options(words, options, COUNT(options));
}

static void parse_fail(char **words)
{
    require(words[1] && words[2] && state.failure_count < MAX_FAILURES, words[0]);
    failure *rule = &state.failures[state.failure_count++];

    snprintf(rule->call, sizeof(rule->call), "%s", words[1]);
    rule->value = value_of(words[2]);
    parse_schedule(words + 3, rule);
}

static void parse_complete(char **words)
{
    parse_schedule(words + 1, &state.completion);
}

static void parse_none(char **words)
{
    require(!words[1], words[0]);
    state.has_none = true;
}

static void parse_statement(char *statement)
{
    static const struct {
        const char *word;
        void (*parse)(char **words);
    } kinds[] = {{"device", parse_device}, {"port", parse_port},         {"gid", parse_gid},
                 {"fail", parse_fail},     {"complete", parse_complete}, {"none", parse_none},
                 {"pkeys", parse_pkeys}};
    char *words[MAX_WORDS + 1] = {0}, *rest = NULL;
    size_t kind = 0;

    for (size_t i = 0; i < MAX_WORDS; i++)
        words[i] = strtok_r(i ? NULL : statement, " \t\n", &rest);
    if (!words[0])
        return;
    while (kind < COUNT(kinds) && strcmp(words[0], kinds[kind].word) != 0)
        kind++;
    require(kind < COUNT(kinds), words[0]);
    kinds[kind].parse(words);
}

static void add_defaults(void)
{
    if (!state.has_none)
        last_device();
    for (int i = 0; i < state.device_count; i++) {
        if (devices[i].port_count)
            continue;
        port_config *port = add_port(&devices[i]);

        set_gid(port, 0, "fe80::1", "v2", "lo");
        set_gid(port, 1, "::ffff:192.0.2.10", "v2", "lo");
    }
}

static void refresh(void)
{
    static char copy[sizeof(parsed)];
    const char *value = getenv("RECORDING_CONFIG");
    const char *text = value ? value : "";
    char *rest = copy;

    if (has_parsed && strcmp(text, parsed) == 0)
        return;
    require(strlen(text) < sizeof(parsed), "so long a text");
    memcpy(parsed, text, strlen(text) + 1);
    memcpy(copy, text, strlen(text) + 1);
    has_parsed = true;
    memset(&state, 0, sizeof(state));
    while (rest)
        parse_statement(strsep(&rest, ";"));
    add_defaults();
}

int device_count(void)
{
    lock();
    refresh();
    int count = state.device_count;

    unlock();
    return count;
}

const device_config *device_at(int index)
{
    device_count();
    return &devices[index];
}

static uint32_t fire(failure *rule)
{
    if (rule->after) {
        rule->after--;
        return 0;
    }
    if (!rule->times)
        return 0;
    rule->times--;
    return rule->value;
}

/* A sweep over "*" fails what sets things up. It spares the fast path, and clean-up. */
static bool is_swept(const char *call)
{
    static const char *const spared[] = {"post_",     "poll_",      "wr_",      "start_poll",
                                         "end_poll",  "req_notify", "ack_",     "destroy_",
                                         "dealloc_",  "dereg_",     "free_",    "close_",
                                         "unimport_", "sge",        "flow_spec"};

    for (size_t i = 0; i < COUNT(spared); i++)
        if (strncmp(call, spared[i], strlen(spared[i])) == 0)
            return false;
    return true;
}

int injected_errno(const char *call)
{
    uint32_t errnum = 0;

    lock();
    refresh();
    for (size_t i = 0; !errnum && i < state.failure_count; i++) {
        failure *rule = &state.failures[i];

        if (strcmp(rule->call, call) == 0 || (strcmp(rule->call, "*") == 0 && is_swept(call)))
            errnum = fire(rule);
    }
    unlock();
    return (int)errnum;
}

enum ibv_wc_status injected_status(void)
{
    lock();
    refresh();
    uint32_t status = fire(&state.completion);

    unlock();
    return status;
}
