/* Memory windows. One of type 1 serves its whole protection domain and is bound again at will. One
 * of type 2 serves the QP that bound it, until it is invalidated. */
#include "soft/transport/qp.h"

void fvi_soft_unbind(soft_mw *mw)
{
    if (mw->region)
        mw->region->windows--;
    mw->region = NULL;
    mw->key = (soft_key){.number = mw->key.number, .pd = mw->key.pd, .next = mw->key.next};
    fvi_list_remove(&mw->in_qp);
}

void fvi_soft_unbind_all(soft_qp *qp)
{
    FVI_LIST_FOR_EACH (node, &qp->windows)
        fvi_soft_unbind(FVI_CONTAINER_OF(node, soft_mw, in_qp));
}

/* The window with that key's index, if it is of the QP's protection domain. */
static soft_mw *find_window(const soft_qp *qp, uint32_t number, soft_reason *why)
{
    soft_key *key = soft_key_by_index(qp->nic, number);

    if (key && !(key->access & SOFT_ACCESS_LOCAL) && key->pd == qp->native.qp_base.pd)
        return FVI_CONTAINER_OF(key, soft_mw, key);
    *why = fvi_soft_reason("the rkey names no window of the QP's protection domain");
    return NULL;
}

static const char *flaw_of_bind(const soft_mw *mw, const soft_bind *bind)
{
    if (mw->native.type != bind->type)
        return "the window has been deallocated";
    if (bind->access &
        ~(SOFT_ACCESS_REMOTE | FV_ACCESS_LOCAL_WRITE | FV_ACCESS_MW_BIND | FV_ACCESS_ZERO_BASED))
        return "the access flags do not suit a window";
    if (bind->type == FV_MW_TYPE_1)
        return bind->access & FV_ACCESS_ZERO_BASED ? "a window of type 1 cannot be zero-based"
                                                   : NULL;
    if (mw->region)
        return "the window is still bound: invalidate it first";
    return bind->length ? NULL : "a window of type 2 cannot be empty";
}

bool fvi_soft_bind(soft_qp *qp, const soft_bind *bind, soft_reason *why)
{
    bool writes = bind->access & (FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_ATOMIC);
    soft_claim claim = {.pd = qp->native.qp_base.pd,
                        .number = bind->region_key,
                        .access = SOFT_ACCESS_LOCAL | FV_ACCESS_MW_BIND |
                                  (writes ? FV_ACCESS_LOCAL_WRITE : 0),
                        .address = bind->address,
                        .length = bind->length};
    unsigned char *memory = soft_resolve(qp->nic, claim);
    soft_mw *mw = find_window(qp, bind->window_key, why);
    const char *flaw;

    if (!mw)
        return false;
    if ((flaw = flaw_of_bind(mw, bind)) || (bind->length && !memory)) {
        *why = flaw ? fvi_soft_reason("%s", flaw) : fvi_soft_explain_claim(qp->nic, claim);
        return false;
    }
    fvi_soft_unbind(mw);
    mw->key.number = (mw->key.number & ~UINT32_C(0xff)) | (bind->new_key & 0xff);
    if (!bind->length)
        return true;
    mw->region = FVI_CONTAINER_OF(soft_key_by_index(qp->nic, bind->region_key), soft_mr, key);
    mw->region->windows++;
    mw->key.access = bind->access & SOFT_ACCESS_REMOTE;
    mw->key.start = bind->access & FV_ACCESS_ZERO_BASED ? 0 : bind->address;
    mw->key.length = bind->length;
    mw->key.memory = memory;
    if (bind->type == FV_MW_TYPE_2) {
        mw->key.only_for = qp;
        fvi_list_append(&qp->windows, &mw->in_qp);
    }
    return true;
}

bool fvi_soft_invalidate(soft_qp *qp, uint32_t number, bool by_peer, soft_reason *why)
{
    soft_mw *mw = find_window(qp, number, why);

    if (!mw)
        return false;
    if (mw->native.type != FV_MW_TYPE_2 || mw->key.number != number) {
        *why = fvi_soft_reason("the rkey is not the current key of a window of type 2");
        return false;
    }
    if (by_peer && mw->region && mw->key.only_for != qp) {
        *why = fvi_soft_reason("the rkey is of a window that another QP bound");
        return false;
    }
    fvi_soft_unbind(mw);
    return true;
}
