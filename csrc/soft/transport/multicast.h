/* Multicast. The sender gives each attached QP a copy, through the lane that leads to it. */
#ifndef FVI_SOFT_TRANSPORT_MULTICAST_H
#define FVI_SOFT_TRANSPORT_MULTICAST_H

#include "soft/transport/qp.h"

/* Each returns 0 or an errno. */
int fvi_soft_attach(soft_qp *qp, const fv_gid *group);
int fvi_soft_detach(soft_qp *qp, const fv_gid *group);

void fvi_soft_detach_all(soft_qp *qp);
bool fvi_soft_is_attached(const soft_qp *qp, const fv_gid *group);

/* Makes qp->fanout list the group's members. False with qp->halted set. */
bool fvi_soft_find_members(soft_qp *qp, const fv_gid *group);

#endif
