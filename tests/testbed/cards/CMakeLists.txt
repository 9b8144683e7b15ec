# The libraries that ../fakecard preloads: the pretended kernel, with one vendor's driver in each.
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_options(-U_FORTIFY_SOURCE) # which would define open() and read() inline
include_directories(.)

add_library(fakecard_kernel OBJECT commands.c events.c objects.c shim.c)
add_custom_target(fakecard)
foreach(vendor mlx5 bnxt_re irdma hns erdma efa)
    add_library(fakecard_${vendor} MODULE vendors/${vendor}.c $<TARGET_OBJECTS:fakecard_kernel>)
    target_link_libraries(fakecard_${vendor} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
    add_dependencies(fakecard fakecard_${vendor})
endforeach()
target_sources(fakecard_mlx5 PRIVATE vendors/mlx5_card.c)
