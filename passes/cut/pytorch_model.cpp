#include "passes/cut/pytorch_model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "compiler/format/trace.h"
#include "passes/cut/min_cut.h"
#include "passes/cut/pytorch_nodes.h"
#include "runtime/error.h"

namespace cutline {
namespace {

constexpr int kMostDistance = 100;
// A node counts as a reduction if its arguments are more than this many times its size.
constexpr double kReductionRatio = 4;
// A run of fusing nodes is broken after this many places in forward's order.
constexpr int kLongestChain = 100;

class PytorchModel {
 public:
  explicit PytorchModel(std::vector<TorchNode> nodes)
      : nodes_(std::move(nodes)),
        users_(nodes_.size()),
        live_(nodes_.size()),
        after_tangent_(nodes_.size()),
        banned_(nodes_.size()),
        order_(nodes_.size(), kNone) {
    classify();
    for (int n = 0; n < nodes_.size(); ++n) {
      if (in_forward(n) && is_banned_alone(n)) ban(n);
    }
    ban_distant_users();
    ban_long_chains();
  }

  std::vector<ValueId> saved(double distance_base) const {
    const auto before = [](int n) { return 2 + 2 * n; };
    const auto after = [](int n) { return 3 + 2 * n; };
    std::vector<FlowNetwork::Edge> edges;
    std::vector<double> capacities;
    const auto connect = [&](int from, int to, double capacity) {
      edges.push_back({from, to});
      capacities.push_back(capacity);
    };
    const std::vector<double> weight = weights(distance_base);
    for (int n = 0; n < nodes_.size(); ++n) {
      if (!live_[n]) continue;
      if (after_tangent_[n] || must_rerun(n)) {
        connect(before(n), FlowNetwork::kSink, kInfinite);
        continue;
      }
      if (banned_[n]) connect(FlowNetwork::kSource, before(n), kInfinite);
      if (nodes_[n].is_gradient) connect(after(n), FlowNetwork::kSink, kInfinite);
      connect(before(n), after(n), weight[n]);
      for (const int user : users_[n]) connect(after(n), before(user), kInfinite);
    }
    const FlowNetwork network(before(nodes_.size()), std::move(edges));
    if (!network.infinite_path(capacities).empty())
      throw UserError("under the pytorch model, no cut obeys the recompute marks; try the traffic model");
    const std::vector<bool> in_backward = network.sink_side(capacities);
    std::vector<ValueId> values;
    for (int n = 0; n < nodes_.size(); ++n) {
      if (!in_backward[before(n)] && in_backward[after(n)] && nodes_[n].value != kNone)
        values.push_back(nodes_[n].value);
    }
    return values;
  }

 private:
  void classify() {
    std::vector<bool> forward(nodes_.size());
    for (int n = nodes_.size() - 1; n >= 0; --n) {
      const TorchNode& node = nodes_[n];
      forward[n] = forward[n] || node.is_output || node.op == TorchOp::Input;
      live_[n] = live_[n] || forward[n] || node.is_gradient || node.pinned;
      if (!live_[n]) continue;
      for (const int operand : node.operands) {
        live_[operand] = true;
        forward[operand] = forward[operand] || forward[n];
        if (users_[operand].empty() || users_[operand].back() != n) users_[operand].push_back(n);
      }
    }
    int next = 0;
    for (int n = 0; n < nodes_.size(); ++n) {
      if (forward[n]) order_[n] = next++;
      after_tangent_[n] =
          nodes_[n].op == TorchOp::Tangent ||
          std::ranges::any_of(nodes_[n].operands, [&](int operand) { return bool(after_tangent_[operand]); });
    }
  }

  bool in_forward(int n) const { return order_[n] != kNone; }
  bool leaves_graph(int n) const { return nodes_[n].is_output || nodes_[n].is_gradient; }
  bool must_rerun(int n) const {
    return nodes_[n].mark == Recompute::Always || nodes_[n].mark == Recompute::Prefer;
  }
  bool can_fuse(int n) const {
    return nodes_[n].op >= TorchOp::Pick && nodes_[n].op <= TorchOp::FusingRandom;
  }
  bool fuses_into(int n, int user) const {
    return nodes_[user].op == TorchOp::Concat || (can_fuse(n) && can_fuse(user));
  }

  void ban(int n) {
    banned_[n] = banned_[n] || (nodes_[n].op != TorchOp::View && !nodes_[n].is_internal && !must_rerun(n));
  }

