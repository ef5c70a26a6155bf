// Stands in for render.cpp in a build without the layout library.
#include "runtime/error.h"
#include "tools/viewer/render.h"

namespace cutline::viewer {

std::string render_page(const PageData& /*data*/) {
  throw SystemError(
      "this build of Cutline writes reports only as .dot: it was configured without dagre and Duktape "
      "(Debian: node-dagre-layout and duktape-dev)");
}

std::string render_svg(const PageData& data) { return render_page(data); }

}  // namespace cutline::viewer
