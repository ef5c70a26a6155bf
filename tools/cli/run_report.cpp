#include "tools/cli/run_report.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "compiler/format/words.h"
#include "passes/options.h"
#include "runtime/standalone/system_memory.h"

namespace cutline {
namespace {

using Json = nlohmann::ordered_json;

// A whole model has hundreds of gradients.
constexpr size_t kMostListed = 12;

// A single value, or the root mean square, which any NaN or infinity shows in.
std::string digest_of(const Tensor& tensor) {
  const int64_t count = tensor.type().elements();
  if (count == 0) return "empty";
  if (count == 1)
    return is_float(tensor.type().dtype) ? fmt::format("{:.6g}", tensor.real(0))
                                         : std::to_string(tensor.integer(0));
  double squares = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = tensor.real(i);
    squares += value * value;
  }
  return fmt::format("rms {:.4g}", std::sqrt(squares / static_cast<double>(count)));
}

void print_tensors(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  std::ranges::stable_partition(names, [](const std::string& name) { return !name.starts_with("grad."); });
  names.resize(std::min(names.size(), kMostListed));
  size_t name_width = 0;
  size_t type_width = 0;
  for (const std::string& name : names) {
    name_width = std::max(name_width, name.size());
    type_width = std::max(type_width, to_string(tensors.at(name).type()).size());
  }
  for (const std::string& name : names) {
    const Tensor& tensor = tensors.at(name);
    fmt::print("  {:<{}}  {:<{}}  {}\n", name, name_width, to_string(tensor.type()), type_width,
               digest_of(tensor));
  }
  if (tensors.size() > names.size()) fmt::print("  and {} more\n", tensors.size() - names.size());
}

}  // namespace

void print_json(const RunReport& report) {
  const StepResult& result = report.result;
  Json json{{"name", report.program.name},
            {"target", name_of(report.program.target)},
            {"arch", report.program.arch},
            {"seed", report.seed},
            {"peak_bytes", report.program.peak_bytes},
            {"measured_peak_bytes", result.peak_bytes},
            {"max_resident_bytes", peak_resident_bytes()},
            {"forward_seconds", result.forward_seconds},
            {"backward_seconds", result.backward_seconds},
            {"results", Json::object()}};
  for (const auto& [name, tensor] : result.tensors) {
    json["results"][name] = {{"dtype", name_of(tensor.type().dtype)}, {"shape", tensor.type().shape}};
  }
  if (report.warm_seconds) json["warm_step_seconds"] = *report.warm_seconds;
  if (report.differences) {
    json["check"] = {{"passed", report.passes()}, {"results", Json::object()}};
    for (const Difference& difference : *report.differences) {
      json["check"]["results"][difference.name] = {{"error", difference.error},
                                                   {"allowed", difference.allowed}};
    }
  }
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

void print_summary(const RunReport& report) {
  const Program& program = report.program;
  const StepResult& result = report.result;
  fmt::print("Ran {} on {} ({}){}\n\n", program.name.empty() ? "the step" : program.name,
             name_of(program.target), program.arch,
             report.random_inputs ? fmt::format(" with random inputs from seed {}", report.seed) : "");
  print_tensors(result.tensors);
  fmt::print("\nTime: forward {:.2f} ms, backward {:.2f} ms, measured on this first run.\n",
             1e3 * result.forward_seconds, 1e3 * result.backward_seconds);
  if (report.warm_seconds)
    fmt::print("A warm step takes {:.3f} ms on average.\n", 1e3 * *report.warm_seconds);
  fmt::print("Peak memory: {} measured, {} predicted.\n", format_size(result.peak_bytes),
             format_size(program.peak_bytes));
  if (report.differences && !report.differences->empty() && report.passes()) {
    const Difference& worst = report.differences->front();
    fmt::print(
        "Check: every result matches the interpreter. The worst, {}, is off by {:.1e}; {:.1e} is allowed.\n",
        worst.name, worst.error, worst.allowed);
  }
}

}  // namespace cutline
