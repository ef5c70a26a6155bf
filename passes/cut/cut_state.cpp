#include "passes/cut/cut_state.h"

#include <algorithm>
#include <cmath>

namespace cutline {
namespace {

constexpr int kTotalBits = 120;

// Applies the change, and says whether the count reached or left zero.
bool crosses_zero(int& count, int by) {
  count += by;
  return count == (by > 0 ? 1 : 0);
}

}  // namespace

CutState::CutState(const CutProblem& problem, const CutCosts& costs, Cut cut)
    : problem_(problem),
      costs_(costs),
      cut_(std::move(cut)),
      value_uses_(costs.save.size()),
      backward_uses_(costs.rerun.size()),
      forward_uses_(costs.rerun.size()) {
  units_per_second_ = std::ldexp(1, kTotalBits - std::ilogb(costs.finite_total()));
  for (const ValueId value : problem.demands) pending_.push_back({Use::Value, value, 1});
  settle();
}

void CutState::set(ValueId value, bool saves) {
  if (cut_[value] == saves) return;
  cut_[value] = saves;
  if (value_uses_[value] == 0) return;
  obtain(value, saves, 1);
  settle();
  obtain(value, !saves, -1);
  settle();
}

double CutState::cost() const {
  return forbidden_ > 0 ? kInfinite : static_cast<double>(units_) / units_per_second_;
}

int64_t CutState::bytes() const { return static_cast<int64_t>(std::min(bytes_, __int128{1} << 62)); }

void CutState::obtain(ValueId value, bool saves, int by) {
  if (problem_.is_input(value)) return charge(costs_.save[value], by);
  if (saves) {
    charge(costs_.save[value], by);
    bytes_ += by * costs_.bytes[value];
  }
  if (!saves || problem_.place_of(value) == Place::Either)
    pending_.push_back({saves ? Use::InForward : Use::InBackward, problem_.producer(value), by});
}

void CutState::settle() {
  while (!pending_.empty()) {
    const auto [use, id, by] = pending_.back();
    pending_.pop_back();
    if (use == Use::Value) {
      if (crosses_zero(value_uses_[id], by)) obtain(id, cut_[id], by);
      continue;
    }
    const bool backward = use == Use::InBackward;
    if (!crosses_zero((backward ? backward_uses_ : forward_uses_)[id], by)) continue;
    const bool in_other_pass =
        backward ? problem_.place[id] == Place::Forward || forward_uses_[id] > 0 : backward_uses_[id] > 0;
    if (in_other_pass) charge(costs_.rerun[id], by);
    for (const ValueId value : problem_.reads[id]) {
      if (backward && (!problem_.is_input(value) || problem_.pays_for_inputs(id)))
        pending_.push_back({Use::Value, value, by});
      if (!backward && problem_.place_of(value) == Place::Either)
        pending_.push_back({Use::InForward, problem_.producer(value), by});
    }
  }
}

void CutState::charge(const Cost& cost, int by) {
  if (cost.surcharge == kInfinite) {
    forbidden_ += by;
    return;
  }
  units_ += by * (static_cast<__int128>(cost.seconds * units_per_second_) +
                  static_cast<__int128>(cost.surcharge * units_per_second_));
}

}  // namespace cutline
