cmake_minimum_required(VERSION 3.18)
file(STRINGS VERSION FLATVERBS_VERSION LIMIT_COUNT 1)
project(flatverbs VERSION ${FLATVERBS_VERSION} LANGUAGES C
        DESCRIPTION "RDMA through one stable, flat C ABI")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS VERSION)
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
    message(FATAL_ERROR "flatverbs runs on 64-bit Linux, and the target is ${CMAKE_SYSTEM_NAME} "
                        "with pointers of ${CMAKE_SIZEOF_VOID_P} bytes")
endif()

option(FLATVERBS_TESTS "Build the tests, which need cmocka and rdma-core's headers" OFF)
option(FLATVERBS_EXAMPLES "Build the C examples" OFF)
option(FLATVERBS_WERROR "Treat warnings as errors" OFF)
set(FLATVERBS_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
    set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(GNUInstallDirs)
find_package(Threads REQUIRED)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${FLATVERBS_WERROR}>:-Werror>)
if(FLATVERBS_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL "Debug")
    add_compile_definitions(FVI_DEBUG) # asserts who holds which lock
endif()
if(FLATVERBS_SANITIZE)
    add_compile_options(-fsanitize=${FLATVERBS_SANITIZE} -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=${FLATVERBS_SANITIZE})
endif()

# The library is every C file under csrc/ but the preload's. rust-sys/build.rs has the same rule.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} csrc/*.c)
list(FILTER sources EXCLUDE REGEX "^csrc/preload/")
add_library(flatverbs_objects OBJECT ${sources})
target_include_directories(flatverbs_objects PRIVATE include csrc)
target_compile_definitions(flatverbs_objects PRIVATE FVI_VERSION="${PROJECT_VERSION}")
target_compile_options(flatverbs_objects PRIVATE -fno-semantic-interposition -Wmissing-prototypes)

add_library(flatverbs SHARED $<TARGET_OBJECTS:flatverbs_objects>)
add_library(flatverbs_static STATIC $<TARGET_OBJECTS:flatverbs_objects>)
foreach(library flatverbs flatverbs_static)
    add_library(flatverbs::${library} ALIAS ${library})
    set_target_properties(${library} PROPERTIES OUTPUT_NAME flatverbs)
    target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    target_include_directories(${library} INTERFACE
        $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
        $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
set(version_script ${PROJECT_SOURCE_DIR}/csrc/flatverbs.map)
set_target_properties(flatverbs PROPERTIES SOVERSION 1 LINK_DEPENDS ${version_script})
# nodelete: the library's threads and fork handlers must outlive a dlclose().
target_link_options(flatverbs PRIVATE
    LINKER:--version-script=${version_script} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

add_subdirectory(csrc/preload)
if(SKBUILD)
    add_subdirectory(python)
else()
    include(cmake/install.cmake)
endif()
if(FLATVERBS_EXAMPLES)
    add_subdirectory(examples/c)
endif()
if(FLATVERBS_TESTS)
    enable_testing()
    add_subdirectory(tests/c)
endif()
