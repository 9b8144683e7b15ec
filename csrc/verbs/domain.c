/* Protection, thread, parent and XRC domains. */
#include "verbs/call.h"
#include "verbs/shortage.h"

int fv_alloc_pd(fv_context *context, fv_pd **pd)
{
    *pd = FVI_MAKE(context, alloc_pd, context);
    return fvi_made(context, *pd, "allocate a protection domain");
}

int fv_dealloc_pd(fv_pd *pd)
{
    fv_context *context = pd->context;

    return fvi_done(context, FVI_CALL(context, dealloc_pd, pd), "free a protection domain");
}

int fv_import_pd(fv_context *context, uint32_t pd_handle, fv_pd **pd)
{
    *pd = FVI_MAKE(context, import_pd, context, pd_handle);
    return *pd ? 0 : fvi_failed(context, errno, "import protection domain %u", pd_handle);
}

int fv_unimport_pd(fv_pd *pd)
{
    fv_context *context = pd->context;

    return fvi_done(context, FVI_TELL(context, unimport_pd, pd), "unimport a protection domain");
}

int fv_alloc_td(fv_context *context, fv_td_init_attr *attr, fv_td **td)
{
    *td = fvi_mask_is_known(attr->comp_mask, 0) ? FVI_MAKE_EX(context, alloc_td, context, attr)
                                                : NULL;
    return fvi_made(context, *td, "allocate a thread domain");
}

int fv_dealloc_td(fv_td *td)
{
    fv_context *context = td->context;

    return fvi_done(context, FVI_CALL_EX(context, dealloc_td, td), "free a thread domain");
}

int fv_alloc_parent_domain(fv_context *context, fv_parent_domain_init_attr *attr, fv_pd **pd)
{
    const uint32_t known =
        FV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | FV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

    *pd = fvi_mask_is_known(attr->comp_mask, known)
              ? FVI_MAKE_EX(context, alloc_parent_domain, context, attr)
              : NULL;
    return fvi_made(context, *pd, "allocate a parent domain");
}

int fv_open_xrcd(fv_context *context, fv_xrcd_init_attr *attr, fv_xrcd **xrcd)
{
    const uint32_t known = FV_XRCD_INIT_ATTR_FD | FV_XRCD_INIT_ATTR_OFLAGS;

    *xrcd = fvi_mask_is_known(attr->comp_mask, known)
                ? FVI_MAKE_EX(context, open_xrcd, context, attr)
                : NULL;
    return fvi_made(context, *xrcd, "open an XRC domain");
}

int fv_close_xrcd(fv_xrcd *xrcd)
{
    fv_context *context = xrcd->context;

    return fvi_done(context, FVI_CALL_EX(context, close_xrcd, xrcd), "close an XRC domain");
}
