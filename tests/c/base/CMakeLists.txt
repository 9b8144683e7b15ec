fv_add_test(base host test_base.c)
fv_add_test(base_containers host test_containers.c)
fv_add_test(base_lock host test_lock.c)
set_property(TEST base_lock APPEND PROPERTY LABELS threads)
