cutline_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/standalone/[^/]*$")
add_library(cutline_runtime STATIC ${sources})
add_dependencies(cutline_runtime check_includes)
target_link_libraries(cutline_runtime PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json cuda_headers
                                                              ${CMAKE_DL_LIBS})

# What runs a step without a framework. A framework has threads and a BLAS of its own, and does not link this.
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_path(CUTLINE_CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas REQUIRED)
cutline_sources(sources standalone)
add_library(cutline_standalone STATIC ${sources})
target_include_directories(cutline_standalone SYSTEM PRIVATE ${CUTLINE_CBLAS_INCLUDE_DIR})
target_link_libraries(cutline_standalone PUBLIC cutline_runtime PRIVATE OpenMP::OpenMP_CXX)
