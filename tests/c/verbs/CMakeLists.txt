include(../recording/use.cmake)

add_library(verbs_rig STATIC rig.c)
target_include_directories(verbs_rig PUBLIC . .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(verbs_rig PRIVATE flatverbs_static PkgConfig::cmocka)

function(fv_add_verbs_test name where)
    fv_add_test(verbs_${name} ${where} test_${name}.c ${ARGN})
    target_link_libraries(test_verbs_${name} PRIVATE verbs_rig)
endfunction()

foreach(name queries transports memory extended events refusals)
    fv_add_verbs_test(${name} any)
endforeach()
set_property(TEST verbs_events APPEND PROPERTY LABELS threads)

foreach(name offloads requests failures causes fork old_library)
    fv_add_verbs_test(${name} host recorded.c)
    fv_use_recording(verbs_${name})
endforeach()

fv_add_verbs_test(soft_roce guest)
fv_add_verbs_test(names host)
foreach(name soft_roce names)
    target_link_libraries(test_verbs_${name} PRIVATE ibverbs)
endforeach()

if(FLATVERBS_RDMA_CORE_NEW)
    fv_add_verbs_test(flush guest)
    add_test(NAME verbs_extended_new COMMAND test_verbs_extended)
    set_tests_properties(verbs_flush verbs_extended_new PROPERTIES LABELS guest TIMEOUT 300 ENVIRONMENT
        FLATVERBS_LIBIBVERBS=${FLATVERBS_RDMA_CORE_NEW}/lib/libibverbs.so.1)
endif()

# The oldest and the newest rdma-core, each with its own provider, on the kernel's device.
foreach(age OLD NEW)
    foreach(name queries transports)
        if(FLATVERBS_RDMA_CORE_${age})
            string(TOLOWER verbs_${name}_${age} test)
            add_test(NAME ${test} COMMAND test_verbs_${name})
            set_tests_properties(${test} PROPERTIES LABELS guest TIMEOUT 300 ENVIRONMENT
                FLATVERBS_LIBIBVERBS=${FLATVERBS_RDMA_CORE_${age}}/lib/libibverbs.so.1)
        endif()
    endforeach()
endforeach()
