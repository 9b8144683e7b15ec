add_library(recording_objects OBJECT
    builders.c config.c cq.c device.c log.c memory.c offloads.c qp.c work.c)
foreach(library recording_ibverbs recording_ibverbs_old)
    add_library(${library} MODULE $<TARGET_OBJECTS:recording_objects>)
    target_link_libraries(${library} PRIVATE Threads::Threads)
    target_link_options(${library} PRIVATE LINKER:-Bsymbolic)
endforeach()
target_link_options(recording_ibverbs_old PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/old.map)
