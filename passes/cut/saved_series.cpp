#include "passes/cut/saved_series.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "passes/cut/cut_state.h"

namespace cutline {
namespace {

// A part of an edge stands as a move of its own if it costs at most this many times the edge's price.
constexpr double kPriceTolerance = 1.1;
// The knapsack tells costs apart to one part in this many of their range.
constexpr int kCostSteps = 400;

struct Move {
  std::vector<std::pair<ValueId, bool>> flips;
  // What it frees and what it adds, when the moves are made in order.
  int64_t bytes = 0;
  double cost = 0;
};

// Flips what differs across each edge in the graph's order, and ends a move wherever the cut so far is about
// as good as the edge's ends.
std::vector<Move> split_edges(const CutProblem& problem, const CutCosts& costs, const Hull& hull) {
  std::vector<Move> moves;
  CutState state(problem, costs, hull.vertices.front().cut);
  for (size_t i = 1; i < hull.vertices.size(); ++i) {
    const CutState end(problem, costs, hull.vertices[i].cut);
    double cost = state.cost();
    int64_t bytes = state.bytes();
    const double price = kPriceTolerance * (end.cost() - cost) / static_cast<double>(bytes - end.bytes());
    Move move;
    for (ValueId value = 0; value < end.cut().size(); ++value) {
      if (state.cut()[value] == end.cut()[value] || !end.needs(value)) continue;
      state.set(value, end.cut()[value]);
      move.flips.emplace_back(value, end.cut()[value]);
      move.bytes = bytes - state.bytes();
      move.cost = state.cost() - cost;
      if (move.bytes <= 0 || move.cost > price * static_cast<double>(move.bytes)) continue;
      moves.push_back(std::exchange(move, {}));
      cost = state.cost();
      bytes = state.bytes();
    }
    if (!move.flips.empty()) moves.push_back(std::move(move));
  }
  return moves;
}

// A run of moves that the knapsack takes or leaves together.
struct Item {
  int begin = 0, end = 0;
  int64_t bytes = 0;
  double cost = 0;
};

// Moves too cheap to tell apart are bundled.
std::vector<Item> bundle(std::span<const Move> moves, double step) {
  std::vector<Item> items;
  for (int i = 0; i < moves.size(); ++i) {
    if (items.empty() || items.back().cost >= step || moves[i].cost >= step) items.push_back({.begin = i});
    Item& item = items.back();
    item = {item.begin, i + 1, item.bytes + moves[i].bytes, item.cost + moves[i].cost};
  }
  return items;
}

// For each step of cost, the items that free most for it, were their effects to add up. Taking moves by price
// is no substitute where they are few, or where one dwarfs the rest, as that of the logits does.
std::vector<std::vector<bool>> pack(const std::vector<Item>& items, double step) {
  struct Packing {
    int64_t bytes = -1;
    double cost = 0;
    std::vector<bool> taken;
  };
  std::vector<Packing> best(kCostSteps + 1);
  best[0] = {.bytes = 0, .taken = std::vector<bool>(items.size())};
  for (size_t i = 0; i < items.size(); ++i) {
    for (int from = kCostSteps; from >= 0; --from) {
      const int64_t bytes = best[from].bytes + items[i].bytes;
      const double cost = best[from].cost + std::max(items[i].cost, 0.0);
      if (best[from].bytes < 0 || cost > step * kCostSteps) continue;
      Packing& to = best[static_cast<int>(cost / step)];
      if (bytes <= to.bytes) continue;
      to = {bytes, cost, best[from].taken};
      to.taken[i] = true;
    }
  }
  std::vector<std::vector<bool>> packings;
  int64_t most = 0;
  for (Packing& packing : best) {
    if (packing.bytes > most) packings.push_back(std::move(packing.taken));
    most = std::max(most, packing.bytes);
  }
  return packings;
}

class SavedSeries {
 public:
  SavedSeries(const CutProblem& problem, const CutCosts& costs, const Hull& hull)
      : start_(hull.vertices.front().cut), moves_(split_edges(problem, costs, hull)) {
    CutState state(problem, costs, start_);
    add_prefixes(state);
    add_packings(state, costs);
    std::ranges::stable_sort(members_, {},
                             [](const Member& member) { return std::pair(member.bytes, member.cost); });
    std::vector<Member> front;
    for (Member& member : members_) {
      if (member.cost < (front.empty() ? kInfinite : front.back().cost)) front.push_back(std::move(member));
    }
    members_ = std::move(front);
  }

