/* flatverbs._fast: the few things that Python and CFFI do too slowly, or cannot do. _fast.pyi
 * describes it. */
#ifndef FLATVERBS_PYTHON_FAST_H
#define FLATVERBS_PYTHON_FAST_H

#include <Python.h>
#include <stdbool.h>
#include <structmember.h>

#include <flatverbs/blocks.h>

/* A range of a region or of a remote region. At most one of the two pointers is set. */
typedef struct span {
    PyObject base;
    PyObject *owner; /* shared with its slices; it keeps what the pointers point to alive */
    fv_region *region;
    const fv_remote_region *remote;
    unsigned long long offset, length;
    char shortened; /* the slice that made it reached past an end */
} span;

extern PyTypeObject *span_type;

/* The first four arguments of write_blocks and read_blocks. They stay good while other threads run.
 */
typedef struct block_arguments {
    const fv_blocks *local;
    const fv_remote_blocks *remote;
    const uint64_t *ids[2];
    uint64_t count;
    PyObject *copies[2]; /* of the ids */
} block_arguments;

/* False if they are not of the usual kinds. Only an exception such as KeyboardInterrupt is left
 * set. */
bool take_block_arguments(PyObject *const *values, block_arguments *into);
void drop_block_arguments(block_arguments *arguments);

/* Each returns 0, or -1 with an exception set. */
int add_span(PyObject *module);
int add_pool_list(PyObject *module);
int add_lifetime(PyObject *module);
int add_shortcuts(PyObject *module);

static inline int add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type)
{
    *type = (PyTypeObject *)PyType_FromSpec(spec);
    return *type ? PyModule_AddType(module, *type) : -1;
}

/* From 3.12 on, some headers' Py_RETURN_NONE takes no reference, which 3.10 and 3.11 need. */
static inline PyObject *new_none(void)
{
    return Py_NewRef(Py_None);
}

/* The last step of deallocating an instance of a heap type. */
static inline void free_instance(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);

    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

/* Changes a field before it drops the old value, since dropping can run any code. */
static inline void replace(PyObject **field, PyObject *value)
{
    PyObject *old = *field;

    *field = Py_XNewRef(value);
    Py_XDECREF(old);
}

#endif
