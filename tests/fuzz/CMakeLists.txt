# A project of its own, since it needs clang and an instrumented library. scripts/fuzz builds it.
cmake_minimum_required(VERSION 3.18)
project(flatverbs_fuzz LANGUAGES C)

set(FLATVERBS_SANITIZE address,undefined,fuzzer-no-link CACHE STRING "" FORCE)
get_filename_component(top ../.. ABSOLUTE)
add_subdirectory(${top} library EXCLUDE_FROM_ALL)

add_compile_definitions(_GNU_SOURCE FVI_DEBUG) # as the library, whose inline locks it takes
add_compile_options(-Wall -Wextra -Wshadow -Werror
                    -fsanitize=${FLATVERBS_SANITIZE} -fno-sanitize-recover=all)
add_link_options(-fsanitize=address,undefined,fuzzer LINKER:--wrap=connect)
include_directories(${top}/include ${top}/csrc ${top}/tests/c)

file(GLOB parsers CONFIGURE_DEPENDS parsers/*.c)
add_library(support STATIC fuzz.c ${parsers} ${top}/tests/c/soft/rig.c)
file(GLOB sources CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${sources})
    get_filename_component(target ${source} NAME_WE)
    add_executable(${target} ${source})
    target_link_libraries(${target} PRIVATE support flatverbs_static cmocka)
endforeach()
target_link_options(fuzz_handshake PRIVATE LINKER:--wrap=epoll_wait)
