find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_hint
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED HINTS ${nanobind_hint})

cutline_sources(sources native)
nanobind_add_module(cutline_python NB_SUPPRESS_WARNINGS NB_DOMAIN cutline ${sources})
target_link_libraries(cutline_python PRIVATE cutline_library ${CMAKE_DL_LIBS})

# PYTHONPATH=build/python imports the sources as they stand, beside the built module.
set(package ${PROJECT_BINARY_DIR}/python/cutline)
set_target_properties(cutline_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/cutline cutline/[a-z]* cutline/*.py*)
file(MAKE_DIRECTORY ${package})
file(WRITE ${package}-${PROJECT_VERSION}.dist-info/METADATA "Name: cutline\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}-${PROJECT_VERSION}.dist-info/entry_points.txt
     "[torch_dynamo_backends]\ncutline = cutline.torch.backend:compile_graph\n")
file(MAKE_DIRECTORY ${package}/bin)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin/cutline ${package}/bin/cutline SYMBOLIC)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/cutline/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
