add_library(cutline_viewer STATIC alternatives.cpp dot.cpp page_data.cpp write_report.cpp)
target_link_libraries(cutline_viewer PUBLIC cutline_passes)

# dagre lays the graph out: in the browser for a page, and in Duktape for an SVG file. Both are built in, so
# that `cutline view` needs nothing installed.
find_file(CUTLINE_DAGRE dagre.min.js PATHS /usr/share/nodejs/dagre/dist)
find_path(CUTLINE_DUKTAPE_DIR duktape.c PATHS /usr/share/duktape)
if(NOT CUTLINE_DAGRE OR NOT CUTLINE_DUKTAPE_DIR)
  message(WARNING "Found no dagre.min.js (CUTLINE_DAGRE) or no duktape.c (CUTLINE_DUKTAPE_DIR), so reports "
                  "can be written only as DOT. Debian has them in node-dagre-layout and duktape-dev.")
  target_sources(cutline_viewer PRIVATE absent.cpp)
  return()
endif()

add_library(cutline_duktape STATIC ${CUTLINE_DUKTAPE_DIR}/duktape.c)
target_include_directories(cutline_duktape SYSTEM PUBLIC ${CUTLINE_DUKTAPE_DIR})
target_compile_options(cutline_duktape PRIVATE -w -O1)
set_target_properties(cutline_duktape PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_sources(cutline_viewer PRIVATE render.cpp)
target_link_libraries(cutline_viewer PRIVATE cutline_duktape)

# Embeds the given scripts from FOLDER, joined in that order.
function(embed_scripts folder)
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/${folder}.js)
  file(WRITE ${joined}.new "")
  foreach(name ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${name}.js)
    file(READ ${folder}/${name}.js text)
    file(APPEND ${joined}.new "${text}")
  endforeach()
  file(COPY_FILE ${joined}.new ${joined} ONLY_IF_DIFFERENT)
  cutline_embed(cutline_viewer viewer_${folder}_script ${joined})
endfunction()

embed_scripts(drawing words model tree layout draw)
embed_scripts(page dom state summary timeline link tradeoff tensors graph compare inspector main)
cutline_embed(cutline_viewer viewer_html page/index.html)
cutline_embed(cutline_viewer viewer_page_style page/page.css)
cutline_embed(cutline_viewer viewer_drawing_style drawing/drawing.css)
cutline_embed(cutline_viewer viewer_notice NOTICE)
cutline_embed(cutline_viewer viewer_dagre ${CUTLINE_DAGRE})
