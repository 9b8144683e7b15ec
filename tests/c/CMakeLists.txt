find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# fv_add_test(NAME WHERE SOURCE...) builds test_NAME and labels it with where it runs:
#   any    on the device that FLATVERBS_DEVICE names: soft0, the guest's rxe0, or a card
#   host   outside the guest only: no device, soft0 itself, or the recording libibverbs
#   guest  inside the guest only: it needs Soft-RoCE or the test bed's network
function(fv_add_test name where)
    add_executable(test_${name} ${ARGN})
    target_include_directories(test_${name} PRIVATE
        ${PROJECT_SOURCE_DIR}/tests/c ${PROJECT_SOURCE_DIR}/csrc)
    target_link_libraries(test_${name} PRIVATE flatverbs_static PkgConfig::cmocka Threads::Threads)
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES LABELS ${where} TIMEOUT 300)
endfunction()

# fv_also_on_soft0(NAME COMMAND...) runs a test of the guest's outside it too, as NAME_soft0.
function(fv_also_on_soft0 name)
    add_test(NAME ${name}_soft0 COMMAND ${ARGN})
    set_tests_properties(${name}_soft0 PROPERTIES
        LABELS "host;threads" TIMEOUT 300 ENVIRONMENT FLATVERBS_DEVICE=soft0)
endfunction()

include(recording/use.cmake)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
add_subdirectory(../soak soak)
add_subdirectory(../sweep sweep)
if(NOT FLATVERBS_SANITIZE)
    add_subdirectory(../testbed/cards cards)
endif()
