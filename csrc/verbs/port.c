/* A port's attributes and partition keys. */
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
