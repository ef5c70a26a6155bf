# `cmake --install`, and the contents of the wheel.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

if(SKBUILD)
  # The command and the module share one library, and beside it lies whatever it needs but the C and C++ runtimes.
  install(TARGETS cutline_python DESTINATION cutline)
  install(TARGETS cutline DESTINATION cutline/bin)
  install(TARGETS cutline_library DESTINATION cutline/lib)
  install(CODE [[
    file(GET_RUNTIME_DEPENDENCIES LIBRARIES $<TARGET_FILE:cutline_library> RESOLVED_DEPENDENCIES_VAR needed
         PRE_EXCLUDE_REGEXES "^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc..)[.]so)")
    foreach(library ${needed})
      # A wheel holds no links.
      cmake_path(GET library FILENAME name)
      file(COPY_FILE ${library} ${CMAKE_INSTALL_PREFIX}/cutline/lib/${name})
    endforeach()
  ]])
  set_target_properties(cutline_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  set_target_properties(cutline cutline_library PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
  return()
endif()

# OpenMP's runtime may lie beside the compiler.
set_target_properties(cutline cutline_library PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS cutline)
install(TARGETS cutline_library EXPORT CutlineTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# Installed, every header lies under cutline/, and includes the others by that name.
function(cutline_install_headers base)
  foreach(header ${ARGN})
    install(CODE "
      file(READ \"${PROJECT_SOURCE_DIR}/${base}/${header}\" text)
      string(REGEX REPLACE [[#include \"(runtime|compiler|passes)/]] [[#include \"cutline/\\1/]] text \"\${text}\")
      file(WRITE \"${PROJECT_BINARY_DIR}/installed/${header}\" \"\${text}\")")
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${PROJECT_BINARY_DIR}/installed/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/cutline/${folder})
  endforeach()
endfunction()
file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR} runtime/*.h compiler/*.h passes/*.h)
list(FILTER headers EXCLUDE REGEX /codegen/)
cutline_install_headers(. ${headers})
file(GLOB headers RELATIVE ${PROJECT_SOURCE_DIR}/tools/capi/include/cutline tools/capi/include/cutline/*.h)
cutline_install_headers(tools/capi/include/cutline ${headers})

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/Cutline)
write_basic_package_version_file(CutlineConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT CutlineTargets NAMESPACE Cutline:: DESTINATION ${package_directory})
install(FILES cmake/CutlineConfig.cmake ${PROJECT_BINARY_DIR}/CutlineConfigVersion.cmake
        DESTINATION ${package_directory})
