add_subdirectory(${PROJECT_SOURCE_DIR}/bench ${PROJECT_BINARY_DIR}/bench)

fv_add_test(fast_path host test_fast_path.c)
add_dependencies(test_fast_path null_ibverbs)
target_compile_definitions(test_fast_path PRIVATE NULL_LIBRARY="$<TARGET_FILE:null_ibverbs>")
target_link_options(test_fast_path PRIVATE
    LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=posix_memalign)

fv_add_test(chains host test_chains.c)
add_dependencies(test_chains null_ibverbs)
target_compile_definitions(test_chains PRIVATE NULL_LIBRARY="$<TARGET_FILE:null_ibverbs>")
