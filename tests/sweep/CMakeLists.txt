# The linker leads each call that faults.c names to the wrapper there.
file(STRINGS faults.c wrappers REGEX "^(FAILS|VERB[A-Z_]*)\\(|__wrap_[a-z]")
list(TRANSFORM wrappers REPLACE "^([A-Z_]+\\(|.*__wrap_)([a-z_0-9]+).*" "LINKER:--wrap=\\2")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults.c)

fv_add_test(sweep host test_sweep.c scenes.c faults.c)
target_link_options(test_sweep PRIVATE ${wrappers})
set_property(TEST sweep APPEND PROPERTY LABELS threads)
add_test(NAME sweep_rdma_cm COMMAND test_sweep rdma_cm)
set_tests_properties(sweep_rdma_cm PROPERTIES LABELS guest TIMEOUT 300)
fv_also_on_soft0(sweep_rdma_cm test_sweep rdma_cm)
