#include "passes/cut/hull.h"

#include <algorithm>

#include "passes/cut/cut_state.h"

namespace cutline {
namespace {

using Vertex = Hull::Vertex;

// An edge is left alone if the hull cannot lie further below it than this share of the cost.
constexpr double kFlatEnough = 1e-4;

double slope(const Vertex& larger, const Vertex& smaller) {
  return (smaller.cost - larger.cost) / static_cast<double>(larger.bytes - smaller.bytes);
}

// How far below the edge the hull could lie, as a share of the cost there. It cannot be under either end's
// line of support.
double most_sag(const Vertex& larger, const Vertex& smaller, double base_cost) {
  const double price = slope(larger, smaller);
  if (price <= larger.price || price >= smaller.price) return 0;
  const double run = static_cast<double>(larger.bytes - smaller.bytes) * (smaller.price - price) /
                     (smaller.price - larger.price);
  return (price - larger.price) * run / (base_cost + larger.cost + larger.price * run);
}

// A price at which one byte outweighs every finite cost.
double prohibitive_price(const CutCosts& costs) { return 2 * costs.finite_total(); }

// The costs in which Avoid and Prefer bind. Nothing if there are no such marks.
std::optional<CutCosts> with_marks_binding(CutCosts costs) {
  bool any = false;
  for (auto* list : {&costs.save, &costs.rerun}) {
    for (Cost& cost : *list) {
      if (cost.surcharge < costs.surcharge_per_mark || cost.surcharge == kInfinite) continue;
      cost.surcharge = kInfinite;
      any = true;
    }
  }
  return any ? std::optional(std::move(costs)) : std::nullopt;
}

class HullFinder {
 public:
  HullFinder(const CutProblem& problem, const CutNetwork& network, const CutCosts& costs)
      : problem_(problem), network_(network), costs_(costs) {}

  Hull find(int solves) && {
    std::vector<Vertex>& vertices = hull_.vertices;
    vertices.push_back(best_at(0));
    // The smallest cut that obeys every mark need not be on the hull, but a budget must be able to reach it.
    const std::optional<CutCosts> binding = with_marks_binding(costs_);
    if (binding && !network_.conflict(*binding))
      append_if_smaller(solve(*binding, prohibitive_price(*binding)));
    append_if_smaller(best_at(prohibitive_price(costs_)));

    std::vector<double> sags;
    for (size_t i = 0; i + 1 < vertices.size(); ++i) sags.push_back(sag_of_edge(i));
    for (; solves > 0 && !sags.empty(); --solves) {
      const size_t i = std::ranges::max_element(sags) - sags.begin();
      if (sags[i] < kFlatEnough) break;
      Vertex found = best_at(slope(vertices[i], vertices[i + 1]));
      sags[i] = 0;
      if (found.bytes >= vertices[i].bytes || found.bytes <= vertices[i + 1].bytes) continue;
      vertices.insert(vertices.begin() + i + 1, std::move(found));
      sags[i] = sag_of_edge(i);
      sags.insert(sags.begin() + i + 1, sag_of_edge(i + 1));
    }
    return std::move(hull_);
  }

 private:
  Vertex solve(const CutCosts& costs, double price) const {
    const CutState state(problem_, costs_, network_.solve(costs, price));
    return {state.cut(), state.cost(), state.bytes(), price};
  }

  Vertex best_at(double price) {
    Vertex vertex = solve(costs_, price);
    hull_.supports.push_back({{}, vertex.cost, vertex.bytes, price});
    return vertex;
  }

  void append_if_smaller(Vertex vertex) {
    if (vertex.bytes < hull_.vertices.back().bytes) hull_.vertices.push_back(std::move(vertex));
  }

  double sag_of_edge(size_t i) const {
    Vertex larger = hull_.vertices[i];
    const Vertex& smaller = hull_.vertices[i + 1];
    // The cut that obeys every mark was priced under other costs.
    if (larger.price > slope(larger, smaller) * 2 || larger.price >= smaller.price) larger.price = 0;
    return most_sag(larger, smaller, costs_.forward_seconds);
  }

  const CutProblem& problem_;
  const CutNetwork& network_;
  const CutCosts& costs_;
  Hull hull_;
};

}  // namespace

double Hull::lower_bound(int64_t bytes) const {
  double bound = 0;
  for (const Vertex& support : supports)
    bound = std::max(bound, support.cost + support.price * static_cast<double>(support.bytes - bytes));
  return bound;
}

Hull find_hull(const CutProblem& problem, const CutNetwork& network, const CutCosts& costs, int solves) {
  return HullFinder(problem, network, costs).find(solves);
}

}  // namespace cutline
