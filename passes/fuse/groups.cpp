#include "passes/fuse/groups.h"

#include <algorithm>

#include "compiler/ir/kernel_limits.h"
#include "passes/cost/filling.h"

namespace cutline {
namespace {

// How many newer kernels a root may be moved across.
constexpr int32_t kWindow = 8;
// Bounds on one kernel, which keep it within a GPU thread's registers.
constexpr int kMostCost = 1200;
constexpr int kMostLeaves = 64;
constexpr int kMostRowReductions = 8;
constexpr int kMostColumnReductions = 4;
// A cluster takes all the rows of one partial sum, so fewer of those would leave most of a GPU idle.
constexpr int64_t kFewestClusters = 8;

struct OpenGroup {
  Group group;
  // The instance at whose place in the schedule it runs.
  InstanceId position = kNone;
  // How many groups there were when it took that place.
  int32_t age = 0;
  int cost = 0, leaves = 0;
  bool solo = false;
  // Another group reads its results, so it cannot move later.
  bool consumed = false;
  // The latest group to reduce one of its results further.
  int32_t follower = kNone;
};

class Grouper {
 public:
  Grouper(const GraphFacts& facts, const Dataflow& flow)
      : facts_(facts),
        flow_(flow),
        group_of_(flow.instances.size(), kNone),
        level_of_(flow.instances.size()),
        after_row_sum_(flow.instances.size()),
        last_reader_(flow.slots.size(), kNone) {}

  Grouping run() {
    for (InstanceId id = 0; id < std::ssize(flow_.instances); ++id) {
      if (flow_.instances[id].live && flow_.instances[id].root) place(id);
    }
    std::erase_if(open_, [](const OpenGroup& open) { return open.group.roots.empty(); });
    std::ranges::sort(open_, {}, &OpenGroup::position);
    Grouping grouping{.group_of = std::move(group_of_), .level_of = std::move(level_of_)};
    grouping.groups.reserve(open_.size());
    for (OpenGroup& open : open_) {
      for (const InstanceId root : open.group.roots) grouping.group_of[root] = std::ssize(grouping.groups);
      grouping.groups.push_back(std::move(open.group));
    }
    return grouping;
  }

 private:
  std::span<const Leaf> leaves(InstanceId root) const { return flow_.leaves_of(flow_.instances[root]); }
  const Domain& domain(InstanceId root) const { return facts_.nodes[flow_.instances[root].node].domain; }
  int32_t writer(const Leaf& leaf) const {
    const InstanceId instance = flow_.slots[leaf.slot].instance;
    return instance == kNone ? kNone : group_of_[instance];
  }

  bool is_solo(InstanceId root) const {
    const NodeFacts& facts = facts_.nodes[flow_.instances[root].node];
    const bool fusible = facts.kind == OpKind::Pointwise || facts.domain.rows > 0;
    return !fusible || facts.writes_back || facts.domain.elements == 0;
  }

  bool is_reduction(InstanceId root) const { return domain(root).rows > 0; }
  Level level_of(const Leaf& leaf) const { return level_of_[flow_.slots[leaf.slot].instance]; }

  // A pointwise root follows the group's reductions if it has one result for each of theirs.
  Level level_in(InstanceId root, int32_t group) const {
    const Domain& own = domain(root);
    if (is_reduction(root)) return own.row_reductions ? Level::Row : Level::Column;
    if (group == kNone) return Level::Element;
    const Domain& shared = open_[group].group.domain;
    const auto is_column_sum = [&](const Leaf& leaf) {
      return writer(leaf) == group && level_of(leaf) == Level::Column;
    };
    if (std::ranges::any_of(leaves(root), is_column_sum) &&
        own.elements == shared.partials() * shared.columns)
      return Level::Column;
    return shared.row_reductions > 0 && own.elements == shared.rows ? Level::Row : Level::Element;
  }

  bool is_epilogue(InstanceId root, Level level) const {
    return !is_reduction(root) && level != Level::Element;
  }

