# The C parts of `make bench`. They build by themselves, and as part of the tests.
cmake_minimum_required(VERSION 3.18)
if(NOT TARGET flatverbs)
    project(flatverbs_bench LANGUAGES C)
    add_subdirectory(.. flatverbs EXCLUDE_FROM_ALL)
    add_compile_definitions(_GNU_SOURCE)
    add_compile_options(-Wall -Wextra -Wshadow)
endif()

# It has the real one's file name, for the library path, and no SONAME, so that when it is preloaded
# the real one still supplies the rest.
add_library(null_ibverbs MODULE null.c)
set_target_properties(null_ibverbs PROPERTIES
    OUTPUT_NAME ibverbs SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY null)

find_package(Threads REQUIRED)
add_executable(bench_c workers/c.c)
target_link_libraries(bench_c PRIVATE flatverbs::flatverbs Threads::Threads)

add_executable(bench_soft soft.c)
target_link_libraries(bench_soft PRIVATE flatverbs::flatverbs)

add_executable(bench_poller poller.c)
target_link_libraries(bench_poller PRIVATE flatverbs::flatverbs)

add_executable(bench_crossing crossing.c)
target_link_libraries(bench_crossing PRIVATE Threads::Threads)
