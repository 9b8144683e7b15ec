# fv_use_recording(NAME) gives test_NAME the paths of the two recording libraries.
function(fv_use_recording name)
    add_dependencies(test_${name} recording_ibverbs recording_ibverbs_old)
    target_compile_definitions(test_${name} PRIVATE
        RECORDING_LIBRARY="$<TARGET_FILE:recording_ibverbs>"
        RECORDING_LIBRARY_OLD="$<TARGET_FILE:recording_ibverbs_old>")
endfunction()
