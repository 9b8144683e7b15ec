/* Shortcuts through send, write, read, their twins for batches and blocks, and wait.
 *
 * Each stands in for a Python method, and serves only a plain call that succeeds. All else goes to
 * that method, which therefore defines the behaviour and words every error. A refused post has done
 * nothing and a wait can be repeated, so that method may simply try again. */
#include "fast.h"

#include <stdbool.h>

typedef struct poster {
    PyObject base;
    PyObject *handle; /* keeps `connection` alive */
    fv_connection *connection;
} poster;

typedef struct ticket {
    PyObject base;
    PyObject *channel, *region;
    unsigned long long number;
    char cancelled;
    bool is_short; /* so it may well have finished by the time that it is waited for */
} ticket;

/* The arguments of a method: `count` by position, and then one for each of `names`, if any. */
typedef struct call {
    PyObject *self;
    PyObject *const *values;
    Py_ssize_t count;
    PyObject *names;
} call;

typedef struct shortcut {
    PyMethodDef method;
    const char *parameters;
    PyTypeObject **owner;
    PyObject *general, *doc;
} shortcut;

enum { SEND, WRITE, READ, WRITE_MANY, READ_MANY, WRITE_BLOCKS, READ_BLOCKS, WAIT, SHORTCUTS };

static shortcut shortcuts[SHORTCUTS];
static PyTypeObject *poster_type, *ticket_type, *operation_type;
static PyObject *abandoned, *imm_name, *timeout_name;
static long long nap_ns;

/* Keywords in source code are interned. One that is not just takes the general way. */
static bool is_only_keyword(call made, const PyObject *name)
{
    return PyTuple_Size(made.names) == 1 && PyTuple_GetItem(made.names, 0) == name;
}

/* ---- The general way ---- */

static PyObject *keywords_of(call made)
{
    PyObject *keywords = PyDict_New();

    for (Py_ssize_t i = 0; keywords && i < PyTuple_Size(made.names); i++)
        if (PyDict_SetItem(keywords, PyTuple_GetItem(made.names, i), made.values[made.count + i]))
            Py_CLEAR(keywords);
    return keywords;
}

static PyObject *pass_on(int which, call made)
{
    PyObject *positional = PyTuple_New(made.count + 1), *keywords = NULL, *result = NULL;

    if (!positional)
        return NULL;
    PyTuple_SetItem(positional, 0, Py_NewRef(made.self));
    for (Py_ssize_t i = 0; i < made.count; i++)
        PyTuple_SetItem(positional, i + 1, Py_NewRef(made.values[i]));
    if (!made.names || (keywords = keywords_of(made)))
        result = PyObject_Call(shortcuts[which].general, positional, keywords);
    Py_XDECREF(keywords);
    Py_DECREF(positional);
    return result;
}

/* ---- Posting ---- */

/* Copies of the arguments, which stay good while other threads run. */
typedef struct request {
    PyObject *owner;
    fv_region *region; /* or NULL, for `bytes` */
    char *bytes;
    uint64_t offset, length, remote_offset;
    fv_remote_region remote;
    uint32_t flags, imm;
} request;

static const span *span_of(PyObject *object)
{
    return PyType_IsSubtype(Py_TYPE(object), span_type) ? (span *)object : NULL;
}

static bool take_local(PyObject *object, bool may_be_bytes, request *into)
{
    if (PyBytes_CheckExact(object)) {
        into->bytes = PyBytes_AsString(object);
        into->length = (uint64_t)PyBytes_Size(object);
        return may_be_bytes;
    }

    const span *local = span_of(object);

    if (!local)
        return false;
    into->owner = local->owner;
    into->region = local->region;
    into->offset = local->offset;
    into->length = local->length;
    return local->region;
}

/* The library sees the whole remote region, so a slice's own end is checked here. */
static bool take_remote(PyObject *object, request *into)
{
    const span *far = span_of(object);

    if (!far || !far->remote || into->length > far->length)
        return false;
    into->remote = *far->remote;
    into->remote_offset = far->offset;
    return true;
}

