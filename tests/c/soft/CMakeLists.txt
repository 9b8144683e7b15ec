foreach(name soft_device soft_retries soft_faults soft_threads soft_processes soft_garbage
        soft_cancel soft_access)
    fv_add_test(${name} host test_${name}.c rig.c)
endforeach()
set_property(TEST soft_threads soft_faults soft_device soft_retries APPEND PROPERTY LABELS threads)
fv_add_test(soft_deaths any test_soft_deaths.c rig.c)
fv_add_test(soft_sequences any test_soft_sequences.c rig.c)
# It becomes another user, which needs the guest's root.
fv_add_test(soft_users guest test_soft_users.c rig.c)

# Plain programs of libibverbs and librdmacm, which tests/python/soft runs on soft0 and on Soft-RoCE.
pkg_check_modules(soft_ibverbs REQUIRED IMPORTED_TARGET libibverbs)
add_executable(verbs_cases verbs_cases.c)
target_link_libraries(verbs_cases PRIVATE PkgConfig::soft_ibverbs)
pkg_check_modules(soft_rdmacm REQUIRED IMPORTED_TARGET librdmacm)
add_executable(cm_cases cm_cases.c)
target_link_libraries(cm_cases PRIVATE PkgConfig::soft_rdmacm PkgConfig::soft_ibverbs Threads::Threads)
