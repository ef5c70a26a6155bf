#include "passes/cost/device.h"

#include <charconv>
#include <filesystem>
#include <optional>

#include "compiler/format/json_fields.h"
#include "passes/cost/card_rates.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace cutline {

namespace embedded {
std::string_view device_h100();
std::string_view device_a100();
std::string_view device_cpu();
}  // namespace embedded

namespace {

using namespace json_fields;

constexpr int64_t kMostFileBytes = 1 << 16;
// Keeps every predicted time finite and above zero.
constexpr double kMostRate = 1e30;
constexpr std::string_view kTf32Suffix = "+tf32";

double number_of(const Json& json, double least, double most) {
  const double value = json.kind == Kind::Integer ? static_cast<double>(json.integer) : json.real;
  if ((json.kind != Kind::Integer && json.kind != Kind::Real) || value < least || value > most)
    refuse(json, fmt::format("a number from {} to {}", least, most));
  return value;
}

double rate_of(const Json& json) { return number_of(json, 1, kMostRate); }

void read_if_given(const Json* json, double least, double& number) {
  constexpr double kMost = 1e6;
  if (json) number = number_of(*json, least, kMost);
}

void read_overheads(const Json& json, Overheads& overheads) {
  const auto [side, depth, matrix, packed, product, shuffle, gather, row] =
      members(json,
              {"tile_side", "tile_depth", "per_matrix", "per_packed", "per_product", "per_shuffle",
               "per_gather", "per_row"},
              0);
  read_if_given(side, 1, overheads.tile_side);
  read_if_given(depth, 1, overheads.tile_depth);
  read_if_given(matrix, 0, overheads.per_matrix);
  read_if_given(packed, 0, overheads.per_packed);
  read_if_given(product, 0, overheads.per_product);
  read_if_given(shuffle, 0, overheads.per_shuffle);
  read_if_given(gather, 0, overheads.per_gather);
  read_if_given(row, 0, overheads.per_row);
}

Device device_of(const Json& file, std::string_view default_name, bool tf32, bool is_usual) {
  const auto [kind, bandwidth, matrix, scalar, launch, name, processors, threads, cache, overheads, link] =
      members(file,
              {"kind", "bytes_per_second", "matrix_flops_per_second", "scalar_ops_per_second",
               "launch_seconds", "name", "processors", "threads_per_processor", "cache_bytes", "overheads",
               "link_bytes_per_second"},
              5);
  const auto [narrow, single, wide, rounded] = members(*matrix, {"16", "32", "64", "tf32"}, 3);
  const double single_rate = rate_of(*single), tf32_rate = rounded ? rate_of(*rounded) : single_rate;
  const auto target = choice_of<Target>(*kind, {"cpu", "gpu"});
  Device device = is_usual ? Device{.target = target} : usual_device(target);
  device.name = name ? text_of(*name) : std::string(default_name);
  device.bytes_per_second = rate_of(*bandwidth);
  device.matrix_flops_16 = rate_of(*narrow);
  device.matrix_flops_32 = tf32 ? tf32_rate : single_rate;
  device.matrix_flops_64 = rate_of(*wide);
  device.scalar_ops_per_second = rate_of(*scalar);
  device.launch_seconds = number_of(*launch, 0, 1);
  read_if_given(processors, 1, device.processors);
  read_if_given(threads, 1, device.threads_per_processor);
  if (cache) device.cache_bytes = number_of(*cache, 0, kMostRate);
  if (overheads) read_overheads(*overheads, device.overheads);
  if (link) device.link_bytes_per_second = rate_of(*link);
  return device;
}

Device parse(std::string_view text, std::string_view place, bool tf32, bool is_usual = false) {
  JsonFile file(text, place);
  try {
    return device_of(file.parse(), place, tf32, is_usual);
  } catch (const Fault& fault) {
    file.fail(*fault.at, fault.message);
  }
}

// 0 for "cuda", and 3 for "cuda:3".
std::optional<int> card_ordinal(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int ordinal = 0;
  const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), ordinal);
  if (error != std::errc() || end != name.data() + name.size() || ordinal < 0) return std::nullopt;
  return ordinal;
}

Device load(const std::string& name, bool tf32) {
  if (name == "h100") return parse(embedded::device_h100(), name, tf32);
  if (name == "a100") return parse(embedded::device_a100(), name, tf32);
  if (name == "cpu") return parse(embedded::device_cpu(), name, tf32);
  if (const std::optional<int> ordinal = card_ordinal(name))
    return device_of(read_card(*ordinal), read_card_speed(*ordinal), tf32);
  std::error_code ignored;
  if (!std::filesystem::exists(name, ignored))
    throw UserError("the device '{}' is not cuda, cuda:N, h100, a100, cpu or a file", name);
  return parse(read_file(name, kMostFileBytes), name, tf32);
}

}  // namespace

double Device::matrix_flops_per_second(DType operands) const {
  if (size_of(operands) <= 2) return matrix_flops_16;
  return size_of(operands) == 4 ? matrix_flops_32 : matrix_flops_64;
}

const Device& usual_device(Target target) {
  static const Device cpu = parse(embedded::device_cpu(), "cpu", false, /*is_usual=*/true);
  static const Device gpu = parse(embedded::device_h100(), "h100", false, /*is_usual=*/true);
  return target == Target::Cpu ? cpu : gpu;
}

Device parse_device(std::string_view text, std::string_view place) { return parse(text, place, false); }

Device load_device(const std::string& name_or_path) {
  if (!name_or_path.ends_with(kTf32Suffix)) return load(name_or_path, false);
  Device device = load(name_or_path.substr(0, name_or_path.size() - kTf32Suffix.size()), true);
  device.name += kTf32Suffix;
  return device;
}

}  // namespace cutline
