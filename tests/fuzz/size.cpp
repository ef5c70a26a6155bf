#include "compiler/format/words.h"
#include "fuzzer.h"
#include "passes/options.h"
#include "runtime/error.h"

void cutline::try_input(std::string_view bytes) {
  const int64_t size = parse_size(bytes);
  ensure(size >= 0 && !format_size(size).empty(), "a size is negative, or cannot be written");
}
