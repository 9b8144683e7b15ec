/* Receiver, the base class of inboxes, which has their shortcuts.
 *
 * They serve only messages that can be returned as they are. For all else they find nothing, and
 * the inbox's Python methods try again: a connection repeats its failure to every call. */
#include "fast.h"

#include <errno.h>
#include <string.h>

typedef struct receiver {
    PyObject base;
    PyObject *handle;          /* keeps `connection` alive */
    PyObject *rescued;         /* messages that go before any of C's */
    fv_connection *connection; /* NULL for a group, which reports the end of a rank only once */
} receiver;

/* The arguments of one fv_connection_recv_many. */
typedef struct room {
    fv_message *headers;
    int count;
    char *data;
    size_t capacity;
} room;

enum { BATCH_MESSAGES = 256, BATCH_BYTES = 64 << 10 };

/* ---- Making a Message, without running Python ---- */

enum { KIND, DATA, LENGTH, IMM, RANK, FIELDS };

static const char *const field_names[FIELDS] = {"kind", "data", "length", "imm", "rank"};
static Py_ssize_t field_offsets[FIELDS];
static PyTypeObject *message_type;
static PyObject *send_kind, *write_kind;

static size_t size_of(const fv_message *header)
{
    return header->kind == FV_MESSAGE_SEND ? header->length : 0;
}

/* Takes over the reference to `value`. */
static bool set_field(PyObject *message, int field, PyObject *value)
{
    *(PyObject **)(void *)((char *)message + field_offsets[field]) = value;
    return value;
}

static PyObject *new_message(const fv_message *header, const char *data)
{
    PyObject *message = PyType_GenericAlloc(message_type, 0);
    PyObject *kind = header->kind == FV_MESSAGE_SEND ? send_kind : write_kind;

    if (message && set_field(message, KIND, Py_NewRef(kind)) &&
        set_field(message, DATA, PyBytes_FromStringAndSize(data, (Py_ssize_t)size_of(header))) &&
        set_field(message, LENGTH, PyLong_FromLong(header->length)) &&
        set_field(message, IMM, header->has_imm ? PyLong_FromLong(header->imm) : new_none()) &&
        set_field(message, RANK, PyLong_FromLong(header->rank)))
        return message;
    Py_XDECREF(message);
    return NULL;
}

static PyObject *configure_messages(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *type, *send, *write;

    if (!PyArg_ParseTuple(arguments, "O!OO", &PyType_Type, &type, &send, &write))
        return NULL;
    for (int field = 0; field < FIELDS; field++) {
        const PyMemberDef *slot = PyType_GetSlot((PyTypeObject *)type, Py_tp_members);

        while (slot && slot->name && strcmp(slot->name, field_names[field]) != 0)
            slot++;
        if (!slot || !slot->name)
            return PyErr_Format(PyExc_TypeError, "%R has no slot %s", type, field_names[field]);
        field_offsets[field] = slot->offset;
    }
    message_type = (PyTypeObject *)Py_NewRef(type);
    replace(&send_kind, send);
    replace(&write_kind, write);
    return new_none();
}

/* ---- Receiving ---- */

static int fetch(fv_connection *from, room into, int64_t timeout_ns)
{
    return fv_connection_recv_many(from, into.headers, into.count, into.data, into.capacity,
                                   timeout_ns);
}

/* Returns how many messages it has taken. Only waiting is worth giving up the GIL. */
static inline int receive(const receiver *self, room into, PyObject *timeout)
{
    int64_t patience = patience_for(timeout);

    if (!self->connection || patience < 0 || PyObject_Size(self->rescued) || needs_sweep())
        return 0;

    int count = fetch(self->connection, into, 0);

    if (count == -ETIMEDOUT && patience) {
        PyThreadState *thread = PyEval_SaveThread();

        count = fetch(self->connection, into, patience);
        PyEval_RestoreThread(thread);
    }
    return count < 0 ? 0 : count;
}

/* It is a subscript because Python runs signal handlers after a call, where Ctrl-C would lose the
 * result. */
static PyObject *receive_one(PyObject *self, PyObject *timeout)
{
    fv_message header;
    char data[SHORT_BYTES];

    return receive((receiver *)self, (room){&header, 1, data, sizeof(data)}, timeout)
               ? new_message(&header, data)
               : new_none();
}

static int append_messages(PyObject *list, room from, int count)
{
    int code = 0;

    for (int i = 0; i < count && !code; from.data += size_of(&from.headers[i++])) {
        PyObject *message = new_message(&from.headers[i], from.data);

        code = message ? PyList_Append(list, message) : -1;
        Py_XDECREF(message);
    }
    return code;
}

static PyObject *gather(PyObject *self, PyObject *const *values, Py_ssize_t n)
{
    if (n != 3 || !PyList_CheckExact(values[0]))
        return PyErr_Format(PyExc_TypeError, "a list, a limit and a timeout are needed");

    int overflow;
    long limit = PyLong_CheckExact(values[1]) ? PyLong_AsLongAndOverflow(values[1], &overflow) : 0;

    if (limit < 1)
        return new_none();

    struct {
        fv_message headers[BATCH_MESSAGES];
        char data[BATCH_BYTES];
    } *batch = PyMem_Malloc(sizeof(*batch));

    if (!batch)
        return PyErr_NoMemory();

    room into = {batch->headers, (int)Py_MIN(limit, BATCH_MESSAGES), batch->data, BATCH_BYTES};
    int code = append_messages(values[0], into, receive((receiver *)self, into, values[2]));

    PyMem_Free(batch);
    return code ? NULL : new_none();
}

/* ---- The class ---- */

static int receiver_init(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    receiver *it = (receiver *)self;
    unsigned long long address;
    PyObject *handle, *rescued;

    if (!PyArg_ParseTuple(arguments, "OKO", &handle, &address, &rescued))
        return -1;
    replace(&it->rescued, rescued);
    it->connection = (fv_connection *)(uintptr_t)address;
    replace(&it->handle, handle);
    return 0;
}

/* It needs no tp_clear: a cycle through it also passes through `rescued`. */
static int receiver_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((receiver *)self)->rescued);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

static void receiver_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((receiver *)self)->rescued);
    Py_XDECREF(((receiver *)self)->handle);
    free_instance(self);
}

static PyMemberDef members[] = {
    {"_handle", T_OBJECT_EX, offsetof(receiver, handle), READONLY, NULL},
    {"rescued", T_OBJECT_EX, offsetof(receiver, rescued), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"_gather", (PyCFunction)(void (*)(void))gather, METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_init, receiver_init},
    {Py_tp_traverse, receiver_traverse},
    {Py_tp_dealloc, receiver_dealloc},
    {Py_mp_subscript, receive_one},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {0},
};

static PyType_Spec spec = {
    .name = "flatverbs._fast.Receiver",
    .basicsize = sizeof(receiver),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};

static PyMethodDef functions[] = {
    {"configure_messages", configure_messages, METH_VARARGS, NULL},
    {0},
};

int add_receiver(PyObject *module)
{
    PyTypeObject *type;

    return add_type(module, &spec, &type) ? -1 : PyModule_AddFunctions(module, functions);
}
