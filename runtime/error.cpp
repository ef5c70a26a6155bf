#include "runtime/error.h"

namespace cutline {

void fail_internally(std::string_view what, std::source_location where) {
  const std::string_view path = where.file_name();
  throw InternalError("internal error: {} ({}:{})", what, path.substr(path.rfind('/') + 1), where.line());
}

}  // namespace cutline
