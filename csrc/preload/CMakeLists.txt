# soft0 under the names of libibverbs and librdmacm, for LD_PRELOAD.
# It holds a device of its own and needs only libc.
add_library(flatverbs_preload SHARED verbs.c cm.c unsupported.c)
target_include_directories(flatverbs_preload PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/csrc)
target_link_libraries(flatverbs_preload PRIVATE flatverbs_static Threads::Threads ${CMAKE_DL_LIBS})
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/preload.map)
set_target_properties(flatverbs_preload PROPERTIES
    OUTPUT_NAME flatverbs-preload
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    LINK_DEPENDS ${exports})
target_link_options(flatverbs_preload PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
