# The assertions are static, so building these targets is the test, also when cross-compiling.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/include/*.h ${PROJECT_SOURCE_DIR}/csrc/native/*.h)

function(fv_add_layout_test name)
    add_custom_command(OUTPUT ${name}.c DEPENDS generate.py ${headers} VERBATIM
        COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate.py
                ${PROJECT_SOURCE_DIR} ${name}.c)
    add_executable(test_${name} ${name}.c)
    target_include_directories(test_${name} PRIVATE
        ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS host)
endfunction()

fv_add_layout_test(layout)

set(FLATVERBS_RDMA_CORE_NEW "" CACHE PATH "A prefix with the newest rdma-core, to check against too")
if(FLATVERBS_RDMA_CORE_NEW)
    fv_add_layout_test(layout_newest)
    target_include_directories(test_layout_newest PRIVATE ${FLATVERBS_RDMA_CORE_NEW}/include)
    target_compile_definitions(test_layout_newest PRIVATE NEWEST_RDMA_CORE)
endif()
