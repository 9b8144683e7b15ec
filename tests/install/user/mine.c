/* A Python extension that has to share the package's copy of the library. */
#include <Python.h>
#include <flatverbs.h>

static PyObject *last_error(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    return PyUnicode_FromString(fv_last_error());
}

static PyMethodDef methods[] = {{"last_error", last_error, METH_NOARGS, NULL}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "mine", .m_methods = methods};

PyMODINIT_FUNC PyInit_mine(void)
{
    return PyModule_Create(&module);
}
