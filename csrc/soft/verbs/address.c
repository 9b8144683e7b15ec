/* Address handles. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "soft/verbs/verbs.h"

fv_ah *fvi_soft_create_ah(fv_pd *pd, fv_ah_attr *attr)
{
    soft_nic *nic = soft_nic_of(pd->context);
    bool is_group = soft_is_multicast(&attr->grh.dgid);
    fv_ah_attr path = *attr;
    soft_route route;
    soft_ah *ah;

    if (is_group)
        path.grh.dgid = nic->gids[0];
    if (fvi_soft_route(nic, &path, &route) ||
        !(ah = fvi_soft_begin_object(pd->context, sizeof *ah, "an address handle")))
        return NULL;
    ah->native = (fv_ah){pd->context, pd, soft_enrol(pd->context, SOFT_AH, &ah->member, ah)};
    ah->route = route;
    ah->route.gid_indexes |= is_group ? SOFT_TO_GROUP : 0;
    ah->destination = attr->grh.dgid;
    soft_hold_pd(pd);
    soft_leave(nic);
    return &ah->native;
}

int fvi_soft_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                             fv_ah_attr *attr)
{
    fv_grh header; /* the caller's lies in a receive buffer, with any alignment */
    uint32_t first;
    int index;

    *attr = (fv_ah_attr){.dlid = wc->slid, .sl = wc->sl, .port_num = port_num};
    if (!(wc->wc_flags & FV_WC_GRH))
        return 0;
    memcpy(&header, (const void *)grh, sizeof header);
    if (soft_is_multicast(&header.dgid))
        header.dgid = soft_nic_of(context)->gids[SOFT_GIDS - 1];
    if ((index = fvi_soft_find_gid(soft_nic_of(context), &header.dgid, sizeof header.dgid)) < 0) {
        fvi_soft_complain(EINVAL, "these 40 bytes are not the GRH of a message to soft0");
        return -1;
    }
    first = ntohl(header.version_tclass_flow);
    attr->is_global = 1;
    attr->grh = (fv_global_route){.dgid = header.sgid,
                                  .flow_label = first & 0xfffff,
                                  .sgid_index = (uint8_t)index,
                                  .hop_limit = header.hop_limit,
                                  .traffic_class = (uint8_t)(first >> 20)};
    return 0;
}

fv_ah *fvi_soft_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num)
{
    fv_ah_attr attr;

    if (fvi_soft_init_ah_from_wc(pd->context, port_num, wc, grh, &attr))
        return NULL;
    return fvi_soft_create_ah(pd, &attr);
}

int fvi_soft_destroy_ah(fv_ah *ah)
{
    int error = fvi_soft_end_object(ah->context, &((soft_ah *)ah)->member, NULL, "address handle");

    if (error)
        return error;
    soft_release_pd(ah->pd);
    soft_leave(soft_nic_of(ah->context));
    free(ah);
    return 0;
}