  // Three of the five rules: an op that is not known to be cheap, a value that backward would have to put in
  // memory anyway, and a reduction.
  bool is_banned_alone(int n) const {
    const TorchNode& node = nodes_[n];
    if (node.op == TorchOp::Pick || node.op == TorchOp::Attribute) return false;
    if (node.mark == Recompute::Never || node.mark == Recompute::Avoid || node.pinned) return true;
    if (node.op == TorchOp::Literal || node.op == TorchOp::View) return false;
    return node.op != TorchOp::Cheap || backward_stores(n) ||
           kReductionRatio * node.bytes < node.argument_bytes;
  }

  bool backward_stores(int n) const {
    for (std::vector<int> aliases{n}; !aliases.empty();) {
      const int alias = aliases.back();
      aliases.pop_back();
      if (leaves_graph(alias)) return true;
      for (const int user : users_[alias]) {
        if (!in_forward(user) && !fuses_into(alias, user)) return true;
        if (nodes_[user].op == TorchOp::View) aliases.push_back(user);
      }
    }
    return false;
  }

  // The fourth: of a value's two users, the later is banned if a kernel ends between them, as at a residual.
  void ban_distant_users() {
    for (int n = 0; n < nodes_.size(); ++n) {
      if (!in_forward(n)) continue;
      // Each node ahead, and whether everything that leads to it fuses.
      std::map<int, bool> ahead;
      for (const int user : users_[n]) {
        if (in_forward(user)) ahead[user] = true;
      }
      if (ahead.size() < 2) continue;
      const int last_user = ahead.rbegin()->first;
      for (; !ahead.empty() && ahead.begin()->second; ahead.erase(ahead.begin())) {
        const int reached = ahead.begin()->first;
        for (const int user : users_[reached]) {
          if (in_forward(user) && user <= last_user)
            ahead.try_emplace(user, true).first->second &= fuses_into(reached, user);
        }
      }
      for (const int user : users_[n]) {
        if (!ahead.empty() && in_forward(user) && user > ahead.begin()->first && fuses_into(n, user))
          ban(user);
      }
    }
  }

  // The fifth: a long run of fusing nodes is broken where it narrows to one.
  void ban_long_chains() {
    std::vector<bool> walked(nodes_.size());
    for (int start = 0; start < nodes_.size(); ++start) {
      if (!in_forward(start)) continue;
      // A node that is reached along two edges is not a narrowing.
      for (std::multiset<int> ahead{start}; !ahead.empty();) {
        const int n = ahead.extract(ahead.begin()).value();
        if (walked[n]) continue;
        walked[n] = true;
        if (ahead.empty() && order_[n] > order_[start] + kLongestChain) {
          ban(n);
          break;
        }
        for (const int user : users_[n]) {
          if (in_forward(user) && fuses_into(n, user) && !banned_[user]) ahead.insert(user);
        }
      }
    }
  }

  std::vector<double> weights(double base) const {
    std::vector<double> powers(kMostDistance + 1, 1), weight(nodes_.size());
    for (int i = 1; i <= kMostDistance; ++i) powers[i] = powers[i - 1] * base;
    std::vector<int> distance(nodes_.size());
    for (int n = nodes_.size() - 1; n >= 0; --n) {
      const TorchNode& node = nodes_[n];
      distance[n] = in_forward(n) ? kMostDistance : 0;
      for (const int user : users_[n]) distance[n] = std::min(distance[n], distance[user] + 1);
      const bool written = node.op == TorchOp::Input || leaves_graph(n) ||
                           std::ranges::any_of(users_[n], [&](int user) { return !fuses_into(n, user); });
      weight[n] = std::floor(node.bytes * powers[std::max(distance[n], 1)]) * (written ? 1 : 2);
      if (node.is_parameter) weight[n] = 0;
      if (node.is_list || node.is_internal) weight[n] = kInfinite;
    }
    return weight;
  }

  std::vector<TorchNode> nodes_;
  std::vector<std::vector<int>> users_;
  std::vector<bool> live_, after_tangent_, banned_;
  // The place among the nodes that forward needs.
  std::vector<int> order_;
};

}  // namespace

std::vector<ValueId> saved_by_pytorch(const CutProblem& problem, const Trace* trace, double distance_base) {
  const bool is_joint = trace && trace->differentiate.empty();
  return PytorchModel(is_joint ? torch_nodes_of(*trace, problem.graph) : torch_nodes_of(problem))
      .saved(distance_base);
}

}  // namespace cutline
