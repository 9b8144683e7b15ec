/* Address handles. */
#include "verbs/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "endpoint/gid.h"
#include "verbs/call.h"
#include "verbs/explain.h"
#include "verbs/ranges.h"
#include "verbs/shortage.h"

int fvi_explain_address(fv_context *context, int result, const fv_ah_attr *attr)
{
    int errnum = fvi_explain_port(context, result, attr->port_num);
    char peer[INET6_ADDRSTRLEN];
    fv_port_attr port;
    fv_gid_entry source;

    if (fvi_has_refusal() || fv_query_port(context, attr->port_num, &port, sizeof(port)))
        return errnum;
    if (!attr->is_global)
        return port.link_layer == FV_LINK_LAYER_ETHERNET
                   ? fvi_refuse(errnum, "RoCE addresses by GID; set is_global and grh")
                   : errnum;
    if (fv_query_gid_ex(context, attr->port_num, attr->grh.sgid_index, &source, 0, sizeof(source)))
        return fvi_refuse(errnum, "port %u has no GID at sgid_index %u", attr->port_num,
                          attr->grh.sgid_index);
    if (errnum == ETIMEDOUT || errnum == ENETUNREACH || errnum == EHOSTUNREACH || errnum == ENODEV)
        return fvi_refuse(errnum,
                          "the GID %s cannot be reached from sgid_index %u (%s); check "
                          "that both are on one network",
                          inet_ntop(AF_INET6, attr->grh.dgid.raw, peer, sizeof(peer)),
                          attr->grh.sgid_index, fvi_errno_text(errnum).text);
    return errnum;
}

fvi_text fvi_ah_attr_text(fv_context *context, const fv_ah_attr *attr)
{
    fv_gid source = {0};
    fvi_text out;

    if (!attr->is_global) {
        snprintf(out.text, sizeof(out.text), "the peer's LID %u, SL %u", attr->dlid, attr->sl);
        return out;
    }
    (void)fv_query_gid(context, attr->port_num, attr->grh.sgid_index, &source);
    snprintf(out.text, sizeof(out.text),
             "the peer's GID %.45s and LID %u, our GID %.45s (index %u), SL %u",
             fvi_gid_text(&attr->grh.dgid).text, attr->dlid, fvi_gid_text(&source).text,
             attr->grh.sgid_index, attr->sl);
    return out;
}

int fv_create_ah(fv_pd *pd, fv_ah_attr *attr, fv_ah **ah)
{
    *ah = fvi_ah_attr_fits(attr) ? FVI_MAKE(pd->context, create_ah, pd, attr) : NULL;
    if (*ah)
        return 0;
    int errnum = fvi_explain_address(pd->context, errno, attr);

    if (fvi_is_exhaustion(errnum))
        errnum = fvi_explain_creation(errnum, 0);
    else if (!fvi_has_refusal())
        fvi_refuse(errnum, "%s; it was given %s", fvi_verbs_errno_text(errnum).text,
                   fvi_ah_attr_text(pd->context, attr).text);
    return fvi_failed(pd->context, errnum, "create an address handle");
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
