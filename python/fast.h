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
    struct span *spare; /* its last slice, which serves again once nothing else refers to it */
    bool is_spare;      /* and so it keeps none itself, or slices of slices would pile up */
    char shortened;     /* the slice that made it reached past an end */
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

/* Returns bytes that hold a list or a row of 64-bit integers, or NULL, perhaps with an exception.
 */
PyObject *copy_words(PyObject *words);

/* Leaves only an exception such as KeyboardInterrupt set. */
static inline void forget_refusal(void)
{
    if (PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception))
        PyErr_Clear();
}

/* Copying so much takes no longer than giving up the GIL and taking it again. */
enum { SHORT_BYTES = 4096 };

/* How long a shortcut may wait, in nanoseconds, or -1 if it must leave this timeout to Python. */
int64_t patience_for(PyObject *timeout);

/* Whether dropped regions wait to be released, which a wait or a receive in Python sees to. */
bool needs_sweep(void);

/* Each returns 0, or -1 with an exception set. */
int add_span(PyObject *module);
int add_pool_list(PyObject *module);
int add_lifetime(PyObject *module);
int add_shortcuts(PyObject *module);
int add_receiver(PyObject *module);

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
