#include "compiler/aten/effects.h"

#include <algorithm>
#include <span>

#include "compiler/aten/op_table.h"

namespace cutline::aten {
namespace {

constexpr std::string_view kCollectiveSpaces[] = {"_c10d_functional", "c10d", "_dtensor"};
constexpr std::string_view kEffectSpaces[] = {"symm_mem", "fsdp"};
constexpr std::string_view kEffectWords[] = {"with_effects", "all_reduce",   "all_gather", "reduce_scatter",
                                             "all_to_all",   "allreduce",    "allgather",  "wait_tensor",
                                             "_assert",      "_sink_tokens", "_make_token"};
constexpr std::string_view kRandomWords[] = {"rand",      "bernoulli",      "dropout",        "multinomial",
                                             "poisson",   "binomial",       "uniform",        "exponential",
                                             "rrelu",     "geometric",      "cauchy",         "_rng",
                                             "dirichlet", "standard_gamma", "inductor_seeds", "gumbel"};

bool mentions_any(std::string_view name, std::span<const std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return name.find(word) != name.npos; });
}

}  // namespace

Effect effect_of(std::string_view name) {
  const auto is_in = [&](std::string_view space) { return name.starts_with(space); };
  if (std::ranges::any_of(kCollectiveSpaces, is_in)) return Effect::Collective;
  return std::ranges::any_of(kEffectSpaces, is_in) || mentions_any(name, kEffectWords) ? Effect::Other
                                                                                       : Effect::None;
}

// Inductor's ops take their seed as an operand.
bool looks_random(std::string_view name) {
  if (name.find("backward") != name.npos || name.starts_with("prims.inductor_rand")) return false;
  const std::string_view base = without_overload(name);
  return mentions_any(name, kRandomWords) || base == "normal" || base == "normal_functional" ||
         base == "log_normal";
}

}  // namespace cutline::aten
