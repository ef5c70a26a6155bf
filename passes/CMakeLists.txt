find_package(Boost REQUIRED)

cutline_sources(sources .)
add_library(cutline_passes STATIC ${sources})
target_link_libraries(cutline_passes PUBLIC cutline_compiler PRIVATE cutline_codegen Boost::headers nlohmann_json::nlohmann_json)
foreach(device h100 a100 cpu)
  cutline_embed(cutline_passes device_${device} cost/devices/${device}.json)
endforeach()