  void place(InstanceId root) {
    const bool solo = is_solo(root);
    int32_t chosen = solo ? kNone : best_group(root);
    level_of_[root] = level_in(root, chosen);
    if (chosen == kNone) {
      chosen = static_cast<int32_t>(open_.size());
      open_.push_back({.group = {.domain = domain(root)}, .position = root, .age = chosen, .solo = solo});
    } else {
      join(root, open_[chosen], chosen);
    }
    OpenGroup& open = open_[chosen];
    open.group.roots.push_back(root);
    open.cost += flow_.instances[root].cost;
    open.leaves += flow_.instances[root].leaf_count + 1;
    group_of_[root] = chosen;
    for (const Leaf& leaf : leaves(root)) {
      const int32_t other = writer(leaf);
      if (other != kNone && other != chosen && !absorb(root, chosen, other)) {
        open_[other].consumed = true;
        if (reduces_further(root, leaf)) open_[other].follower = chosen;
      }
      if (leaf.divisor == 1 && !solo) last_reader_[leaf.slot] = chosen;
    }
    after_row_sum_[root] = waits_for_row_sum(root, chosen);
  }

  void join(InstanceId root, OpenGroup& open, int32_t id) {
    if (!can_hoist(root, id)) {
      open.position = root;
      open.age = static_cast<int32_t>(open_.size());
    }
    if (!is_epilogue(root, level_of_[root])) open.group.domain = *merged(open.group.domain, domain(root));
  }

  bool reduces_further(InstanceId root, const Leaf& leaf) const {
    return is_reduction(root) && writer(leaf) != kNone && level_of(leaf) != Level::Element;
  }

  // The one with which `root` shares the most bytes. Failing that, small work joins a neighbour to spare a
  // launch: the next levels of several sums go together, and what is done for each short row goes with the
  // row.
  int32_t best_group(InstanceId root) const {
    int32_t best = kNone;
    int64_t most = -1;
    const auto offer = [&](int32_t group, int64_t gain) {
      if (group == kNone || gain <= most || !can_join(root, group)) return;
      best = group;
      most = gain;
    };
    for (const Leaf& leaf : leaves(root)) {
      const int64_t bytes = facts_.bytes[flow_.slots[leaf.slot].value];
      // Joining the writer may save the write as well as the read.
      offer(writer(leaf), 2 * bytes);
      if (leaf.divisor == 1) offer(last_reader_[leaf.slot], bytes);
      if (reduces_further(root, leaf)) offer(open_[writer(leaf)].follower, 0);
    }
    if (const auto newest = static_cast<int32_t>(open_.size()) - 1;
        newest >= 0 && open_[newest].group.domain.columns <= kLongestShortRow && !is_reduction(root) &&
        level_in(root, newest) == Level::Row)
      offer(newest, 0);
    return best;
  }

  std::optional<Domain> merged(const Domain& a, const Domain& b) const {
    if (a.elements != b.elements || (a.rows && b.rows && a.rows != b.rows) ||
        (a.block && b.block && (a.block != b.block || a.stride != b.stride)))
      return std::nullopt;
    const Domain both{a.elements,
                      std::max(a.rows, b.rows),
                      std::max(a.columns, b.columns),
                      std::max(a.block, b.block),
                      std::max(a.stride, b.stride),
                      a.row_reductions + b.row_reductions,
                      a.column_reductions + b.column_reductions};
    if (both.row_reductions > kMostRowReductions || both.column_reductions > kMostColumnReductions)
      return std::nullopt;
    if (both.row_reductions && both.column_reductions && !holds_columns(both)) return std::nullopt;
    return both;
  }

  // A thread must keep the same columns from row to row, and have room for their sums.
  bool holds_columns(const Domain& domain) const {
    if (facts_.skews(domain.columns) && domain.stride == 1) return false;
    // One block would then take all the rows of a partial sum.
    if (!facts_.has_long_rows(domain) && starves(domain.elements, domain.partials(), facts_.hardware))
      return false;
    if (domain.columns <= longest_row_with_many_column_sums(facts_.hardware.target, facts_.row_lanes))
      return true;
    return facts_.hardware.target == Target::Cuda && domain.columns <= kLongestClusterRow &&
           domain.column_reductions <= kMostLongColumnSums && domain.partials() >= kFewestClusters;
  }

