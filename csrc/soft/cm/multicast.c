/* Joining and leaving groups. Attaching the QP is what makes a member. */
#include <stdlib.h>

#include "native/refusal.h"
#include "soft/cm/calls.h"
#include "soft/verbs/verbs.h"

typedef struct membership {
    fv_gid group;
    bool attaches;
    fvi_list in_id;
} membership;

static int read_group(const void *addr, fv_gid *group)
{
    fvi_address address;

    if (fvi_soft_read_address(addr, &address))
        return EINVAL;
    if (fvi_soft_is_wildcard(&address))
        return soft_fail(EINVAL, "a group's address is in 224.0.0.0/4 or ff00::/8");
    *group = (fv_gid){.raw = {[10] = 0xff, 0xff}};
    if (address.any.sa_family == AF_INET)
        memcpy(group->raw + 12, &address.v4.sin_addr, sizeof address.v4.sin_addr);
    else
        memcpy(group->raw, &address.v6.sin6_addr, sizeof group->raw);
    return 0;
}

static int join(soft_cm_id *id, const membership *wanted, void *context)
{
    membership *joined;
    soft_cm_event *event;

    if (!id->native.verbs || (id->state != SOFT_ID_BOUND && id->state != SOFT_ID_ADDR_RESOLVED))
        return soft_fail(EINVAL,
                         "joining needs an id that is bound to a device, and goes no further");
    if (!soft_is_datagram(id))
        return soft_fail(EINVAL, "joining needs an id of the UDP port space");
    if (fvi_soft_cm_reserve(id, 1) || !(joined = malloc(sizeof *joined)))
        return soft_fail(ENOMEM, "there is no memory to join a group");
    *joined = *wanted;
    fvi_list_append(&id->groups, &joined->in_id);
    event = fvi_soft_cm_post(id, FV_CM_EVENT_MULTICAST_JOIN, 0);
    event->attaches = joined->attaches;
    event->native.param.ud = (fv_cm_ud_param){.private_data = context,
                                              .ah_attr = fvi_soft_cm_path(id),
                                              .qp_num = SOFT_MULTICAST_QP,
                                              .qkey = FV_CM_UDP_QKEY};
    event->native.param.ud.ah_attr.grh.dgid = joined->group;
    return 0;
}

int fvi_soft_cm_join_multicast_ex(fv_cm_id *handle, fv_cm_join_mc_attr_ex *attr, void *context)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    membership wanted = {.attaches = attr->join_flags == FV_CM_MC_JOIN_FLAG_FULLMEMBER};
    int error;

    if (attr->comp_mask != (FV_CM_JOIN_MC_ATTR_ADDRESS | FV_CM_JOIN_MC_ATTR_JOIN_FLAGS) ||
        attr->join_flags > FV_CM_MC_JOIN_FLAG_SENDONLY_FULLMEMBER)
        return soft_cm_result(
            soft_fail(EINVAL, "joining needs an address and one known join flag"));
    if (read_group(attr->addr, &wanted.group) || fvi_soft_cm_enter(id->generation))
        return -1;
    error = join(id, &wanted, context);
    fvi_soft_cm_unlock();
    return fvi_soft_cm_complete(handle, error);
}

int fvi_soft_cm_join_multicast(fv_cm_id *id, const void *addr, void *context)
{
    fv_cm_join_mc_attr_ex attr = {FV_CM_JOIN_MC_ATTR_ADDRESS | FV_CM_JOIN_MC_ATTR_JOIN_FLAGS,
                                  FV_CM_MC_JOIN_FLAG_FULLMEMBER, addr};

    return fvi_soft_cm_join_multicast_ex(id, &attr, context);
}

static membership *find(const soft_cm_id *id, const fv_gid *group)
{
    FVI_LIST_FOR_EACH (node, &id->groups) {
        membership *each = FVI_CONTAINER_OF(node, membership, in_id);

        if (!memcmp(each->group.raw, group->raw, sizeof group->raw))
            return each;
    }
    return NULL;
}

int fvi_soft_cm_leave_multicast(fv_cm_id *handle, const void *addr)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    membership *joined;
    fv_gid group;

    if (read_group(addr, &group) || fvi_soft_cm_enter(id->generation))
        return -1;
    if ((joined = find(id, &group))) {
        fvi_list_remove(&joined->in_id);
        fvi_soft_cm_withdraw_joins(id, &group);
    }
    fvi_soft_cm_unlock();
    if (!joined)
        return soft_cm_result(soft_fail(EADDRNOTAVAIL, "the id has not joined that group"));
    /* It is not attached if the event was never taken. */
    if (handle->qp && joined->attaches && fvi_soft_detach_mcast(handle->qp, &group, 0))
        fvi_take_refusal();
    free(joined);
    return 0;
}

void fvi_soft_cm_forget_groups(soft_cm_id *id)
{
    FVI_LIST_FOR_EACH (node, &id->groups)
        free(FVI_CONTAINER_OF(node, membership, in_id));
}
