# Includes are paths from the source root. The build fails if one points the wrong way: see CheckIncludes.cmake.
include_directories(${PROJECT_SOURCE_DIR})
file(GLOB_RECURSE layered_files CONFIGURE_DEPENDS runtime/*.h runtime/*.cpp compiler/*.h compiler/*.cpp passes/*.h passes/*.cpp)
set(check ${PROJECT_SOURCE_DIR}/cmake/CheckIncludes.cmake)
add_custom_command(OUTPUT includes.checked DEPENDS ${check} ${layered_files} COMMENT "Checking includes"
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${check}
                   COMMAND ${CMAKE_COMMAND} -E touch includes.checked)
add_custom_target(check_includes DEPENDS includes.checked)

# Sets VARIABLE to the C++ sources under the given folders.
function(cutline_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# Builds FILE into TARGET as `std::string_view cutline::embedded::FUNCTION()`.
function(cutline_embed target function file)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${function}.cpp)
  cmake_path(ABSOLUTE_PATH file)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/embedded.cpp.in ${source} @ONLY)
  # ccache does not see what the assembler includes, so the file's hash goes on the command line.
  file(SHA256 ${file} digest)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  set_source_files_properties(${source} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_DEFINITIONS "CUTLINE_DIGEST=\"${digest}\"")
  target_sources(${target} PRIVATE ${source})
endfunction()