  bool waits_for_row_sum(InstanceId root, int32_t group) const {
    return std::ranges::any_of(leaves(root), [&](const Leaf& leaf) {
      const InstanceId source = flow_.slots[leaf.slot].instance;
      return writer(leaf) == group && (domain(source).row_reductions > 0 || after_row_sum_[source]);
    });
  }

  // Whether all that `root` reads from `group` is at hand at its own position, in a kernel over `both`.
  bool reads_locally(InstanceId root, Level level, int32_t group, const Domain& both) const {
    // Without clusters, the column sums of long rows are a kernel of their own, which runs first.
    if (level == Level::Column && facts_.has_long_rows(both) && waits_for_row_sum(root, group)) return false;
    return std::ranges::all_of(leaves(root), [&](const Leaf& leaf) {
      if (writer(leaf) != group) return true;
      if (is_epilogue(root, level)) return level_of(leaf) == level && leaf.divisor == 1;
      return (level_of(leaf) == Level::Row && leaf.divisor == both.columns) ||
             (level_of(leaf) == Level::Element && leaf.divisor == 1);
    });
  }

  bool is_within_reach(const OpenGroup& open, InstanceId root, int cost, int leaves) const {
    return !open.solo && !open.group.roots.empty() &&
           flow_.instances[open.position].pass == flow_.instances[root].pass &&
           std::ssize(open_) - open.age <= kWindow && open.cost + cost <= kMostCost &&
           open.leaves + leaves <= kMostLeaves;
  }

  bool has_call_between(InstanceId a, InstanceId b) const {
    return flow_.instances[a].calls_before != flow_.instances[b].calls_before;
  }

  // Whether `root` can run at the group's place.
  bool can_hoist(InstanceId root, int32_t group) const {
    const OpenGroup& open = open_[group];
    // A full-sized result would be alive during the call, which the schedule did not ask for.
    const bool full_sized = !is_reduction(root) && level_in(root, group) != Level::Row;
    if (full_sized && has_call_between(open.position, root)) return false;
    return std::ranges::all_of(leaves(root), [&](const Leaf& leaf) {
      return writer(leaf) == kNone || open_[writer(leaf)].position <= open.position;
    });
  }

  bool can_join(InstanceId root, int32_t group) const {
    const OpenGroup& open = open_[group];
    if (!is_within_reach(open, root, flow_.instances[root].cost, flow_.instances[root].leaf_count))
      return false;
    const Level level = level_in(root, group);
    const std::optional<Domain> both =
        is_epilogue(root, level) ? open.group.domain : merged(open.group.domain, domain(root));
    if (!both || !reads_locally(root, level, group, *both)) return false;
    return can_hoist(root, group) || (!open.consumed && !has_call_between(open.position, root));
  }

  // Moves an earlier group that only `root` reads into root's own.
  bool absorb(InstanceId root, int32_t into, int32_t earlier) {
    OpenGroup &target = open_[into], &source = open_[earlier];
    if (target.solo || source.consumed || is_epilogue(root, level_of_[root]) ||
        !is_within_reach(source, root, target.cost, target.leaves) ||
        has_call_between(source.position, target.position)) {
      return false;
    }
    const std::optional<Domain> both = merged(target.group.domain, source.group.domain);
    if (!both || !reads_locally(root, level_of_[root], earlier, *both)) return false;
    target.group.domain = *both;
    target.cost += source.cost;
    target.leaves += source.leaves;
    for (const InstanceId moved : source.group.roots) {
      group_of_[moved] = into;
      target.group.roots.push_back(moved);
    }
    std::ranges::sort(target.group.roots);
    source.group.roots.clear();
    return true;
  }

  const GraphFacts& facts_;
  const Dataflow& flow_;
  std::vector<OpenGroup> open_;
  std::vector<int32_t> group_of_;
  std::vector<Level> level_of_;
  // Whether a root needs the result of a row reduction in its own group.
  std::vector<bool> after_row_sum_;
  // For each slot, the latest group to read it element for element.
  std::vector<int32_t> last_reader_;
};

}  // namespace

Grouping group_roots(const GraphFacts& facts, const Dataflow& flow) { return Grouper(facts, flow).run(); }

}  // namespace cutline
