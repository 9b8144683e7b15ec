foreach(suite transfer atomics regions failures setup handshake group threads closing admission
              fairness features promises)
    fv_add_test(level2_${suite} any test_${suite}.c pair.c)
endforeach()
target_link_options(test_level2_closing PRIVATE LINKER:--wrap=ppoll)
fv_add_test(level2_deaths any test_deaths.c pair.c)
fv_add_test(level2_bounds host test_bounds.c pair.c)
fv_add_test(level2_flat_costs host test_flat_costs.c pair.c)
target_link_options(test_level2_flat_costs PRIVATE LINKER:--wrap=ppoll)
fv_add_test(level2_limits host test_limits.c pair.c)
fv_use_recording(level2_limits)
fv_add_test(level2_contention host test_contention.c pair.c)
target_link_options(test_level2_contention PRIVATE LINKER:--wrap=fv_post_send)
fv_add_test(level2_scale host test_scale.c pair.c)
fv_add_test(level2_rdma_cm guest test_rdma_cm.c pair.c)
target_link_options(test_level2_rdma_cm PRIVATE
    LINKER:--wrap=fv_modify_qp,--wrap=fv_cm_init_qp_attr,--wrap=fv_query_pkey)
fv_also_on_soft0(level2_rdma_cm test_level2_rdma_cm)
set_property(TEST level2_threads level2_setup level2_handshake level2_group
                  level2_transfer level2_atomics level2_regions
                  level2_closing level2_admission level2_fairness level2_bounds
             APPEND PROPERTY LABELS threads)
foreach(suite messenger messenger_endings messenger_poller)
    fv_add_test(level2_${suite} any test_${suite}.c pair.c)
endforeach()
set_property(TEST level2_messenger APPEND PROPERTY LABELS threads)
if(NOT FLATVERBS_SANITIZE MATCHES thread) # whose shadow of 8 GiB would take 32
    fv_add_test(level2_messenger_scale host test_messenger_scale.c pair.c)
endif()
fv_add_test(level2_blocks any test_blocks.c pair.c)
target_link_options(test_level2_blocks PRIVATE LINKER:--wrap=fv_post_send)
fv_add_test(level2_cancel any test_cancel.c pair.c)
set_property(TEST level2_cancel APPEND PROPERTY LABELS threads)
