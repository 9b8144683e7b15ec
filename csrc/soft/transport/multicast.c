#include "soft/transport/multicast.h"

#include <stdlib.h>

#include "base/cancel.h"
#include "soft/transport/path.h"

/* How long another process's new member may go unseen by a QP that keeps sending. */
#define LIST_LIFETIME FVI_MILLISECOND

typedef struct attachment {
    fv_gid group;
    int fd;
    fvi_list in_qp;
} attachment;

static attachment *find(const soft_qp *qp, const fv_gid *group)
{
    FVI_LIST_FOR_EACH (node, &qp->groups) {
        attachment *each = FVI_CONTAINER_OF(node, attachment, in_qp);

        if (!memcmp(each->group.raw, group->raw, sizeof group->raw))
            return each;
    }
    return NULL;
}

bool fvi_soft_is_attached(const soft_qp *qp, const fv_gid *group)
{
    return find(qp, group);
}

int fvi_soft_attach(soft_qp *qp, const fv_gid *group)
{
    attachment *made;
    int error;

    if (soft_qp_type(qp) != FV_QPT_UD)
        return soft_fail(EINVAL, "only a UD QP can be attached to a group");
    if (!soft_is_multicast(group))
        return soft_fail(EINVAL, "a group's GID is in ff00::/8 or ::ffff:224.0.0.0/100");
    if (find(qp, group))
        return 0;
    if (!(made = malloc(sizeof *made)))
        return soft_fail(ENOMEM, "there is no memory to attach a QP");
    *made = (attachment){.group = *group, .fd = fvi_soft_enter_group(group, soft_qp_num(qp))};
    if (made->fd < 0) {
        error = errno;
        free(made);
        return soft_fail(error, "cannot make the group's socket: %s", fvi_errno_text(error).text);
    }
    fvi_list_append(&qp->groups, &made->in_qp);
    qp->nic->attached_at = fvi_now();
    return 0;
}

static void drop(attachment *attached)
{
    FVI_UNCANCELLABLE;
    close(attached->fd);
    fvi_list_remove(&attached->in_qp);
    free(attached);
}

int fvi_soft_detach(soft_qp *qp, const fv_gid *group)
{
    attachment *attached = find(qp, group);

    if (!attached)
        return soft_fail(EINVAL, "QP %#x is not attached to that group", soft_qp_num(qp));
    drop(attached);
    return 0;
}

void fvi_soft_detach_all(soft_qp *qp)
{
    FVI_LIST_FOR_EACH (node, &qp->groups)
        drop(FVI_CONTAINER_OF(node, attachment, in_qp));
}

bool fvi_soft_find_members(soft_qp *qp, const fv_gid *group)
{
    soft_fanout *fanout = &qp->fanout;
    int error;

    if (!memcmp(fanout->group.raw, group->raw, sizeof group->raw) &&
        fanout->listed_at > FVI_MAX(qp->nic->attached_at, fvi_now() - LIST_LIFETIME))
        return true;
    if ((error = fvi_soft_list_group(group, &fanout->members))) {
        fanout->listed_at = 0;
        qp->halted = fvi_soft_reason("cannot read the group's members from /proc/net/unix: %s",
                                     fvi_errno_text(error).text);
        return false;
    }
    fanout->group = *group;
    fanout->listed_at = fvi_now();
    return true;
}
