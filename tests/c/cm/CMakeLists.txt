foreach(name connect multicast rping)
    fv_add_test(cm_${name} guest test_${name}.c peer.c)
    target_link_libraries(test_cm_${name} PRIVATE verbs_rig)
endforeach()
fv_also_on_soft0(cm_connect test_cm_connect)
fv_also_on_soft0(cm_multicast test_cm_multicast)
# A sanitizer's runtime cannot be preloaded into the system's rping.
if(NOT FLATVERBS_SANITIZE)
    fv_also_on_soft0(cm_rping test_cm_rping)
    set_property(TEST cm_rping_soft0 APPEND PROPERTY
        ENVIRONMENT RPING_PRELOAD=$<TARGET_FILE:flatverbs_preload>)
endif()

fv_add_test(cm_soft host test_soft.c peer.c)
target_link_libraries(test_cm_soft PRIVATE verbs_rig)
set_property(TEST cm_soft APPEND PROPERTY LABELS threads)
