# What `cmake --install` lays out: headers, libraries, and files for pkg-config and find_package.
include(CMakePackageConfigHelpers)

set_target_properties(flatverbs PROPERTIES VERSION ${PROJECT_VERSION})
install(DIRECTORY include/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS flatverbs flatverbs_static EXPORT flatverbs)
if(TARGET flatverbs_preload)
    set_target_properties(flatverbs_preload PROPERTIES INSTALL_RPATH $ORIGIN)
    install(TARGETS flatverbs_preload)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/flatverbs)
install(EXPORT flatverbs NAMESPACE flatverbs:: FILE flatverbs-targets.cmake
        DESTINATION ${package_folder})
write_basic_package_version_file(flatverbs-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/flatverbs-config.cmake ${PROJECT_BINARY_DIR}/flatverbs-config-version.cmake
        DESTINATION ${package_folder})

# The paths are relative to the .pc file, so that they hold after `cmake --install --prefix`.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/flatverbs.pc.in flatverbs.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/flatverbs.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
