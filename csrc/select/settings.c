#include "select/settings.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/environment.h"
#include "endpoint/ascii.h"
#include "select/pci.h"

/* The argument if there is one, else the variable. */
static fvi_span setting(const char *argument, const char *label, const char *variable,
                        fvi_text *source)
{
    fvi_span value = fvi_trimmed(argument, argument ? strlen(argument) : 0);

    if (!value.length) {
        value = fvi_variable(variable);
        label = variable;
    }
    snprintf(source->text, sizeof(source->text), "%s=%.120s", label,
             fvi_quoted(value.start, value.length).text);
    return value;
}

static bool read_number(fvi_span text, uint64_t limit, uint64_t *number)
{
    size_t prefix = text.length > 2 && fvi_after(text.start, "0x") ? 2 : 0;

    return fvi_read_digits(text.start + prefix, text.length - prefix, prefix ? 16 : 10, number) &&
           *number <= limit;
}

static bool copy_span(fvi_span text, char *out, size_t capacity)
{
    if (!text.length || text.length >= capacity)
        return false;
    memcpy(out, text.start, text.length);
    out[text.length] = '\0';
    return true;
}

/* Cuts `text` at the first `separator`, and returns what follows: {NULL, 0} if there is none. */
static fvi_span split(fvi_span *text, char separator)
{
    const char *at = text->length ? memchr(text->start, separator, text->length) : NULL;

    if (!at)
        return (fvi_span){NULL, 0};
    fvi_span rest = fvi_trimmed(at + 1, text->length - (size_t)(at + 1 - text->start));

    *text = fvi_trimmed(text->start, (size_t)(at - text->start));
    return rest;
}

static bool take_mark(fvi_span *text, char mark)
{
    if (!text->length || *text->start != mark)
        return false;
    *text = fvi_trimmed(text->start + 1, text->length - 1);
    return true;
}

/* ---- Devices ---- */

/* Any field after the name may be empty or -1, which both mean none in particular. */
static bool is_unset(fvi_span field)
{
    return !field.length || (field.length == 2 && !memcmp(field.start, "-1", 2));
}

/* RAIL[:PLANE] tells NCCL which cards share switches. One port has no use for them. */
static bool is_rail_and_plane(fvi_span rail)
{
    fvi_span plane = split(&rail, ':');
    uint64_t number;

    return (is_unset(rail) || read_number(rail, INT32_MAX, &number)) &&
           (is_unset(plane) || read_number(plane, INT32_MAX, &number));
}

static int add_name(fvi_device_filter *filter, fvi_span entry, bool exact)
{
    fvi_span name = entry, port = split(&name, ':'), rest = split(&port, ':');
    uint64_t number = 0;

    if (filter->count == FVI_NAMES_MAX)
        return fvi_fail(EINVAL, "%s lists more than %d devices; use a prefix, such as \"mlx5\"",
                        filter->source.text, FVI_NAMES_MAX);
    struct fvi_listed_name *out = &filter->names[filter->count++];

    if (!copy_span(name, out->name, sizeof(out->name)) || strpbrk(out->name, "^=;" FVI_PADDING) ||
        (!is_unset(port) && (!read_number(port, UINT8_MAX, &number) || !number)) ||
        !is_rail_and_plane(rest))
        return fvi_fail(
            EINVAL,
            "%s has the entry %s, which is not NAME[:PORT[:RAIL[:PLANE]]], with a port from 1 "
            "to 255; write a list such as \"mlx5_0:1,mlx5_1\", with one ^ before it "
            "to exclude those",
            filter->source.text, fvi_quoted(entry.start, entry.length).text);
    out->port = (uint8_t)number;
    out->exact = exact;
    return 0;
}

