# The compiled part of the wheel: the CFFI module, and the library and headers beside it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
add_custom_command(
    OUTPUT native.c
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate_native.py
            ${PROJECT_SOURCE_DIR}/include native.c
    DEPENDS generate_native.py ${headers}
    VERBATIM)

Python_add_library(flatverbs_python MODULE ${CMAKE_CURRENT_BINARY_DIR}/native.c)
target_link_libraries(flatverbs_python PRIVATE flatverbs)
target_compile_definitions(flatverbs_python PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(flatverbs_python PRIVATE
    -O2 -Wno-missing-field-initializers -Wno-unused-parameter)
# A RUNPATH, unlike an RPATH, lets LD_LIBRARY_PATH put another build of the library in its place.
target_link_options(flatverbs_python PRIVATE LINKER:--enable-new-dtags)
set_target_properties(flatverbs_python PROPERTIES
    OUTPUT_NAME _native SUFFIX .abi3.so INSTALL_RPATH $ORIGIN/lib)
install(TARGETS flatverbs_python LIBRARY DESTINATION flatverbs)

# A wheel holds no symbolic links, so a linker script is what makes -lflatverbs work.
install(TARGETS flatverbs LIBRARY DESTINATION flatverbs/lib NAMELINK_SKIP)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/libflatverbs.so "INPUT(libflatverbs.so.1)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libflatverbs.so DESTINATION flatverbs/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION flatverbs)

if(TARGET flatverbs_preload)
    set_target_properties(flatverbs_preload PROPERTIES INSTALL_RPATH $ORIGIN)
    install(TARGETS flatverbs_preload LIBRARY DESTINATION flatverbs/lib)
endif()
