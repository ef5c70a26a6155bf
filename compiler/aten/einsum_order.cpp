#include <algorithm>
#include <bit>
#include <limits>
#include <tuple>
#include <utility>

#include "compiler/aten/einsum.h"

namespace cutline::aten {
namespace {

constexpr size_t kMostExactOperands = 10;

// A CPU does about ten multiply-adds in the time it takes to move an element, and a GPU's matrix units
// several hundred. The best order seldom depends on where in that range the figure lies.
constexpr double kMultiplyAddsPerElementMoved = 32;

class Costs {
 public:
  explicit Costs(const Shape& sizes) : sizes_(sizes) {}

  double elements(const IndexSet& indices) const {
    double count = 1;
    for (size_t index = 0; index < sizes_.size(); ++index) {
      if (indices[index]) count *= static_cast<double>(sizes_[index]);
    }
    return count;
  }

  // Backward does the work twice more, once for each side. The result is written, read, saved for backward
  // and read again, and its gradient is written and read twice: about two moves to each of the three passes.
  double step(const IndexSet& a, const IndexSet& b, const IndexSet& result) const {
    return 3 * (elements(a | b) + 2 * kMultiplyAddsPerElementMoved * elements(result));
  }

 private:
  const Shape& sizes_;
};

// Dynamic programming over the subsets of the operands, in 3^n steps.
class ExactSearch {
 public:
  ExactSearch(std::span<const IndexSet> operands, const IndexSet& result, const Costs& costs)
      : count_(static_cast<int>(operands.size())), split_(size_t{1} << count_) {
    const uint32_t all = split_.size() - 1;
    std::vector<IndexSet> mentioned(all + 1), kept(all + 1);
    for (uint32_t set = 1; set <= all; ++set)
      mentioned[set] = mentioned[set & (set - 1)] | operands[std::countr_zero(set)];
    std::vector<double> best(all + 1, 0);
    for (uint32_t set = 1; set <= all; ++set) {
      kept[set] = mentioned[set] & (mentioned[all ^ set] | result);
      // Each split once: the left part never has the set's last operand. Ties go to left-to-right order.
      const uint32_t rest = set ^ std::bit_floor(set);
      for (uint32_t left = rest; left != 0; left = (left - 1) & rest) {
        const double cost =
            best[left] + best[set ^ left] + costs.step(kept[left], kept[set ^ left], kept[set]);
        if (split_[set] != 0 && !(cost < best[set])) continue;
        best[set] = cost;
        split_[set] = left;
      }
    }
    emit(all);
  }

  ContractionOrder order() && { return std::move(order_); }

 private:
  int emit(uint32_t set) {
    if (std::has_single_bit(set)) return std::countr_zero(set);
    const int left = emit(split_[set]), right = emit(set ^ split_[set]);
    order_.emplace_back(left, right);
    return count_ + static_cast<int>(order_.size()) - 1;
  }

  int count_;
  std::vector<uint32_t> split_;
  ContractionOrder order_;
};

// The tensors that are still to be joined.
class Pool {
 public:
  Pool(std::span<const IndexSet> operands, const IndexSet& result)
      : result_(result), sets_(operands.begin(), operands.end()) {
    for (int id = 0; id < sets_.size(); ++id) ids_.push_back(next_id_++);
  }

  std::span<const IndexSet> sets() const { return sets_; }
  ContractionOrder order() && { return std::move(order_); }

  // Joins the pair that shrinks the pool most, or grows it least. Pairs with an index in common go first.
  void join_best_pair(const Costs& costs) {
    IndexSet once, twice, thrice;
    for (const IndexSet& set : sets_) {
      thrice |= twice & set;
      twice |= once & set;
      once |= set;
    }
    const auto joined = [&](const IndexSet& a, const IndexSet& b) {
      return ((a | b) & (result_ | thrice)) | ((a ^ b) & twice);
    };
    std::pair<size_t, size_t> best{0, 1};
    std::tuple<bool, double, double> least{true, std::numeric_limits<double>::infinity(), 0};
    for (size_t j = 1; j < sets_.size(); ++j) {
      for (size_t i = 0; i < j; ++i) {
        const IndexSet &a = sets_[i], &b = sets_[j];
        const bool apart = (a & b).none();
        if (apart && !std::get<0>(least)) continue;
        const std::tuple rank{apart, costs.elements(joined(a, b)) - costs.elements(a) - costs.elements(b),
                              costs.elements(a | b)};
        if (!(rank < least)) continue;
        least = rank;
        best = {i, j};
      }
    }
    const auto [i, j] = best;
    sets_[i] = joined(sets_[i], sets_[j]);
    order_.emplace_back(std::exchange(ids_[i], next_id_++), ids_[j]);
    sets_.erase(sets_.begin() + j);
    ids_.erase(ids_.begin() + j);
  }

  // `rest` numbers the pool's tensors from 0.
  void finish(const ContractionOrder& rest) {
    for (const auto& [left, right] : rest) {
      order_.emplace_back(ids_[left], ids_[right]);
      ids_.push_back(next_id_++);
    }
  }

 private:
  IndexSet result_;
  std::vector<IndexSet> sets_;
  std::vector<int> ids_;
  int next_id_ = 0;
  ContractionOrder order_;
};

}  // namespace

ContractionOrder order_contraction(std::span<const IndexSet> operands, const IndexSet& result,
                                   const Shape& sizes) {
  const Costs costs(sizes);
  Pool pool(operands, result);
  while (pool.sets().size() > kMostExactOperands) pool.join_best_pair(costs);
  pool.finish(ExactSearch(pool.sets(), result, costs).order());
  return std::move(pool).order();
}

}  // namespace cutline::aten