static int read_devices(const char *argument, fvi_device_filter *filter)
{
    fvi_span rest = setting(argument, "name", "FLATVERBS_DEVICE", &filter->source);
    bool given = rest.length > 0;

    filter->excludes = take_mark(&rest, '^');
    bool exact = take_mark(&rest, '=');

    while (rest.length) {
        fvi_span entry = rest;

        rest = split(&entry, ',');
        if (filter->excludes)
            (void)take_mark(&entry, '^'); /* "^a,^b" can only mean "^a,b" */
        int result = entry.length ? add_name(filter, entry, exact) : 0;

        if (result < 0)
            return result;
    }
    return given && !filter->count ? fvi_fail(EINVAL, "%s names no device", filter->source.text)
                                   : 0;
}

void fvi_device_filter_note(fvi_device_filter *filter, const char *device)
{
    for (size_t i = 0; i < filter->count; i++)
        filter->names[i].exact |= !strcmp(filter->names[i].name, device);
}

/* Unlike NCCL's, a prefix never ends inside a number: mlx5_1 is not mlx5_10. */
static bool names_device(const struct fvi_listed_name *entry, const char *device, bool embedded)
{
    size_t length = strlen(entry->name);

    if (strncmp(entry->name, device, length) != 0)
        return false;
    if (!device[length])
        return true;
    return !entry->exact && !embedded &&
           !(fvi_is_digit(device[length - 1]) && fvi_is_digit(device[length]));
}

int fvi_device_filter_place(const fvi_device_filter *filter, const char *device, uint32_t port,
                            bool embedded)
{
    for (size_t i = 0; i < filter->count; i++) {
        const struct fvi_listed_name *entry = &filter->names[i];
        bool names_port = !entry->port || entry->port == port || (!port && !filter->excludes);

        if (names_port && names_device(entry, device, embedded))
            return filter->excludes ? -1 : (int)i;
    }
    return fvi_device_filter_names_some(filter) ? -1 : 0;
}

/* ---- GIDs ---- */

static bool read_subnet(fvi_span text, fvi_gid_filter *filter)
{
    fvi_span bits = split(&text, '/');
    char address[INET6_ADDRSTRLEN];
    uint64_t width = 128;

    if (!copy_span(text, address, sizeof(address)))
        return false;
    if (inet_pton(AF_INET, address, filter->subnet.raw + 12) == 1) {
        filter->subnet.raw[10] = filter->subnet.raw[11] = 0xff;
        width = 32;
    } else if (inet_pton(AF_INET6, address, filter->subnet.raw) != 1) {
        return false;
    }
    uint64_t prefix = width;

    if (bits.start && !read_number(bits, width, &prefix))
        return false;
    filter->prefix_bits = (uint32_t)(128 - width + prefix);
    return true;
}

static bool read_netdev(fvi_span text, fvi_gid_filter *filter)
{
    const char *name = filter->netdev;

    return copy_span(text, filter->netdev, sizeof(filter->netdev)) &&
           !strpbrk(name, "/:,^" FVI_PADDING) && name[strspn(name, "0123456789.-")];
}

static int read_gid(const char *argument, fvi_gid_filter *filter)
{
    fvi_span text = setting(argument, "gid", "FLATVERBS_GID", &filter->source);
    uint64_t index;

    /* -1 is how NCCL and ibv_rc_pingpong say "none in particular". */
    if (is_unset(text)) {
        filter->kind = FVI_GID_BEST;
    } else if (read_number(text, UINT8_MAX, &index)) {
        filter->kind = FVI_GID_INDEX;
        filter->index = (uint32_t)index;
    } else if (read_subnet(text, filter)) {
        filter->kind = FVI_GID_SUBNET;
    } else if (read_netdev(text, filter)) {
        filter->kind = FVI_GID_NETDEV;
    } else {
        return fvi_fail(EINVAL,
                        "%s is not an index from 0 to 255, a network device such as \"bond0\", or "
                        "an address or subnet such as \"192.0.2.0/24\"",
                        filter->source.text);
    }
    return 0;
}

/* ---- What to be near ---- */

