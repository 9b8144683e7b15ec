foreach(example send_file receive_file echo)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE flatverbs::flatverbs)
endforeach()
