foreach(name connect multicast rping)
    fv_add_test(cm_${name} guest test_${name}.c peer.c)
    target_link_libraries(test_cm_${name} PRIVATE verbs_rig)
endforeach()
