#pragma once

#include <string>
#include <string_view>

namespace cutline {

// From UTF-8 or UTF-16, less any byte-order mark. A UserError starts with `where`.
std::string to_utf8(std::string_view bytes, std::string_view where);

}  // namespace cutline