static bool take_imm(call made, request *into)
{
    PyObject *value = made.values[made.count];
    int overflow;

    if (!is_only_keyword(made, imm_name) || !PyLong_CheckExact(value))
        return false;

    long long imm = PyLong_AsLongLongAndOverflow(value, &overflow);

    into->flags |= FV_POST_IMM;
    into->imm = (uint32_t)imm;
    return imm >= 0 && imm <= UINT32_MAX;
}

static bool take_arguments(int which, call made, request *into)
{
    return made.count == (which == SEND ? 1 : 2) &&
           take_local(made.values[0], which != READ, into) &&
           (which == SEND || take_remote(made.values[1], into)) &&
           (which != READ || !((span *)made.values[0])->shortened) &&
           (!made.names || (which != READ && take_imm(made, into)));
}

static int64_t submit(fv_connection *to, int which, const request *it)
{
    if (which == READ)
        return fv_connection_read(to, it->region, it->offset, it->length, &it->remote,
                                  it->remote_offset, it->flags);
    if (which == SEND && it->region)
        return fv_connection_send(to, it->region, it->offset, it->length, it->flags, it->imm);
    if (which == SEND)
        return fv_connection_send_bytes(to, it->bytes, it->length, it->flags, it->imm);
    if (it->region)
        return fv_connection_write(to, it->region, it->offset, it->length, &it->remote,
                                   it->remote_offset, it->flags, it->imm);
    return fv_connection_write_bytes(to, it->bytes, it->length, &it->remote, it->remote_offset,
                                     it->flags, it->imm);
}

/* Made before posting, so that nothing can fail once the work is posted. */
static inline ticket *new_operation(PyObject *channel, PyObject *owner)
{
    ticket *operation = (ticket *)PyType_GenericAlloc(operation_type, 0);

    if (operation) {
        operation->channel = Py_NewRef(channel);
        operation->region = Py_XNewRef(owner);
    }
    return operation;
}

static inline PyObject *conclude(int which, call made, ticket *operation, int64_t number)
{
    if (number < 0) {
        Py_DECREF(&operation->base);
        return pass_on(which, made);
    }
    operation->number = (uint64_t)number;
    return &operation->base;
}

static inline PyObject *post(int which, call made)
{
    fv_connection *connection = ((poster *)made.self)->connection;
    /* Waiting for room is left to the general method, which counts the time. */
    request it = {.flags = FV_POST_NO_WAIT};

    if (!connection || !take_arguments(which, made, &it))
        return pass_on(which, made);

    ticket *operation = new_operation(made.self, it.owner);

    if (!operation)
        return NULL;

    operation->is_short = it.length <= SHORT_BYTES;

    PyThreadState *thread = operation->is_short ? NULL : PyEval_SaveThread();
    int64_t number = submit(connection, which, &it);

    if (thread)
        PyEval_RestoreThread(thread);
    return conclude(which, made, operation, number);
}

static PyObject *post_send(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post(SEND, (call){self, values, n, names});
}

static PyObject *post_write(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post(WRITE, (call){self, values, n, names});
}

static PyObject *post_read(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post(READ, (call){self, values, n, names});
}

/* The offsets, remote offsets and sizes of a batch. */
typedef struct batch_arguments {
    fv_batch batch;
    PyObject *copies[3];
} batch_arguments;

static bool take_row(PyObject *row, PyObject **copy, const uint64_t **words, uint64_t *count)
{
    *copy = copy_words(row);
    if (!*copy)
        return false;
    *words = (const void *)PyBytes_AsString(*copy);
    *count = (size_t)PyBytes_Size(*copy) / sizeof(uint64_t);
    return true;
}

static bool take_batch(PyObject *const *values, batch_arguments *into)
{
    fv_batch *batch = &into->batch;
    uint64_t count;
    int overflow;

    if (!take_row(values[1], &into->copies[0], &batch->offsets, &batch->count) ||
        !take_row(values[3], &into->copies[1], &batch->remote_offsets, &count) ||
        count != batch->count)
        return false;
    if (!PyLong_CheckExact(values[4]))
        return take_row(values[4], &into->copies[2], &batch->lengths, &count) &&
               count == batch->count;

    long long size = PyLong_AsLongLongAndOverflow(values[4], &overflow);

    batch->length = (uint64_t)size;
    return size >= 0;
}

