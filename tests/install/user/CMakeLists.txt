# Builds transfer.c in LANGUAGE, C or CXX, against an installed flatverbs or the sources in SOURCES.
cmake_minimum_required(VERSION 3.18)
project(user LANGUAGES ${LANGUAGE})

if(SOURCES)
    add_subdirectory(${SOURCES} flatverbs EXCLUDE_FROM_ALL)
else()
    find_package(flatverbs 1.0 REQUIRED)
endif()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_${LANGUAGE}_EXTENSIONS OFF)
set_source_files_properties(transfer.c PROPERTIES LANGUAGE ${LANGUAGE})
add_executable(shared transfer.c)
add_executable(static transfer.c)
target_link_libraries(shared PRIVATE flatverbs::flatverbs)
target_link_libraries(static PRIVATE flatverbs::flatverbs_static)