  int size() const { return members_.size(); }

  Cut cut(int index) const {
    Cut cut = members_[index].cut.empty() ? start_ : members_[index].cut;
    make(cut, 0, members_[index].length);
    return cut;
  }

 private:
  // The first `length` moves, or else a cut of its own.
  struct Member {
    int64_t bytes = 0;
    double cost = 0;
    int length = 0;
    Cut cut;
  };

  void make(Cut& cut, int begin, int end) const {
    for (int i = begin; i < end; ++i) {
      for (const auto& [value, saves] : moves_[i].flips) cut[value] = saves;
    }
  }

  void add_prefixes(CutState& state) {
    members_.push_back({state.bytes(), state.cost()});
    for (int i = 0; i < moves_.size(); ++i) {
      for (const auto& [value, saves] : moves_[i].flips) state.set(value, saves);
      members_.push_back({state.bytes(), state.cost(), i + 1});
    }
  }

  void add_packings(CutState& state, const CutCosts& costs) {
    // Moves that break marks would swamp the range.
    const auto breaks = std::ranges::find_if(
        moves_, [&](const Move& move) { return move.cost > costs.surcharge_per_mark / 2; });
    const std::span<const Move> moves(moves_.begin(), breaks);
    double range = 0;
    for (const Move& move : moves) range += std::max(move.cost, 0.0);
    if (range == 0) return;
    const double step = range / kCostSteps;
    std::vector<Item> items = bundle(moves, step);
    for (const std::vector<bool>& taken : pack(items, step)) add_packing(state, items, taken);
    // An item may be cheap only after another, as dropping one result of a node is after dropping the other.
    // So pack them again by what each does alone, or rather after the first, which is the cheapest by far.
    move_to(state, cut_of(items, {true}));
    for (Item& item : std::span(items).subspan(1)) {
      const Item alone = try_alone(state, item);
      item = {item.begin, item.end, std::min(item.bytes, alone.bytes), std::max(item.cost, alone.cost)};
    }
    for (const std::vector<bool>& taken : pack(items, step)) add_packing(state, items, taken);
  }

  Item try_alone(CutState& state, const Item& item) const {
    const int64_t bytes = state.bytes();
    const double cost = state.cost();
    std::vector<std::pair<ValueId, bool>> undo;
    for (int i = item.begin; i < item.end; ++i) {
      for (const auto& [value, saves] : moves_[i].flips) {
        undo.emplace_back(value, state.cut()[value]);
        state.set(value, saves);
      }
    }
    const Item alone{.bytes = bytes - state.bytes(), .cost = state.cost() - cost};
    for (; !undo.empty(); undo.pop_back()) state.set(undo.back().first, undo.back().second);
    return alone;
  }

  Cut cut_of(const std::vector<Item>& items, const std::vector<bool>& taken) const {
    Cut cut = start_;
    for (size_t i = 0; i < taken.size(); ++i) {
      if (taken[i]) make(cut, items[i].begin, items[i].end);
    }
    return cut;
  }

  void move_to(CutState& state, const Cut& cut) const {
    for (const Move& move : moves_) {
      for (const auto& flip : move.flips) state.set(flip.first, cut[flip.first]);
    }
  }

  void add_packing(CutState& state, const std::vector<Item>& items, const std::vector<bool>& taken) {
    move_to(state, cut_of(items, taken));
    members_.push_back({.bytes = state.bytes(), .cost = state.cost(), .cut = state.cut()});
  }

  Cut start_;
  std::vector<Move> moves_;
  std::vector<Member> members_;
};

}  // namespace

Series saved_bytes_series(const CutProblem& problem, const CutCosts& costs, const Hull& hull) {
  const auto series = std::make_shared<const SavedSeries>(problem, costs, hull);
  return {series->size(), [series](int index) { return Recipe{.cut = series->cut(index)}; }};
}

}  // namespace cutline
