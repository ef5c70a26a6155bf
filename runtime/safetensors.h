// The safetensors format: the header's length in 8 bytes, a JSON header, and the tensors' bytes.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/tensor.h"

namespace cutline {

// A malformed file is a UserError that names the file, the tensor and the cause.
NamedTensors read_safetensors(const std::filesystem::path& path);
NamedTensors parse_safetensors(std::string_view bytes);

// Replaces the file atomically.
void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace cutline
