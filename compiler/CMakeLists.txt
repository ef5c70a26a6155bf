cutline_sources(sources ir format aten)
add_library(cutline_compiler STATIC ${sources})
target_link_libraries(cutline_compiler PUBLIC cutline_runtime PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(codegen)
