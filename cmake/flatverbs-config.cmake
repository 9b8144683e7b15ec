# Gives flatverbs::flatverbs, the shared library, and flatverbs::flatverbs_static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/flatverbs-targets.cmake)
