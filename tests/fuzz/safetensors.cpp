#include "runtime/safetensors.h"

#include "fuzzer.h"

void cutline::try_input(std::string_view bytes) {
  for (const auto& [name, tensor] : parse_safetensors(bytes)) {
    if (tensor.type().elements() > 0 && !is_float8(tensor.type().dtype))
      tensor.real(tensor.type().elements() - 1);
  }
}
