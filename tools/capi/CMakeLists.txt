# libcutline.so holds every layer, behind the C++ and the C API.
cutline_sources(sources .)
set(layers cutline_viewer cutline_passes cutline_codegen cutline_compiler cutline_standalone cutline_runtime)
add_library(cutline_library SHARED ${sources})
foreach(layer ${layers})
  target_sources(cutline_library PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()
target_include_directories(cutline_library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>
                                                  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_link_libraries(cutline_library PUBLIC $<BUILD_INTERFACE:fmt::fmt> PRIVATE ${layers})
target_compile_definitions(cutline_library PRIVATE CUTLINE_VERSION="${PROJECT_VERSION}")
target_link_options(cutline_library PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:-Bsymbolic-functions LINKER:--gc-sections LINKER:--as-needed)
set_target_properties(cutline_library PROPERTIES OUTPUT_NAME cutline EXPORT_NAME c CUTLINE_STATIC_LLVM ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT SKBUILD)
  set_target_properties(cutline_library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()
