#include <cstdint>

#include "fuzzer.h"
#include "runtime/error.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    cutline::try_input({reinterpret_cast<const char*>(data), size});
  } catch (const cutline::UserError& refusal) {
    cutline::ensure(*refusal.what() != '\0', "a refusal gave no cause");
  }
  return 0;
}
