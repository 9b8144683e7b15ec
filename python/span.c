/* Span, the base class of regions and remote regions, which does their slicing. */
#include "fast.h"

PyTypeObject *span_type;
static PyObject *stop_name;

/* A slice of a Region is a RegionSlice: in general, of the class that derives from Span itself. */
static PyTypeObject *type_of_slices(PyTypeObject *type)
{
    PyTypeObject *base;

    while (type != span_type && (base = PyType_GetSlot(type, Py_tp_base)) != span_type)
        type = base;
    return type;
}

/* Leaves what is rare, which includes every mistake, to the subclass. */
static int ask_for_bounds(span *whole, PyObject *key, span *part)
{
    PyObject *bounds = PyObject_CallMethod(&whole->base, "_bounds", "(O)", key);
    int answered =
        bounds && PyArg_ParseTuple(bounds, "KKb", &part->offset, &part->length, &part->shortened);

    Py_XDECREF(bounds);
    return answered;
}

/* PySlice_Unpack gives the same for no stop as for a huge one. */
static int has_no_stop(PyObject *key)
{
    PyObject *stop = PyObject_GetAttr(key, stop_name);
    int is_none = stop == Py_None;

    Py_XDECREF(stop);
    return is_none;
}

static int set_bounds(span *whole, PyObject *key, span *part)
{
    Py_ssize_t start, stop, step = 0;

    if (PySlice_Check(key) && PySlice_Unpack(key, &start, &stop, &step) < 0)
        return 0;
    if (step != 1 || whole->length > PY_SSIZE_T_MAX)
        return ask_for_bounds(whole, key, part);

    Py_ssize_t length = (Py_ssize_t)whole->length;

    if (start > length || start < -length || stop < -length)
        part->shortened = 1;
    else if (stop == PY_SSIZE_T_MAX && has_no_stop(key))
        part->shortened = whole->shortened;
    else
        part->shortened = (char)(stop > length);
    part->length = (size_t)PySlice_AdjustIndices(length, &start, &stop, step);
    part->offset = whole->offset + (size_t)start;
    return 1;
}

static void set_spare(span *whole, span *part)
{
    span *old = whole->spare;

    whole->spare = (span *)Py_XNewRef((PyObject *)part);
    if (part)
        part->is_spare = true;
    if (old)
        old->is_spare = false;
    Py_XDECREF((PyObject *)old);
}

/* Making and freeing a slice costs more than a short write, and most last for only one call. */
static span *new_slice(span *whole)
{
    if (whole->spare && Py_REFCNT(&whole->spare->base) == 1)
        return (span *)Py_NewRef(&whole->spare->base);

    span *part = (span *)PyType_GenericAlloc(type_of_slices(Py_TYPE(&whole->base)), 0);

    if (part && !whole->is_spare)
        set_spare(whole, part);
    return part;
}

static PyObject *span_slice(PyObject *self, PyObject *key)
{
    span *whole = (span *)self;
    span *part = new_slice(whole);

    if (!part || !set_bounds(whole, key, part)) {
        Py_XDECREF((PyObject *)part);
        return NULL;
    }
    part->region = whole->region;
    part->remote = whole->remote;
    replace(&part->owner, whole->owner);
    return &part->base;
}

static PyObject *cover(PyObject *self, PyObject *arguments, int is_remote)
{
    span *whole = (span *)self;
    unsigned long long address;
    PyObject *owner;

    if (!PyArg_ParseTuple(arguments, "OK", &owner, &address))
        return NULL;
    whole->region = is_remote ? NULL : (fv_region *)(uintptr_t)address;
    whole->remote = is_remote ? (fv_remote_region *)(uintptr_t)address : NULL;
    whole->offset = 0;
    whole->length = whole->remote ? whole->remote->length : fv_region_length(whole->region);
    replace(&whole->owner, owner);
    return new_none();
}

static PyObject *cover_region(PyObject *self, PyObject *arguments)
{
    return cover(self, arguments, 0);
}

static PyObject *cover_remote(PyObject *self, PyObject *arguments)
{
    return cover(self, arguments, 1);
}

static void span_dealloc(PyObject *self)
{
    set_spare((span *)self, NULL);
    Py_XDECREF(((span *)self)->owner);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"_cover_region", cover_region, METH_VARARGS, NULL},
    {"_cover_remote", cover_remote, METH_VARARGS, NULL},
    {0},
};

static PyMemberDef members[] = {
    {"_owner", T_OBJECT_EX, offsetof(span, owner), READONLY, NULL},
    {"_offset", T_ULONGLONG, offsetof(span, offset), READONLY, NULL},
    {"_length", T_ULONGLONG, offsetof(span, length), READONLY, NULL},
    {"_shortened", T_BOOL, offsetof(span, shortened), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_mp_subscript, span_slice},
    {Py_tp_dealloc, span_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "flatverbs._fast.Span",
    .basicsize = sizeof(span),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};

int add_span(PyObject *module)
{
    stop_name = PyUnicode_InternFromString("stop");
    return stop_name ? add_type(module, &spec, &span_type) : -1;
}
