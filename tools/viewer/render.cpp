#include "tools/viewer/render.h"

#include <memory>

#include <duktape.h>

#include "runtime/error.h"

namespace cutline::embedded {
std::string_view viewer_html();
std::string_view viewer_notice();
std::string_view viewer_page_style();
std::string_view viewer_drawing_style();
std::string_view viewer_dagre();
std::string_view viewer_drawing_script();
std::string_view viewer_page_script();
}  // namespace cutline::embedded

namespace cutline::viewer {
namespace {

std::string data_element(std::string_view id, std::string_view json) {
  return fmt::format("<script type=\"application/json\" id=\"{}\">{}</script>\n", id, json);
}

void check_script(duk_context* engine, duk_int_t status) {
  if (status != 0) throw InternalError("cannot draw the graph: {}", duk_safe_to_stacktrace(engine, -1));
}

}  // namespace

std::string render_page(const PageData& data) {
  std::string scripts = data_element("tables", data.tables_json());
  for (int i = 0; i < data.schedules().size(); ++i)
    scripts += data_element(fmt::format("schedule-{}", i), data.schedules()[i]);
  return fmt::format(
      fmt::runtime(embedded::viewer_html()), fmt::arg("notice", embedded::viewer_notice()),
      fmt::arg("style", fmt::format("<style>\n{}{}</style>", embedded::viewer_drawing_style(),
                                    embedded::viewer_page_style())),
      fmt::arg("scripts", fmt::format("{}<script>\n{}\n</script>\n<script>\n{}{}</script>", scripts,
                                      embedded::viewer_dagre(), embedded::viewer_drawing_script(),
                                      embedded::viewer_page_script())));
}

std::string render_svg(const PageData& data) {
  const std::unique_ptr<duk_context, void (*)(duk_context*)> heap(duk_create_heap_default(),
                                                                  duk_destroy_heap);
  duk_context* const engine = heap.get();
  if (!engine) throw std::bad_alloc();
  for (const std::string_view script : {embedded::viewer_dagre(), embedded::viewer_drawing_script()}) {
    check_script(engine, duk_pcompile_lstring(engine, 0, script.data(), script.size()));
    check_script(engine, duk_pcall(engine, 0));
  }
  const std::string tables = data.tables_json();
  duk_get_global_string(engine, "drawFile");
  for (const std::string_view text :
       {std::string_view(tables), std::string_view(data.schedules()[0]), embedded::viewer_drawing_style()})
    duk_push_lstring(engine, text.data(), text.size());
  check_script(engine, duk_pcall(engine, 3));
  return duk_safe_to_string(engine, -1);
}

}  // namespace cutline::viewer
