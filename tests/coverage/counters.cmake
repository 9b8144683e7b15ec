# scripts/build has CMake read this after project(). With COUNT_LINES it puts gcov's counters into
# the product's own code, and leaves the tests and the generated code as they are.
function(count_lines)
    foreach(target flatverbs_objects flatverbs_preload _fast)
        if(TARGET ${target})
            target_compile_options(${target} PRIVATE --coverage -fprofile-update=atomic)
        endif()
    endforeach()
endfunction()

if(COUNT_LINES)
    add_link_options(--coverage)
    cmake_language(DEFER CALL count_lines)
endif()
