/* The steps of _lifetime.py and _exit.py that no signal handler may come between, or that must run
 * when Python cannot. */
#include "fast.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <flatverbs/error.h>

/* Never freed, so that a peer's write cannot land in what the exiting interpreter has freed. */
static PyObject *roots;
static PyObject *method_type, *zero;

/* ---- Holding a C object ---- */

typedef struct holder {
    PyObject base;
    PyObject *out;     /* a CFFI pointer to the object's pointer */
    PyObject *release; /* NULL once it has succeeded */
    PyObject *kept;
    bool releasing;
} holder;

static int holder_init(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    holder *it = (holder *)self;
    PyObject *out, *release, *kept;

    if (!PyArg_ParseTuple(arguments, "OOO", &out, &release, &kept))
        return -1;
    replace(&it->out, out);
    replace(&it->release, release);
    replace(&it->kept, kept);
    return 0;
}

/* Returns the result of the release function, in which None counts as 0. */
static long call_release(holder *it)
{
    PyObject *pointer = PyObject_GetItem(it->out, zero), *result = NULL;

    if (pointer && PyObject_IsTrue(pointer))
        result = PyObject_CallFunctionObjArgs(it->release, pointer, NULL);

    long code = result && result != Py_None ? PyLong_AsLong(result) : 0;

    Py_XDECREF(result);
    Py_XDECREF(pointer);
    return code;
}

static PyObject *holder_release(PyObject *self, PyObject *Py_UNUSED(unused))
{
    holder *it = (holder *)self;

    if (it->releasing)
        return new_none();
    if (!it->release)
        return Py_NewRef(zero);
    it->releasing = true;

    long code = call_release(it);

    it->releasing = false;
    if (PyErr_Occurred())
        return NULL;
    if (code < 0)
        return PyLong_FromLong(code);
    replace(&it->release, NULL);
    replace(&it->kept, NULL);
    return PySet_Discard(roots, self) < 0 ? NULL : Py_NewRef(zero);
}

/* Runs before anything that `kept` refers to can be freed, also in a cycle. */
static void holder_finalize(PyObject *self)
{
    holder *it = (holder *)self;
    PyObject *type, *value, *traceback;

    if (!it->release)
        return;
    PyErr_Fetch(&type, &value, &traceback);

    PyObject *pointer = PyObject_GetItem(it->out, zero);

    if ((!pointer || PyObject_IsTrue(pointer)) && PySet_Add(roots, self))
        Py_INCREF(self);
    Py_XDECREF(pointer);
    PyErr_Restore(type, value, traceback);
}

static int holder_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((holder *)self)->release);
    Py_VISIT(((holder *)self)->kept);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

/* The deallocator of the Python subclass has called the finalizer. */
static void holder_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((holder *)self)->kept);
    Py_XDECREF(((holder *)self)->release);
    Py_XDECREF(((holder *)self)->out);
    free_instance(self);
}

static PyMemberDef holder_members[] = {
    {"out", T_OBJECT_EX, offsetof(holder, out), READONLY, NULL},
    {"kept", T_OBJECT, offsetof(holder, kept), 0, NULL},
    {0},
};