/* A batch's remote offsets count from the start of the slice. */
static bool take_remote_slice(PyObject *object, request *into)
{
    const span *far = span_of(object);

    return far && far->remote &&
           !fv_remote_region_slice(far->remote, far->offset, far->length, &into->remote);
}

static int64_t submit_many(fv_connection *to, int which, const fv_batch *batch, const request *it)
{
    if (which == READ_MANY)
        return fv_connection_read_many(to, it->region, it->offset, it->length, &it->remote, batch,
                                       it->flags);
    return fv_connection_write_many(to, it->region, it->offset, it->length, &it->remote, batch,
                                    it->flags, it->imm);
}

static PyObject *post_many(int which, call made)
{
    fv_connection *connection = ((poster *)made.self)->connection;
    request it = {.flags = FV_POST_NO_WAIT};
    batch_arguments arguments = {0};
    ticket *operation = NULL;
    int64_t number = 0;

    if (connection && made.count == 5 &&
        (!made.names || (which == WRITE_MANY && take_imm(made, &it))) &&
        take_local(made.values[0], false, &it) && take_remote_slice(made.values[2], &it) &&
        take_batch(made.values, &arguments))
        operation = new_operation(made.self, it.owner);
    if (operation) {
        PyThreadState *thread = PyEval_SaveThread();

        number = submit_many(connection, which, &arguments.batch, &it);
        PyEval_RestoreThread(thread);
    }
    for (int row = 0; row < 3; row++)
        Py_XDECREF(arguments.copies[row]);
    if (operation)
        return conclude(which, made, operation, number);
    forget_refusal();
    return PyErr_Occurred() ? NULL : pass_on(which, made);
}

static PyObject *write_many(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post_many(WRITE_MANY, (call){self, values, n, names});
}

static PyObject *read_many(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post_many(READ_MANY, (call){self, values, n, names});
}

static int64_t submit_blocks(fv_connection *to, int which, const block_arguments *blocks,
                             const request *it)
{
    if (which == READ_BLOCKS)
        return fv_connection_read_blocks(to, blocks->local, blocks->ids[0], blocks->remote,
                                         blocks->ids[1], blocks->count, it->flags);
    return fv_connection_write_blocks(to, blocks->local, blocks->ids[0], blocks->remote,
                                      blocks->ids[1], blocks->count, it->flags, it->imm);
}

static PyObject *post_blocks(int which, call made)
{
    fv_connection *connection = ((poster *)made.self)->connection;
    request it = {.flags = FV_POST_NO_WAIT};
    block_arguments blocks;
    int64_t number = 0;

    if (!connection || made.count != 4 ||
        (made.names && (which == READ_BLOCKS || !take_imm(made, &it))) ||
        !take_block_arguments(made.values, &blocks))
        return PyErr_Occurred() ? NULL : pass_on(which, made);

    ticket *operation = new_operation(made.self, made.values[0]);

    if (operation) {
        PyThreadState *thread = PyEval_SaveThread();

        number = submit_blocks(connection, which, &blocks, &it);
        PyEval_RestoreThread(thread);
    }
    drop_block_arguments(&blocks);
    return operation ? conclude(which, made, operation, number) : NULL;
}

static PyObject *write_blocks(PyObject *self, PyObject *const *values, Py_ssize_t n,
                              PyObject *names)
{
    return post_blocks(WRITE_BLOCKS, (call){self, values, n, names});
}

static PyObject *read_blocks(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    return post_blocks(READ_BLOCKS, (call){self, values, n, names});
}

/* ---- Waiting ---- */

