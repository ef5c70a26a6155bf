// The network's cost of a cut, and the bytes that it saves, kept up to date as single values flip.
#pragma once

#include "passes/cut/costs.h"

namespace cutline {

class CutState {
 public:
  // `problem` and `costs` must outlive the state.
  CutState(const CutProblem& problem, const CutCosts& costs, Cut cut);

  // Takes time in proportion to the number of nodes that join or leave backward.
  void set(ValueId value, bool saves);

  const Cut& cut() const { return cut_; }
  // Whether backward reads the value. If not, what the cut says of it makes no difference.
  bool needs(ValueId value) const { return value_uses_[value] > 0; }
  // Infinite while the cut breaks a binding mark.
  double cost() const;
  int64_t bytes() const;

 private:
  // The reasons for which a count can rise.
  enum class Use : uint8_t { Value, InBackward, InForward };
  struct Change {
    Use use;
    int32_t id;
    int by;
  };

  void obtain(ValueId value, bool saves, int by);
  void settle();
  void charge(const Cost& cost, int by);

  const CutProblem& problem_;
  const CutCosts& costs_;
  Cut cut_;
  // How many readers need each value in backward, each node in backward, and each Either node in forward.
  std::vector<int> value_uses_, backward_uses_, forward_uses_;
  std::vector<Change> pending_;
  // In fixed point, so that taking back a vast surcharge leaves the small costs intact.
  double units_per_second_ = 1;
  __int128 units_ = 0, bytes_ = 0;
  int forbidden_ = 0;
};

}  // namespace cutline
