#include "fast.h"

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "flatverbs._fast", .m_size = -1};

PyMODINIT_FUNC PyInit__fast(void)
{
    PyObject *module = PyModule_Create(&definition);

    if (module && (add_span(module) || add_pool_list(module) || add_lifetime(module) ||
                   add_shortcuts(module) || add_receiver(module)))
        Py_CLEAR(module);
    return module;
}