/* The general method starts a timeout afresh, so only a negligible part of one is spent. */
int64_t patience_for(PyObject *timeout)
{
    enum { GLANCE_NS = 20000, SHORTEST_TIMEOUT_NS = 100 * GLANCE_NS };
    double seconds = -1;
    int overflow;

    if (timeout == Py_None)
        return nap_ns;
    if (PyFloat_CheckExact(timeout))
        seconds = PyFloat_AsDouble(timeout);
    else if (PyLong_CheckExact(timeout))
        seconds = (double)PyLong_AsLongAndOverflow(timeout, &overflow);
    if (seconds * 1e9 >= SHORTEST_TIMEOUT_NS)
        return GLANCE_NS;
    return seconds >= 0 ? 0 : -1;
}

bool needs_sweep(void)
{
    return PyDict_Size(abandoned);
}

static int64_t patience_of(call made)
{
    if (!made.count && !made.names)
        return nap_ns;
    if (made.names ? made.count || !is_only_keyword(made, timeout_name) : made.count != 1)
        return -1;
    return patience_for(made.values[0]);
}

static bool succeeds_within(const ticket *operation, int64_t timeout_ns)
{
    if (operation->cancelled || !operation->channel ||
        !PyType_IsSubtype(Py_TYPE(operation->channel), poster_type))
        return false;

    fv_connection *connection = ((poster *)operation->channel)->connection;

    if (!connection)
        return false;
    if (operation->is_short && !fv_connection_wait(connection, operation->number, 0))
        return true;

    PyThreadState *thread = PyEval_SaveThread();
    int code = fv_connection_wait(connection, operation->number, timeout_ns);

    PyEval_RestoreThread(thread);
    return !code;
}

static PyObject *wait_for(PyObject *self, PyObject *const *values, Py_ssize_t n, PyObject *names)
{
    call made = {self, values, n, names};
    int64_t patience = patience_of(made);

    if (patience < 0 || !succeeds_within((ticket *)self, patience) || needs_sweep())
        return pass_on(WAIT, made);
    replace(&((ticket *)self)->region, NULL);
    return new_none();
}

/* ---- The two base classes ---- */

static int poster_init(PyObject *self, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    unsigned long long address;
    PyObject *handle;

    if (!PyArg_ParseTuple(arguments, "OK", &handle, &address))
        return -1;
    ((poster *)self)->connection = (fv_connection *)(uintptr_t)address;
    replace(&((poster *)self)->handle, handle);
    return 0;
}

static void poster_dealloc(PyObject *self)
{
    Py_XDECREF(((poster *)self)->handle);
    free_instance(self);
}

static PyMemberDef poster_members[] = {
    {"_handle", T_OBJECT_EX, offsetof(poster, handle), READONLY, NULL},
    {0},
};

static PyType_Slot poster_slots[] = {
    {Py_tp_init, poster_init},
    {Py_tp_dealloc, poster_dealloc},
    {Py_tp_members, poster_members},
    {0},
};

static PyType_Spec poster_spec = {
    .name = "flatverbs._fast.Poster",
    .basicsize = sizeof(poster),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = poster_slots,
};

/* It needs no tp_clear: a cycle through a ticket also passes through its channel's own slots. */
static int ticket_traverse(PyObject *self, visitproc visit, void *arg)
{
    Py_VISIT(((ticket *)self)->channel);
    Py_VISIT(((ticket *)self)->region);
    Py_VISIT((PyObject *)Py_TYPE(self));
    return 0;
}

static void ticket_dealloc(PyObject *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((ticket *)self)->region);
    Py_XDECREF(((ticket *)self)->channel);
    free_instance(self);
}

static PyMemberDef ticket_members[] = {
    {"_channel", T_OBJECT_EX, offsetof(ticket, channel), 0, NULL},
    {"_region", T_OBJECT, offsetof(ticket, region), 0, NULL},
    {"_ticket", T_ULONGLONG, offsetof(ticket, number), 0, NULL},
    {"_cancelled", T_BOOL, offsetof(ticket, cancelled), 0, NULL},
    {0},
};

