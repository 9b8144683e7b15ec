/* PoolList, the base class of blocks and remote blocks, and the arguments of their shortcuts. */
#include "fast.h"

#include <string.h>

/* At most one of the two is set. The subclass keeps what it points to alive. */
typedef struct pool_list {
    PyObject base;
    const fv_blocks *local;
    const fv_remote_blocks *remote;
} pool_list;

static PyTypeObject *pool_list_type;
static PyObject *format_name, *mask_name, *ndim_name;

static PyObject *copy_list(PyObject *list)
{
    Py_ssize_t count = PyList_Size(list);
    PyObject *copy = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(uint64_t));
    char *at = copy ? PyBytes_AsString(copy) : NULL;

    for (Py_ssize_t i = 0; copy && i < count; i++, at += sizeof(uint64_t)) {
        PyObject *item = PyList_GetItem(list, i);
        int overflow;
        int64_t id = PyLong_CheckExact(item) ? PyLong_AsLongAndOverflow(item, &overflow) : -1;

        memcpy(at, &id, sizeof(id));
        if (id < 0)
            Py_CLEAR(copy);
    }
    return copy;
}

static bool is_row_of_words(PyObject *view)
{
    PyObject *ndim = PyObject_GetAttr(view, ndim_name);
    PyObject *format = ndim ? PyObject_GetAttr(view, format_name) : NULL;
    const char *code = format ? PyUnicode_AsUTF8AndSize(format, NULL) : NULL;
    bool fits = code && PyLong_AsLong(ndim) == 1 && *code && !code[1] && strchr("lLqQ", *code);

    Py_XDECREF(ndim);
    Py_XDECREF(format);
    return fits;
}

PyObject *copy_words(PyObject *words)
{
    if (PyList_CheckExact(words))
        return copy_list(words);

    PyObject *view = PyMemoryView_FromObject(words);
    PyObject *copy = view && is_row_of_words(view) && !PyObject_HasAttr(words, mask_name)
                         ? PyBytes_FromObject(view)
                         : NULL;

    Py_XDECREF(view);
    return copy;
}

static const pool_list *pool_list_of(PyObject *object)
{
    static const pool_list none;

    return PyType_IsSubtype(Py_TYPE(object), pool_list_type) ? (pool_list *)object : &none;
}

bool take_block_arguments(PyObject *const *values, block_arguments *into)
{
    *into = (block_arguments){.local = pool_list_of(values[0])->local,
                              .remote = pool_list_of(values[2])->remote};
    if (into->local && into->remote && (into->copies[0] = copy_words(values[1])) &&
        (into->copies[1] = copy_words(values[3])) &&
        PyBytes_Size(into->copies[0]) == PyBytes_Size(into->copies[1])) {
        for (int side = 0; side < 2; side++)
            into->ids[side] = (const void *)PyBytes_AsString(into->copies[side]);
        into->count = (size_t)PyBytes_Size(into->copies[0]) / sizeof(uint64_t);
        return true;
    }
    drop_block_arguments(into);
    forget_refusal();
    return false;
}

void drop_block_arguments(block_arguments *arguments)
{
    Py_XDECREF(arguments->copies[0]);
    Py_XDECREF(arguments->copies[1]);
}

static PyObject *cover(PyObject *self, PyObject *arguments)
{
    unsigned long long address;
    int is_remote;

    if (!PyArg_ParseTuple(arguments, "Kp", &address, &is_remote))
        return NULL;
    ((pool_list *)self)->local = is_remote ? NULL : (fv_blocks *)(uintptr_t)address;
    ((pool_list *)self)->remote = is_remote ? (fv_remote_blocks *)(uintptr_t)address : NULL;
    return new_none();
}

static PyMethodDef methods[] = {
    {"_cover", cover, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, free_instance},
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = "flatverbs._fast.PoolList",
    .basicsize = sizeof(pool_list),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};

int add_pool_list(PyObject *module)
{
    format_name = PyUnicode_InternFromString("format");
    mask_name = PyUnicode_InternFromString("mask");
    ndim_name = PyUnicode_InternFromString("ndim");
    return format_name && mask_name && ndim_name ? add_type(module, &spec, &pool_list_type) : -1;
}
