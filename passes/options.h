// What a user can ask of the cut. Every door fills in this one struct.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/program.h"

namespace cutline {

enum class CutModel : uint8_t { Traffic, Pytorch };
enum class Objective : uint8_t { Time, Flops };

// The `peak_memory` that stands for "min".
constexpr int64_t kSmallestPeak = -1;

struct CutOptions {
  CutModel model = CutModel::Traffic;
  // By default 1.01, or 1.1 under the pytorch model.
  std::optional<double> distance_base;
  // A built-in device's name or a file's path. By default the target's device, or h100.
  std::string device;
  // By default that of the device's kind.
  std::optional<Target> target;
  Objective objective = Objective::Time;
  std::optional<int64_t> saved_bytes, peak_memory;
  // The pinned host memory in which a GPU's saved values may wait.
  int64_t host_memory = 0;
  // If false, only the graph's own values may be saved. The pytorch model implies that.
  bool rewrite = true;
  // Whether a rewrite may run wide matmul results in chunks of rows.
  bool chunk = true;
  // Given the text of each stage, if set.
  std::function<void(std::string_view stage, std::string_view text)> dump;

  bool rewrites() const { return rewrite && model == CutModel::Traffic; }
  double base() const { return distance_base.value_or(model == CutModel::Pytorch ? 1.1 : 1.01); }
};

// Sets an option from text, by its command-line name with dashes or underscores: ("peak_memory", "20GiB").
// "rewrite" and "chunk", with or without "no-", take "true" or "false", and "none" lifts a budget. A
// UserError for an unknown name or a bad value.
void set_option(CutOptions& options, std::string_view name, std::string_view value);

// The same from "NAME=VALUE". A switch may stand alone, as in "no-chunk".
void set_option(CutOptions& options, std::string_view assignment);

// A UserError if a value is out of range.
void check_options(const CutOptions& options);

// "4096", "512MiB", "1.5GB" or "2e9", in bytes, rounded down. A UserError for anything else.
int64_t parse_size(std::string_view text);

}  // namespace cutline
