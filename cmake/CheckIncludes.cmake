# Fails if a source under ROOT includes what its folder may not. The stages of passes/ are listed in their order.
cmake_minimum_required(VERSION 3.25)

set(faults "")

# Files whose paths start with FOLDER may include each other, and what starts with one of the other arguments.
function(allow folder)
  file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${folder}*.h ${ROOT}/${folder}*.cpp)
  list(JOIN ARGV "|" allowed)
  foreach(file ${files})
    file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *(\"|<(runtime|compiler|passes|tools|tests)/)")
    list(FILTER lines EXCLUDE REGEX "include *[\"<](${allowed})[^.]*[.]h[\">]")
    foreach(line ${lines})
      string(APPEND faults "\n  ${file}: ${line}")
    endforeach()
  endforeach()
  set(faults "${faults}" PARENT_SCOPE)
endfunction()

allow(runtime/)
allow(compiler/ runtime/)

set(below runtime/ compiler/format/ compiler/ir/)
allow(passes/analysis/ ${below})
allow(passes/cost/ ${below})
list(APPEND below passes/analysis/ passes/cost/)
allow(passes/rewrite/ ${below})
allow(passes/legalize/ ${below})
allow(passes/fuse/ ${below} passes/kernels/describe)
allow(passes/kernels/ ${below} passes/fuse/)
allow(passes/cut/ ${below} compiler/aten/ passes/fuse/step_plan passes/options)
allow(passes/search/ ${below} passes/rewrite/form passes/legalize/legalize passes/cut/ passes/options passes/plan)
allow(passes/compile/ ${below} compiler/codegen/codegen passes/fuse/ passes/kernels/ passes/compile)
allow(passes/report/ ${below} passes/)

if(faults)
  message(FATAL_ERROR "These includes point the wrong way:${faults}")
endif()