static bool is_word(fvi_span text, const char *word)
{
    return text.length == strlen(word) && !strncasecmp(text.start, word, text.length);
}

static int read_near(const char *argument, fvi_near_filter *filter)
{
    fvi_span text = setting(argument, "near", "FLATVERBS_NEAR", &filter->source);
    fvi_span word = text, rest = split(&word, ':');
    bool has_number = rest.length && read_number(rest, INT32_MAX, &filter->number);

    if (!text.length || is_word(text, "cpu"))
        filter->kind = FVI_NEAR_NOTHING;
    else if (is_word(text, "cuda"))
        filter->kind = FVI_NEAR_CURRENT_GPU;
    else if (is_word(word, "cuda") && has_number)
        filter->kind = FVI_NEAR_GPU;
    else if (is_word(word, "numa") && has_number)
        filter->kind = FVI_NEAR_NODE;
    else if (text.length > 2 && fvi_after(text.start, "0x") &&
             read_number(text, UINT64_MAX, &filter->number))
        filter->kind = FVI_NEAR_MEMORY;
    else if (fvi_pci_address_read(text, filter->pci))
        filter->kind = FVI_NEAR_PCI;
    else
        return fvi_fail(EINVAL,
                        "%s is not a GPU such as \"cuda:3\", a PCI address such as "
                        "\"0000:3b:00.0\", or a NUMA node such as \"numa:1\"",
                        filter->source.text);
    return 0;
}

/* ---- Quality of service ---- */

static int read_byte(uint32_t argument, const char *label, const char *variable, unsigned limit,
                     uint8_t *out)
{
    char given[16] = "";
    fvi_text source;
    uint64_t number = 0;

    if (argument)
        snprintf(given, sizeof(given), "%u", argument == FV_OPTION_ZERO ? 0 : argument);
    fvi_span text = setting(given, label, variable, &source);

    if (text.length && !read_number(text, limit, &number))
        return fvi_fail(EINVAL, "%s is not a number from 0 to %u", source.text, limit);
    *out = (uint8_t)number;
    return 0;
}

/* ---- The partition ---- */

static int read_pkey(uint32_t argument, uint16_t *pkey)
{
    char given[16] = "";
    fvi_text source;
    uint64_t number = 0;

    if (argument)
        snprintf(given, sizeof(given), "%#x", argument == FV_OPTION_ZERO ? 0 : argument);
    fvi_span text = setting(given, "pkey", "FLATVERBS_PKEY", &source);

    if (text.length && (!read_number(text, UINT16_MAX, &number) || !(number & 0x7fff)))
        return fvi_fail(EINVAL,
                        "%s is not a partition's key, from 0x0001 to 0x7fff or from 0x8001 to "
                        "0xffff; unlike NCCL_IB_PKEY, it is not an index",
                        source.text);
    *pkey = (uint16_t)number;
    return 0;
}

int fvi_port_settings_read(const char *name, const fv_device_options *options,
                           fvi_port_settings *settings)
{
    memset(settings, 0, sizeof(*settings));
    int result = read_devices(name, &settings->devices);

    if (result == 0)
        result = read_gid(options->gid, &settings->gid);
    if (result == 0)
        result = read_byte(options->traffic_class, "traffic_class", "FLATVERBS_TRAFFIC_CLASS", 255,
                           &settings->traffic_class);
    if (result == 0)
        result = read_byte(options->service_level, "service_level", "FLATVERBS_SERVICE_LEVEL", 15,
                           &settings->service_level);
    if (result == 0)
        result = read_pkey(options->pkey, &settings->pkey);
    if (result == 0)
        result = read_near(options->near, &settings->near);
    if (result == 0 && options->reserved)
        result = fvi_fail(EINVAL, "fv_device_options.reserved is not zero");
    return result < 0 ? fvi_fail(EINVAL, "cannot choose a device: %s", fv_last_error()) : 0;
}
