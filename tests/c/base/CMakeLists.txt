fv_add_test(base host test_base.c)
