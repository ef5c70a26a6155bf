// Joins a page's data to the scripts that draw it, which the build embeds.
#pragma once

#include "tools/viewer/page_data.h"

namespace cutline::viewer {

// Both throw a SystemError in a build that lacks the layout library.

std::string render_page(const PageData& data);

// The chosen plan's graph, drawn by the page's own scripts.
std::string render_svg(const PageData& data);

}  // namespace cutline::viewer