static PyType_Slot ticket_slots[] = {
    {Py_tp_traverse, ticket_traverse},
    {Py_tp_dealloc, ticket_dealloc},
    {Py_tp_members, ticket_members},
    {0},
};

static PyType_Spec ticket_spec = {
    .name = "flatverbs._fast.Ticket",
    .basicsize = sizeof(ticket),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .slots = ticket_slots,
};

/* ---- Putting them in place ---- */

#define METHOD(name, function)                                                                     \
    {name, (PyCFunction)(void (*)(void))(function), METH_FASTCALL | METH_KEYWORDS, NULL}

static shortcut shortcuts[SHORTCUTS] = {
    [SEND] = {METHOD("send", post_send), "data, *, imm=None, fence=True", &poster_type, NULL, NULL},
    [WRITE] = {METHOD("write", post_write), "local, remote, *, imm=None, fence=True", &poster_type,
               NULL, NULL},
    [READ] = {METHOD("read", post_read), "local, remote, *, fence=True", &poster_type, NULL, NULL},
    [WRITE_MANY] = {METHOD("write_many", write_many),
                    "local, offsets, remote, remote_offsets, sizes, *, imm=None, fence=True",
                    &poster_type, NULL, NULL},
    [READ_MANY] = {METHOD("read_many", read_many),
                   "local, offsets, remote, remote_offsets, sizes, *, fence=True", &poster_type,
                   NULL, NULL},
    [WRITE_BLOCKS] = {METHOD("write_blocks", write_blocks),
                      "local, ids, remote, remote_ids, *, imm=None, fence=True", &poster_type, NULL,
                      NULL},
    [READ_BLOCKS] = {METHOD("read_blocks", read_blocks),
                     "local, ids, remote, remote_ids, *, fence=True", &poster_type, NULL, NULL},
    [WAIT] = {METHOD("wait", wait_for), "timeout=None", &ticket_type, NULL, NULL},
};

/* The first line is where inspect.signature() looks. */
static PyObject *install(shortcut *it, PyObject *general)
{
    PyObject *words = PyObject_GetAttrString(general, "__doc__");
    PyObject *doc = words ? PyUnicode_FromFormat("%s($self, %s)\n--\n\n%S", it->method.ml_name,
                                                 it->parameters, words)
                          : NULL;
    const char *text = doc ? PyUnicode_AsUTF8AndSize(doc, NULL) : NULL;

    if (text) {
        it->method.ml_doc = text;
        replace(&it->doc, doc);
        replace(&it->general, general);
    }
    Py_XDECREF(words);
    Py_XDECREF(doc);
    return text ? PyDescr_NewMethod(*it->owner, &it->method) : NULL;
}

static PyObject *with_shortcut(PyObject *Py_UNUSED(module), PyObject *general)
{
    PyObject *name = PyObject_GetAttrString(general, "__name__");
    int which = 0;

    if (!name)
        return NULL;
    while (which < SHORTCUTS &&
           PyUnicode_CompareWithASCIIString(name, shortcuts[which].method.ml_name))
        which++;
    Py_DECREF(name);
    return which < SHORTCUTS ? install(&shortcuts[which], general)
                             : PyErr_Format(PyExc_LookupError, "%R has no shortcut", general);
}

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *type, *regions;

    if (!PyArg_ParseTuple(arguments, "O!O!L", &PyType_Type, &type, &PyDict_Type, &regions, &nap_ns))
        return NULL;
    operation_type = (PyTypeObject *)Py_NewRef(type);
    replace(&abandoned, regions);
    return new_none();
}

static PyMethodDef functions[] = {
    {"with_shortcut", with_shortcut, METH_O, NULL},
    {"configure", configure, METH_VARARGS, NULL},
    {0},
};

int add_shortcuts(PyObject *module)
{
    imm_name = PyUnicode_InternFromString("imm");
    timeout_name = PyUnicode_InternFromString("timeout");
    if (!imm_name || !timeout_name || add_type(module, &poster_spec, &poster_type) ||
        add_type(module, &ticket_spec, &ticket_type))
        return -1;
    return PyModule_AddFunctions(module, functions);
}
