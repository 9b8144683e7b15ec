# The compiled part of the wheel: two extension modules, and the library and headers beside them.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
add_custom_command(
    OUTPUT native.c
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/generate_native.py
            ${PROJECT_SOURCE_DIR}/include native.c
    DEPENDS generate_native.py ${headers}
    VERBATIM)

function(add_extension name)
    Python_add_library(${name} MODULE ${ARGN})
    target_compile_definitions(${name} PRIVATE Py_LIMITED_API=0x030A0000)
    target_compile_options(${name} PRIVATE -O2 -fno-plt)
    target_link_libraries(${name} PRIVATE flatverbs)
    # A RUNPATH, unlike an RPATH, lets LD_LIBRARY_PATH put another build of the library in its place.
    target_link_options(${name} PRIVATE LINKER:--enable-new-dtags)
    # auditwheel refuses an extension that does not name its C library, even if it calls none of it.
    target_link_options(${name} PRIVATE LINKER:--no-as-needed)
    set_target_properties(${name} PROPERTIES
        SUFFIX .abi3.so INSTALL_RPATH $ORIGIN/lib C_VISIBILITY_PRESET hidden)
    install(TARGETS ${name} LIBRARY DESTINATION flatverbs)
endfunction()

add_extension(_fast fast.c lifetime.c pool_list.c receiver.c shortcuts.c span.c)
add_extension(_native ${CMAKE_CURRENT_BINARY_DIR}/native.c)
target_compile_options(_native PRIVATE -Wno-missing-field-initializers -Wno-unused-parameter)

# A wheel holds no symbolic links, so a linker script is what makes -lflatverbs work. It is not
# named .so, because tools that audit wheels take every such file for a library.
install(TARGETS flatverbs LIBRARY DESTINATION flatverbs/lib NAMELINK_SKIP)
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/libflatverbs.a "INPUT(libflatverbs.so.1)\n")
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libflatverbs.a DESTINATION flatverbs/lib)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include DESTINATION flatverbs)

if(TARGET flatverbs_preload)
    set_target_properties(flatverbs_preload PROPERTIES INSTALL_RPATH $ORIGIN)
    install(TARGETS flatverbs_preload LIBRARY DESTINATION flatverbs/lib)
endif()
