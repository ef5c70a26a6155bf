# The stand-ins for NVIDIA's libraries. They use none of Cutline's code, so they share none of its mistakes.
# A library exports every call that NVIDIA's `header` declares. Those that its sources lack give `refusal`.
function(gpusim_add_library target name version header refusal)
  file(READ ${CUTLINE_CUDA_INCLUDE_DIR}/${header} text)
  string(REGEX MATCHALL "API[ \n]+cu[A-Za-z0-9_]+\\(|#define +cu[A-Za-z0-9]+ +[A-Z_(]*cu[A-Za-z0-9]+_v[0-9]" calls "${text}")
  list(TRANSFORM calls REPLACE "^API[ \n]+|\\($|^#define +[^ ]+ +[A-Z_(]*" "")
  list(APPEND calls ${gpusim_undeclared_${name}})
  list(REMOVE_DUPLICATES calls)
  list(TRANSFORM calls REPLACE ".+" "UNSIMULATED(\\0)")
  list(JOIN calls "\n" calls)
  configure_file(unsimulated.cpp.in ${name}_unsimulated.cpp @ONLY)
  # PyTorch asks for each symbol under the version that NVIDIA gives it, which is the library's name.
  file(CONFIGURE OUTPUT ${name}.map CONTENT "lib${name}.so.${version} { global: *; };")

  add_library(${target} SHARED ${ARGN} ${CMAKE_CURRENT_BINARY_DIR}/${name}_unsimulated.cpp)
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${name}.map)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpusim)
  target_include_directories(${target} PRIVATE .)
  target_link_libraries(${target} PUBLIC cuda_headers PRIVATE fmt::fmt)
  # Whole models run on the simulator, so it is optimised in every kind of build.
  target_compile_options(${target} PRIVATE -O2 -fno-semantic-interposition -fno-math-errno
                         $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
  target_link_options(${target} PRIVATE LINKER:-Bsymbolic,-z,nodelete)
  set_target_properties(${target} PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endfunction()

set(gpusim_undeclared_cudart cudaProfilerStart cudaProfilerStop)
set(gpusim_undeclared_cublas cublasSetEnvironmentMode)
set(cuda_refusal 801)
set(cublas_refusal 15)

cutline_sources(driver_sources driver engine instructions memory ptx streams)
gpusim_add_library(gpusim_cuda cuda 1 cuda.h ${cuda_refusal} device.cpp ${driver_sources})

cutline_sources(runtime_sources cudart)
gpusim_add_library(gpusim_cudart cudart 13 cuda_runtime_api.h ${cuda_refusal} ${runtime_sources})
target_link_libraries(gpusim_cudart PRIVATE gpusim_cuda ${CMAKE_DL_LIBS})

cutline_sources(cublas_sources cublas)
gpusim_add_library(gpusim_cublas cublasLt 13 cublasLt.h ${cublas_refusal} ${cublas_sources})
target_link_libraries(gpusim_cublas PRIVATE gpusim_cuda)

gpusim_add_library(gpusim_classic_cublas cublas 13 cublas_api.h ${cublas_refusal} classic_cublas.cpp)
target_link_libraries(gpusim_classic_cublas PRIVATE gpusim_cuda gpusim_cublas)

add_library(gpusim_nvml SHARED nvml.cpp)
set_target_properties(gpusim_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpusim)

configure_file(run.sh ${PROJECT_BINARY_DIR}/gpusim/run COPYONLY)
add_custom_target(gpusim DEPENDS gpusim_cuda gpusim_cudart gpusim_cublas gpusim_classic_cublas gpusim_nvml)

cutline_sources(test_sources tests)
list(FILTER test_sources EXCLUDE REGEX compiled_test)
add_executable(test_gpusim ${test_sources})
target_link_libraries(test_gpusim PRIVATE test_main gpusim_cuda gpusim_cublas)
target_compile_definitions(test_gpusim PRIVATE GPUSIM_PTXAS="${CUTLINE_PTXAS}" GPUSIM_KERNELS="${CMAKE_CURRENT_BINARY_DIR}")
target_precompile_headers(test_gpusim PRIVATE ../support/catch.h)
add_test(NAME gpusim COMMAND test_gpusim)
# A toolkit on the caller's library path must not take the simulator's place.
set_tests_properties(gpusim PROPERTIES ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/gpusim)

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CUTLINE_LIBDEVICE)
  target_sources(test_gpusim PRIVATE tests/compiled_test.cpp)
  foreach(arch sm_80 sm_100)
    add_custom_command(
      OUTPUT kernels_${arch}.ptx
      COMMAND ${CMAKE_CXX_COMPILER} -x cuda -std=c++20 -O2 -S --cuda-device-only --cuda-gpu-arch=${arch} --cuda-feature=+ptx86
              -nocudainc -nocudalib -Wno-unknown-cuda-version -Xclang -mlink-builtin-bitcode -Xclang ${CUTLINE_LIBDEVICE}
              ${CMAKE_CURRENT_SOURCE_DIR}/tests/kernels.cu -o kernels_${arch}.ptx
      DEPENDS tests/kernels.cu tests/samples.h
      VERBATIM)
    target_sources(test_gpusim PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/kernels_${arch}.ptx)
  endforeach()
endif()
