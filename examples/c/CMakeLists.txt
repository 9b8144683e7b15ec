foreach(example send_file receive_file echo kv_server)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE flatverbs::flatverbs)
endforeach()
