/* Ports, partition keys and address handles. */
#include <endian.h>
#include <string.h>

#include "verbs/call.h"
#include "verbs/explain.h"

int fv_query_port(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size)
{
    fv_port_attr answer;

    memset(&answer, 0, sizeof(answer));
    int result = FVI_HAS_EX(context, query_port)
                     ? FVI_CALL_EX(context, query_port, context, port_num, &answer, sizeof(answer))
                     : FVI_CALL(context, query_port, context, port_num, &answer);

    if (result)
        result = fvi_failed(context, fvi_explain_port(context, result, port_num), "query port %u",
                            port_num);
    return fvi_answer(result, attr, size, &answer, sizeof(answer));
}

int fv_query_pkey(fv_context *context, uint8_t port_num, int index, uint16_t *pkey)
{
    *pkey = 0;
    int result = FVI_CALL(context, query_pkey, context, port_num, index, pkey);

    if (!result)
        return 0;
    return fvi_failed(context, fvi_explain_port(context, result, port_num),
                      "read partition key %d of port %u", index, port_num);
}

int fv_get_pkey_index(fv_context *context, uint8_t port_num, uint16_t pkey)
{
    const fvi_driver *driver = fvi_driver_of(context);

    errno = 0;
    int index = driver->get_pkey_index ? driver->get_pkey_index(context, port_num, pkey)
                                       : -fvi_lacks_entry(context, "get_pkey_index");

    if (index >= 0)
        return index;
    return fvi_failed(context, fvi_explain_port(context, index, port_num),
                      "find partition key %#06x on port %u", be16toh(pkey), port_num);
}

int fv_create_ah(fv_pd *pd, fv_ah_attr *attr, fv_ah **ah)
{
    *ah = FVI_MAKE(pd->context, create_ah, pd, attr);
    if (*ah)
        return 0;
    return fvi_failed(pd->context, fvi_explain_address(pd->context, errno, attr),
                      "create an address handle");
}

int fv_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num, fv_ah **ah)
{
    *ah = FVI_MAKE(pd->context, create_ah_from_wc, pd, wc, grh, port_num);
    return fvi_made(pd->context, *ah, "create an address handle for a message's sender");
}

int fv_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                       fv_ah_attr *attr)
{
    memset(attr, 0, sizeof(*attr));
    return fvi_done(context, FVI_CALL(context, init_ah_from_wc, context, port_num, wc, grh, attr),
                    "find the address of a message's sender");
}

int fv_destroy_ah(fv_ah *ah)
{
    fv_context *context = ah->context;

    return fvi_done(context, FVI_CALL(context, destroy_ah, ah), "destroy an address handle");
}

/* Folds the label's 20 bits into the 14 that the range of dynamic ports has. */
uint16_t fv_flow_label_to_udp_sport(uint32_t flow_label)
{
    return (uint16_t)(0xc000 | ((flow_label & 0x3fff) ^ (flow_label >> 14 & 0x3f)));
}
