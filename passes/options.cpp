#include "passes/options.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "runtime/error.h"

namespace cutline {
namespace {

// Raised to the 100th power, a larger base would overflow a double.
constexpr double kMostDistanceBase = 100;

std::optional<int64_t> bytes_in_unit(std::string unit) {
  std::ranges::transform(unit, unit.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgtp").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || (rest != "b" && rest != "ib")) return std::nullopt;
  int64_t bytes = 1;
  for (size_t i = 0; i <= power; ++i) bytes *= rest == "b" ? 1000 : 1024;
  return bytes;
}

// Whether `value` is the second of the two words that the option takes.
bool is_second(std::string_view option, std::string_view value, std::string_view first,
               std::string_view second) {
  if (value != first && value != second)
    throw UserError("{} is '{}', but must be {} or {}", option, value, first, second);
  return value == second;
}

double parse_number(std::string_view option, std::string_view text) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw UserError("{} is '{}', which is not a number", option, text);
  return number;
}

int64_t parse_size_of(std::string_view option, std::string_view text) {
  try {
    return parse_size(text);
  } catch (const UserError& error) {
    throw UserError("{}: {}", option, error.what());
  }
}

}  // namespace

void set_option(CutOptions& options, std::string_view name, std::string_view value) {
  std::string key(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(key, '_', '-');
  CutOptions changed = options;
  if (key == "model") {
    changed.model = is_second(name, value, "traffic", "pytorch") ? CutModel::Pytorch : CutModel::Traffic;
  } else if (key == "objective") {
    changed.objective = is_second(name, value, "time", "flops") ? Objective::Flops : Objective::Time;
  } else if (key == "target") {
    changed.target = is_second(name, value, "cpu", "cuda") ? Target::Cuda : Target::Cpu;
  } else if (key == "device") {
    changed.device = value;
  } else if (key == "distance-base") {
    changed.distance_base = parse_number(name, value);
  } else if (value == "none" && (key == "saved-bytes" || key == "peak-memory")) {
    (key == "saved-bytes" ? changed.saved_bytes : changed.peak_memory).reset();
  } else if (key == "saved-bytes") {
    changed.saved_bytes = parse_size_of(name, value);
  } else if (key == "peak-memory") {
    changed.peak_memory = value == "min" ? kSmallestPeak : parse_size_of(name, value);
  } else if (key == "host-memory") {
    changed.host_memory = parse_size_of(name, value);
  } else if (key == "rewrite" || key == "no-rewrite") {
    changed.rewrite = is_second(name, value, "false", "true") == (key == "rewrite");
  } else if (key == "chunk" || key == "no-chunk") {
    changed.chunk = is_second(name, value, "false", "true") == (key == "chunk");
  } else {
    throw UserError(
        "there is no option '{}'; the cut takes model, distance-base, device, target, objective, "
        "saved-bytes, peak-memory, host-memory, no-rewrite and no-chunk",
        name);
  }
  check_options(changed);
  options = std::move(changed);
}

void set_option(CutOptions& options, std::string_view assignment) {
  const size_t equals = assignment.find('=');
  if (equals != assignment.npos)
    return set_option(options, assignment.substr(0, equals), assignment.substr(equals + 1));
  if (!assignment.ends_with("rewrite") && !assignment.ends_with("chunk"))
    throw UserError("an option is NAME=VALUE, as in peak-memory=20GiB, not '{}'", assignment);
  set_option(options, assignment, "true");
}

void check_options(const CutOptions& options) {
  if (std::isnan(options.base()) || options.base() < 1 || options.base() > kMostDistanceBase)
    throw UserError("the distance base is {}, but must be from 1 to {}", options.base(), kMostDistanceBase);
  if (options.saved_bytes.value_or(0) < 0)
    throw UserError("the saved-bytes budget is {}, but must not be negative", *options.saved_bytes);
  if (options.host_memory < 0)
    throw UserError("the host-memory budget is {}, but must not be negative", options.host_memory);
  if (options.peak_memory.value_or(0) < kSmallestPeak)
    throw UserError("the peak-memory budget is {}, but must not be negative", *options.peak_memory);
}

int64_t parse_size(std::string_view text) {
  const char* const end = text.data() + text.size();
  double number = 0;
  auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  while (rest != end && *rest == ' ') ++rest;
  const std::optional<int64_t> unit = bytes_in_unit({rest, end});
  if (error != std::errc() || !unit || !std::isfinite(number) || std::signbit(number))
    throw UserError("'{}' is not a size; write bytes, or a number and a unit, as in 512MiB or 1.5GB", text);
  const double bytes = number * static_cast<double>(*unit);
  if (bytes >= 0x1p63) throw UserError("the size '{}' is too large", text);
  // 4.35 x 1e6 falls a hair short of 4350000 in binary.
  const double nearest = std::round(bytes);
  return static_cast<int64_t>(std::abs(bytes - nearest) <= bytes * 0x1p-51 ? nearest : bytes);
}

}  // namespace cutline
