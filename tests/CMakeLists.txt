find_package(Catch2 REQUIRED)

add_library(test_main STATIC support/main.cpp)
target_link_libraries(test_main PUBLIC Catch2::Catch2)
target_compile_options(test_main PUBLIC -O0)
target_compile_definitions(test_main PUBLIC CUTLINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_library(test_random_graph STATIC support/balls.cpp support/dice.cpp support/expectation.cpp
                                     support/gradient_check.cpp support/random_graph.cpp support/value_pool.cpp)
target_link_libraries(test_random_graph PUBLIC cutline_passes)
target_compile_options(test_random_graph PRIVATE -O1)

# Adds the Catch2 program test_FOLDER, made of the sources under FOLDER and linked to the given targets.
function(cutline_add_tests folder)
  cutline_sources(sources ${folder})
  if(sources)
    add_executable(test_${folder} ${sources})
    target_link_libraries(test_${folder} PRIVATE test_main ${ARGN})
    target_precompile_headers(test_${folder} PRIVATE support/catch.h)
    add_test(NAME ${folder} COMMAND test_${folder})
  endif()
endfunction()

add_subdirectory(gpusim)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_subdirectory(fuzz)
endif()
cutline_add_tests(runtime cutline_standalone cuda_headers)
cutline_add_tests(compiler cutline_compiler)
cutline_add_tests(passes cutline_passes test_random_graph)
cutline_add_tests(tools cutline_commands)

# Two builds of the hand-written CPU kernels, which differ in one result.
foreach(extra 0 1)
  add_library(sample_kernels_${extra} MODULE support/sample_kernels.cpp)
  target_link_libraries(sample_kernels_${extra} PRIVATE cutline_runtime)
  target_compile_definitions(sample_kernels_${extra} PRIVATE SAMPLE_KERNELS_EXTRA=${extra})
  target_compile_definitions(test_runtime PRIVATE SAMPLE_KERNELS_${extra}="$<TARGET_FILE:sample_kernels_${extra}>")
  add_dependencies(test_runtime sample_kernels_${extra})
endforeach()
add_dependencies(test_runtime gpusim)
set_tests_properties(runtime PROPERTIES ENVIRONMENT_MODIFICATION
                     LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/gpusim)

if(CUTLINE_CODEGEN)
  cutline_add_tests(kernels cutline_standalone test_random_graph)
  cutline_add_tests(capi cutline_library cuda_headers)
  add_dependencies(test_kernels gpusim)
  add_dependencies(test_capi gpusim)
  set_tests_properties(capi PROPERTIES ENVIRONMENT CUTLINE_CACHE_DIR=${PROJECT_BINARY_DIR}/test-cache)
  set_tests_properties(kernels capi PROPERTIES ENVIRONMENT_MODIFICATION
                       LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/gpusim)
endif()

add_library(guard_pages MODULE guard_pages/guard_pages.cpp)
set_target_properties(guard_pages PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
