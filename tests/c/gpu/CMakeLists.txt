add_library(stand_in_cuda MODULE cuda.c)

foreach(name near memory)
    fv_add_test(gpu_${name} host test_${name}.c ../port/machine.c)
    fv_use_recording(gpu_${name})
    add_dependencies(test_gpu_${name} stand_in_cuda)
    target_compile_definitions(test_gpu_${name} PRIVATE CUDA_LIBRARY="$<TARGET_FILE:stand_in_cuda>")
endforeach()