static PyMethodDef holder_methods[] = {
    {"release", holder_release, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot holder_slots[] = {
    {Py_tp_init, holder_init},
    {Py_tp_finalize, holder_finalize},
    {Py_tp_traverse, holder_traverse},
    {Py_tp_dealloc, holder_dealloc},
    {Py_tp_members, holder_members},
    {Py_tp_methods, holder_methods},
    {0},
};

static PyType_Spec holder_spec = {
    .name = "flatverbs._fast.Holder",
    .basicsize = sizeof(holder),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = holder_slots,
};

/* ---- Functions that a signal handler's exception cannot cut short ---- */

/* An exception that comes back this often is the function's own. */
enum { TRIES = 16 };

typedef struct repeater {
    PyObject base;
    PyObject *function;
    bool is_finalizer;
} repeater;

static PyTypeObject *repeater_type;

static PyObject *take_exception(void)
{
    PyObject *type, *value, *traceback;

    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(traceback);
    Py_XDECREF(type);
    return value;
}

static int raise_again(void *exception)
{
    PyErr_SetObject((PyObject *)Py_TYPE((PyObject *)exception), exception);
    Py_DECREF((PyObject *)exception);
    return -1;
}

/* Python prints and forgets what a finalizer raises, so the main thread is made to raise it at its
 * next bytecode. A warning that has been made an error is not a signal's. */
static bool raise_later(PyObject *exception)
{
    return syscall(SYS_gettid) == getpid() &&
           !PyErr_GivenExceptionMatches(exception, PyExc_Warning) &&
           !Py_AddPendingCall(raise_again, exception);
}

static PyObject *repeater_call(PyObject *self, PyObject *arguments, PyObject *keywords)
{
    const repeater *it = (repeater *)self;
    PyObject *result = PyObject_Call(it->function, arguments, keywords);

    if (result)
        return result;

    PyObject *exception = take_exception();

    for (int tries = 1; !result && tries < TRIES; tries++) {
        result = PyObject_Call(it->function, arguments, keywords);
        PyErr_Clear();
    }
    if (result && it->is_finalizer && raise_later(exception))
        return result;
    Py_XDECREF(result);
    raise_again(exception);
    return NULL;
}

static PyObject *repeater_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance ? PyObject_CallFunctionObjArgs(method_type, self, instance, NULL)
                    : Py_NewRef(self);
}

/* So that what Python prints about a finalizer names the function. */
static PyObject *repeater_attribute(PyObject *self, PyObject *name)
{
    return PyObject_GetAttr(((repeater *)self)->function, name);
}

static PyObject *repeater_repr(PyObject *self)
{
    return PyObject_Repr(((repeater *)self)->function);
}

static void repeater_dealloc(PyObject *self)
{
    Py_XDECREF(((repeater *)self)->function);
    free_instance(self);
}

static PyType_Slot repeater_slots[] = {
    {Py_tp_call, repeater_call},          {Py_tp_descr_get, repeater_bind},
    {Py_tp_getattro, repeater_attribute}, {Py_tp_repr, repeater_repr},
    {Py_tp_dealloc, repeater_dealloc},    {0},
};

static PyType_Spec repeater_spec = {
    .name = "flatverbs._fast.Repeater",
    .basicsize = sizeof(repeater),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = repeater_slots,
};

static PyObject *new_repeater(PyObject *function, bool is_finalizer)
{
    repeater *made = (repeater *)PyType_GenericAlloc(repeater_type, 0);

    if (made) {
        made->function = Py_NewRef(function);
        made->is_finalizer = is_finalizer;
    }
    return (PyObject *)made;
}

static PyObject *uninterrupted(PyObject *Py_UNUSED(module), PyObject *function)
{
    return new_repeater(function, false);
}

static PyObject *finalizer(PyObject *Py_UNUSED(module), PyObject *function)
{
    return new_repeater(function, true);
}

/* ---- The last step of exiting ---- */

static fv_device **last_devices;
static int64_t last_timeout_ns;

static int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void shut_down_devices(void)
{
    int64_t deadline = now_ns() + last_timeout_ns;

    for (fv_device **device = last_devices; *device; device++) {
        int code;

        do {
            int64_t left = deadline - now_ns();

            code = fv_device_shutdown(*device, left > 0 ? left : 0);
        } while (code == -EINTR);
        if (code)
            fprintf(stderr, "flatverbs: posted work was lost at exit: %s\n", fv_last_error());
    }
}

static PyObject *shut_down_last(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *addresses;
    long long timeout_ns;

    if (!PyArg_ParseTuple(arguments, "O!L", &PyList_Type, &addresses, &timeout_ns))
        return NULL;

    fv_device **devices = (fv_device **)calloc((size_t)PyList_Size(addresses) + 1, sizeof(void *));

    if (!devices)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyList_Size(addresses); i++)
        devices[i] = PyLong_AsVoidPtr(PyList_GetItem(addresses, i));
    free((void *)last_devices);
    last_devices = devices;
    last_timeout_ns = timeout_ns;
    if (Py_AtExit(shut_down_devices))
        shut_down_devices();
    return PyErr_Occurred() ? NULL : new_none();
}

static PyMethodDef functions[] = {
    {"uninterrupted", uninterrupted, METH_O, NULL},
    {"finalizer", finalizer, METH_O, NULL},
    {"shut_down_last", shut_down_last, METH_VARARGS, NULL},
    {0},
};

int add_lifetime(PyObject *module)
{
    PyObject *types = PyImport_ImportModule("types");
    PyTypeObject *holder_type;

    method_type = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
    Py_XDECREF(types);
    zero = method_type ? PyLong_FromLong(0) : NULL;
    roots = zero ? PySet_New(NULL) : NULL;
    if (!roots || PyModule_AddObjectRef(module, "roots", roots) ||
        add_type(module, &holder_spec, &holder_type) ||
        add_type(module, &repeater_spec, &repeater_type))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
