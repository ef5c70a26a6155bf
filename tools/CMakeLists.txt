find_package(CLI11 REQUIRED)

add_subdirectory(viewer)

# The commands are a library so that tests can link them.
cutline_sources(sources cli)
list(FILTER sources EXCLUDE REGEX "/main[.]cpp$")
add_library(cutline_commands STATIC ${sources})
target_link_libraries(cutline_commands PUBLIC cutline_passes cutline_standalone cutline_viewer)

add_executable(cutline cli/main.cpp)
# The wheel has one copy of LLVM, in the library. Otherwise the command has its own, and starts sooner for it.
target_link_libraries(cutline PRIVATE $<$<BOOL:${SKBUILD}>:cutline_library> cutline_commands)
set_target_properties(cutline PROPERTIES CUTLINE_STATIC_LLVM ON)
set_source_files_properties(cli/main.cpp PROPERTIES COMPILE_DEFINITIONS CUTLINE_VERSION="${PROJECT_VERSION}")

foreach(target cutline_commands cutline)
  target_link_libraries(${target} PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
  # Nothing here is hot, but the linker gives the whole program these files' copies of std::string's functions.
  target_compile_options(${target} PRIVATE -O1 $<$<CXX_COMPILER_ID:Clang>:-fpch-instantiate-templates>)
endforeach()
target_precompile_headers(cutline_commands PRIVATE <CLI/CLI.hpp> <nlohmann/json.hpp>)

add_subdirectory(capi)
if(CUTLINE_PYTHON)
  add_subdirectory(python)
endif()
