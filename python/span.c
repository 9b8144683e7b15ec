/* flatverbs._span: the base class of regions and remote regions, which does their slicing.
 *
 * `write(region[a:b], peer[c:d])` slices twice, and in Python that took as long as all the rest of
 * the write. Only this arithmetic is written by hand: every call to the library goes through CFFI.
 */
#include <Python.h>
#include <structmember.h>

typedef struct span {
    PyObject base;
    PyObject *owner; /* what a span shares with its slices */
    PyObject *offset;
    PyObject *length;
} span;

static PyTypeObject *span_type;

/* A slice of a Region is a RegionSlice: in general, of the class that derives from Span itself. */
static PyTypeObject *type_of_slices(PyTypeObject *type)
{
    while (type != span_type && PyType_GetSlot(type, Py_tp_base) != span_type)
        type = PyType_GetSlot(type, Py_tp_base);
    return type;
}

/* Returns the integer if it is from 0 to half of PY_SSIZE_T_MAX, so that two can be added, or -1.
 */
static Py_ssize_t modest(PyObject *number)
{
    Py_ssize_t value = number ? PyLong_AsSsize_t(number) : -1;

    if (value < 0)
        PyErr_Clear();
    return value <= PY_SSIZE_T_MAX / 2 ? value : -1;
}

/* Leaves what is rare, which includes every mistake, to the subclass. */
static int ask_for_bounds(span *whole, PyObject *key, span *part)
{
    PyObject *bounds = PyObject_CallMethod(&whole->base, "_bounds", "(O)", key);
    PyObject *offset, *length;
    int answered = bounds && PyArg_ParseTuple(bounds, "OO", &offset, &length);

    if (answered) {
        part->offset = Py_NewRef(offset);
        part->length = Py_NewRef(length);
    }
    Py_XDECREF(bounds);
    return answered;
}

static int set_bounds(span *whole, PyObject *key, span *part)
{
    Py_ssize_t offset = modest(whole->offset), length = modest(whole->length);
    Py_ssize_t start, stop, step = 0;

    if (PySlice_Check(key) && PySlice_Unpack(key, &start, &stop, &step) < 0)
        return 0;
    if (step != 1 || offset < 0 || length < 0)
        return ask_for_bounds(whole, key, part);
    length = PySlice_AdjustIndices(length, &start, &stop, step);
    part->offset = PyLong_FromSsize_t(offset + start);
    part->length = PyLong_FromSsize_t(length);
    return part->offset && part->length;
}

static PyObject *span_slice(PyObject *self, PyObject *key)
{
    PyObject *part = PyType_GenericAlloc(type_of_slices(Py_TYPE(self)), 0);

    if (!part || !set_bounds((span *)self, key, (span *)part)) {
        Py_XDECREF(part);
        return NULL;
    }
    ((span *)part)->owner = Py_XNewRef(((span *)self)->owner);
    return part;
}

static void span_dealloc(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    Py_XDECREF(((span *)self)->owner);
    Py_XDECREF(((span *)self)->offset);
    Py_XDECREF(((span *)self)->length);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

static PyMemberDef members[] = {
    {"_owner", T_OBJECT_EX, offsetof(span, owner), 0, NULL},
    {"_offset", T_OBJECT_EX, offsetof(span, offset), 0, NULL},
    {"_length", T_OBJECT_EX, offsetof(span, length), 0, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_mp_subscript, span_slice},
    {Py_tp_dealloc, span_dealloc},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "flatverbs._span.Span",
    .basicsize = sizeof(span),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "flatverbs._span", .m_size = -1};

PyMODINIT_FUNC PyInit__span(void)
{
    PyObject *module = PyModule_Create(&definition);

    span_type = module ? (PyTypeObject *)PyType_FromSpec(&spec) : NULL;
    if (!span_type || PyModule_AddType(module, span_type) < 0) {
        Py_XDECREF(module);
        return NULL;
    }
    return module;
}
