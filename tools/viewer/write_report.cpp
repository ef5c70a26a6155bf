#include "tools/viewer/write_report.h"

#include <algorithm>
#include <cctype>

#include "runtime/error.h"
#include "runtime/files.h"
#include "tools/viewer/alternatives.h"
#include "tools/viewer/dot.h"
#include "tools/viewer/render.h"

namespace cutline {
namespace {

enum class Format : uint8_t { Html, Svg, Dot };

Format format_of(const std::filesystem::path& path) {
  std::string extension = path.extension().string();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (extension == ".html" || extension == ".htm") return Format::Html;
  if (extension == ".svg") return Format::Svg;
  if (extension == ".dot") return Format::Dot;
  throw UserError("cannot tell what to write to '{}': end its name in .html, .svg or .dot", path.string());
}

}  // namespace

void check_report_path(const std::filesystem::path& path) {
  format_of(path);
  check_writable(path);
}

void write_report(const Plan& plan, const Trace& trace, const std::filesystem::path& path) {
  check_report_path(path);
  const Format format = format_of(path);
  if (format == Format::Dot) {
    write_file(path, viewer::to_dot(plan));
    return;
  }
  viewer::PageData data(plan, /*with_code=*/format == Format::Html);
  if (format == Format::Html) viewer::add_alternatives(plan, trace, data);
  write_file(path, format == Format::Html ? viewer::render_page(data) : viewer::render_svg(data));
}

}  // namespace cutline
