#include "passes/kernels/describe.h"

#include <algorithm>
#include <ranges>

#include "compiler/ir/kernel_limits.h"
#include "passes/kernels/geometry.h"

namespace cutline {
namespace {

using kernel::Skeleton;
using kernel::When;

// Fills a kernel with the roots of a group.
class GroupFiller {
 public:
  GroupFiller(const TaskContext& context, KernelBuilder& builder)
      : context_(context), graph_(context.facts.graph), b_(builder), elements_(context, builder) {}

  void add_roots(std::span<const InstanceId> roots) {
    for (const InstanceId root : roots) add_root(root);
  }

  // Only the results for columns are stored.
  void add_column_sums(std::span<const InstanceId> roots) {
    stores_only_columns_ = true;
    add_roots(roots);
  }

  void copy_base(const Instance& scatter) {
    define(scatter.first_slot, elements_.operand(scatter, 0, b_.position()), When::EachElement);
  }

  // The kernel's positions are those of the part.
  void add_part(const Instance& instance) {
    const Node& node = graph_.nodes[instance.node];
    const op::Insert& insert = *node.as<op::Insert>();
    const Sizes whole = elements_.shape_of(node.result());
    Sizes strides = dense_strides(whole);
    const Size start = elements_.place_along(node, insert.start, whole[insert.dim]) * strides[insert.dim];
    strides[insert.dim] = strides[insert.dim] * insert.step;
    const Index destination =
        b_.algebra().restride(b_.position(), elements_.shape_of(node.operands[1]), strides) + start;
    b_.store(context_.address_of(instance.first_slot), elements_.address(instance.first_slot, destination),
             elements_.operand(instance, 1, b_.position()), When::EachElement);
  }

  // The kernel's positions are those of the updates.
  void add_masked_updates(const Instance& instance) {
    const Node& node = graph_.nodes[instance.node];
    const op::Scatter& scatter = *node.as<op::Scatter>();
    const Sizes updates = elements_.shape_of(node.operands[1]), base = elements_.shape_of(node.result());
    const Index destination =
        elements_.indexed_position(instance, scatter.from, updates, base, b_.position());
    b_.store(context_.address_of(instance.first_slot), elements_.address(instance.first_slot, destination),
             elements_.operand(instance, 1, b_.position()), When::EachElement, scatter.combine,
             elements_.broadcast_operand(instance, node.operands.size() - 1, updates, b_.position()));
  }

  // The kernel's columns are the dimensions of the updates that `owned` marks, and its rows the others.
  void add_updates(const Instance& instance, const std::vector<bool>& owned) {
    const Node& node = graph_.nodes[instance.node];
    const op::Scatter& scatter = *node.as<op::Scatter>();
    const Sizes updates = elements_.shape_of(node.operands[1]), base = elements_.shape_of(node.result());
    Sizes row_shape = updates, column_shape = updates;
    for (size_t dim = 0; dim < updates.size(); ++dim) (owned[dim] ? row_shape : column_shape)[dim] = 1;
    IndexAlgebra& algebra = b_.algebra();
    const Index row_start = algebra.restride(b_.row(), row_shape, dense_strides(updates));
    const Index position = row_start + algebra.restride(b_.column(), column_shape, dense_strides(updates));
    const Index destination = elements_.indexed_position(instance, scatter.from, updates, base, position);
    if (b_.geometry().groups != 1) {
      // Rows that can meet at one destination start at the same place, and so have one owner.
      const Index start = elements_.indexed_position(instance, scatter.from, updates, base, row_start);
      const Index owner = algebra.remainder(algebra.quotient(start, innermost_indexed_stride(scatter, base)),
                                            b_.geometry().groups);
      b_.set_guard(b_.apply(Fn::Eq, {b_.value_of(owner), b_.value_of(b_.group())}));
    }
    // The base may be an input, which outlives the step that a bad index fails.
    const InstrId mask = graph_.updates.empty() ? kernel::kNoInstr : b_.passes_checks();
    b_.store(context_.address_of(instance.first_slot), elements_.address(instance.first_slot, destination),
             elements_.operand(instance, 1, position), When::EachElement, scatter.combine, mask);
  }

 private:
  void add_root(InstanceId root) {
    const Instance& instance = context_.step.flow.instances[root];
    const Node& node = graph_.nodes[instance.node];
    const DType type = graph_.type(node.result()).dtype;
    const auto reduced = [&] {
      return b_.convert(elements_.operand(instance, 0, b_.position()), arithmetic_type(type));
    };
    // Unlike a sum's, a product's rounding errors add up in any order.
    const auto running_type = [&](Combine combine) {
      return combine == Combine::Product && type == DType::F32 ? DType::F64 : arithmetic_type(type);
    };
    if (const auto* reduce = node.as<op::Reduce>()) {
      if (reduce->combine == Combine::MaxSumExp) return add_max_sum_exp(instance, reduced(), type);
      const DType running = running_type(reduce->combine);
      define(instance.first_slot,
             b_.add(kernel::RowReduce{reduce->combine}, running, {b_.convert(reduced(), running)}),
             When::EachRow);
    } else if (const auto* column = node.as<op::ColumnReduce>()) {
      const DType running = running_type(column->combine);
      define(instance.first_slot,
             b_.add(kernel::Accumulate{column->combine}, running, {b_.convert(reduced(), running)}),
             When::GroupEnd);
    } else if (const auto* scan = node.as<op::Scan>()) {
      // One long chain of roundings would lose more than eager PyTorch's CPU scan, which runs in f64.
      const DType running = is_float(type) ? DType::F64 : type;
      const InstrId starts =
          node.operands.size() > 1 ? elements_.operand(instance, 1, b_.position()) : kNoInstr;
      define(instance.first_slot,
             b_.add(kernel::Accumulate{scan->combine}, running, {b_.convert(reduced(), running), starts}),
             When::EachElement);
    } else if (context_.step.grouping.level_of[root] == Level::Row) {
      define(instance.first_slot, elements_.pointwise(instance, b_.row()), When::EachRow);
    } else if (context_.step.grouping.level_of[root] == Level::Column) {
      define(instance.first_slot, elements_.pointwise(instance, position_at(When::GroupEnd)), When::GroupEnd);
    } else {
      define(instance.first_slot, elements_.pointwise(instance, b_.position()), When::EachElement);
    }
  }

  static Size innermost_indexed_stride(const op::Scatter& scatter, const Sizes& base) {
    Size stride = 1;
    for (size_t dim = base.size(); dim > 0 && scatter.from[dim - 1] != op::kIndexed; --dim)
      stride = stride * base[dim - 1];
    return stride;
  }

  // A row that stays on chip is cheaper to sweep twice than to rescale as it goes. The choice rests on the
  // row's length alone, since the two ways round differently.
  void add_max_sum_exp(const Instance& instance, InstrId value, DType type) {
    const bool resident = b_.geometry().columns.value() <=
                          longest_resident_row(context_.facts.hardware.target, context_.facts.row_lanes);
    const InstrId max =
        b_.add(kernel::RowReduce{resident ? Combine::Max : Combine::MaxSumExp}, type, {value});
    const InstrId sum = resident ? b_.add(kernel::RowReduce{Combine::Sum}, type,
                                          {b_.apply(Fn::Exp, {b_.apply(Fn::Sub, {value, max})})})
                                 : b_.add(kernel::SumOfExps{}, type, {max});
    define(instance.first_slot, max, When::EachRow);
    define(instance.first_slot + 1, sum, When::EachRow);
  }

  Index position_at(When when) const {
    if (when == When::GroupEnd) return b_.group() * b_.geometry().columns + b_.column();
    return when == When::EachRow ? b_.row() : b_.position();
  }

  void define(SlotId slot, InstrId value, When when) {
    const ValueId id = context_.step.flow.slots[slot].value;
    value = b_.convert(value, graph_.type(id).dtype);
    elements_.define(slot, value);
    if (!context_.step.stored[slot] || (stores_only_columns_ && when != When::GroupEnd)) return;
    b_.store(context_.address_of(slot), elements_.address(slot, position_at(when)), value, when,
             is_accumulated(context_.facts, id) ? Combine::Sum : Combine::Replace);
  }

  const TaskContext& context_;
  const Graph& graph_;
  KernelBuilder& b_;
  ElementEmitter elements_;
  bool stores_only_columns_ = false;
};

Size elements_of(const TaskContext& context, ValueId value) {
  return product_of(context.sizes.of(context.facts.graph, value));
}

// How many owners share the destinations.
// Each reads every index, so there are only as many as fill the device.
Size scatter_groups(const GraphFacts& facts, const Node& node, const std::vector<bool>& owned,
                    const kernel::Geometry& geometry) {
  for (const ValueId index : std::span(node.operands).subspan(2)) {
    for (size_t dim = 0; dim < owned.size(); ++dim) {
      if (owned[dim] && facts.graph.type(index).shape[dim] != 1) return 1;
    }
  }
  const int64_t columns = geometry.columns.value(), destinations = facts.elements[node.result()] / columns;
  const int64_t wanted = facts.hardware.target == Target::Cpu
                             ? (columns >= 64 ? 2 * facts.hardware.processors : 1)
                             : ceil_div(facts.hardware.resident_threads, columns);
  const int64_t groups = std::min({wanted, destinations, geometry.rows.value() / 8, int64_t{1024}});
  return Size::opaque(std::max<int64_t>(1, groups), geometry.rows.varies() || geometry.columns.varies());
}

BoundKernel describe_updates(const TaskContext& context, const Instance& instance) {
  const GraphFacts& facts = context.facts;
  const Node& node = facts.graph.nodes[instance.node];
  const Sizes updates = context.sizes.of(facts.graph, node.operands[1]);
  if (node.as<op::Scatter>()->is_masked(node.operands.size())) {
    return build_map(facts, product_of(updates), [&](KernelBuilder& builder) {
      GroupFiller(context, builder).add_masked_updates(instance);
    });
  }
  std::vector<bool> owned(updates.size());
  for (const int dim : node.as<op::Scatter>()->from) {
    if (dim != op::kIndexed) owned[dim] = true;
  }
  kernel::Geometry geometry{.skeleton = Skeleton::Scatter};
  for (size_t dim = 0; dim < updates.size(); ++dim) {
    Size& side = owned[dim] ? geometry.columns : geometry.rows;
    side = side * updates[dim];
  }
  geometry.rows_per_group = geometry.rows;
  geometry.groups = scatter_groups(facts, node, owned, geometry);
  return build_shaped(facts, geometry, [&](KernelBuilder& builder) {
    GroupFiller(context, builder).add_updates(instance, owned);
  });
}

std::vector<BoundKernel> describe_scatter(const TaskContext& context, const Instance& instance,
                                          Writes writes) {
  if (writes != Writes::All) return {describe_updates(context, instance)};
  const Size elements = elements_of(context, context.facts.graph.nodes[instance.node].result());
  return {build_map(context.facts, elements,
                    [&](KernelBuilder& builder) { GroupFiller(context, builder).copy_base(instance); }),
          describe_updates(context, instance)};
}

const Node& node_of(const TaskContext& context, InstanceId root) {
  return context.facts.graph.nodes[context.step.flow.instances[root].node];
}

kernel::Geometry geometry_of(const TaskContext& context, const Group& group, const Domain& domain) {
  const InstanceId reduction = *std::ranges::find_if(group.roots, [&](InstanceId root) {
    return context.facts.nodes[context.step.flow.instances[root].node].domain.rows > 0;
  });
  const Sizes matrix = context.sizes.of(context.facts.graph, node_of(context, reduction).operands[0]);
  const Size rows = matrix[0];
  // A CPU's runs are equally long at any size, unless there is only one.
  const bool runs_vary = context.facts.hardware.target == Target::Cuda || domain.block == domain.rows;
  return {.skeleton = domain.row_reductions ? Skeleton::Rows : Skeleton::Columns,
          .rows = rows,
          .columns = matrix[1],
          .groups = domain.block ? Size::opaque(domain.partials(), rows.varies()) : rows,
          .rows_per_group = Size::opaque(std::max<int64_t>(1, domain.block), rows.varies() && runs_vary),
          .row_stride = domain.stride};
}

// The group's column sums, and those of its roots that they are made from.
std::vector<InstanceId> roots_for_columns(const FusedStep& step, const Group& group) {
  std::set<InstanceId> needed;
  std::vector<InstanceId> roots;
  for (const InstanceId root : std::views::reverse(group.roots)) {
    if (step.grouping.level_of[root] != Level::Column && !needed.contains(root)) continue;
    roots.insert(roots.begin(), root);
    for (const Leaf& leaf : step.flow.leaves_of(step.flow.instances[root]))
      needed.insert(step.flow.slots[leaf.slot].instance);
  }
  return roots;
}

// The columns come first, since the rows' kernel may overwrite what both read.
std::vector<BoundKernel> describe_columns_then_rows(const TaskContext& context, const Group& group) {
  const std::vector<InstanceId> for_columns = roots_for_columns(context.step, group);
  std::vector<InstanceId> for_rows = group.roots;
  std::erase_if(for_rows,
                [&](InstanceId root) { return context.step.grouping.level_of[root] == Level::Column; });
  Domain columns = group.domain, rows = group.domain;
  columns.row_reductions = 0;
  rows.block = 0;
  rows.stride = 1;
  return {build_shaped(
              context.facts, geometry_of(context, group, columns),
              [&](KernelBuilder& builder) { GroupFiller(context, builder).add_column_sums(for_columns); }),
          build_shaped(context.facts, geometry_of(context, group, rows),
                       [&](KernelBuilder& builder) { GroupFiller(context, builder).add_roots(for_rows); })};
}

}  // namespace

std::vector<BoundKernel> describe_task(const TaskContext& context, TaskId task) {
  const Group& group = context.step.grouping.groups[task];
  const Instance& first = context.step.flow.instances[group.roots[0]];
  const Node& node = context.facts.graph.nodes[first.node];
  const Domain& domain = group.domain;
  const Writes writes = context.step.writes[task];
  if (domain.elements == 0 || writes == Writes::Nothing) return {};
  if (node.as<op::Scatter>()) return describe_scatter(context, first, writes);
  if (writes == Writes::Changes) {
    const Size elements = elements_of(context, node.operands[1]);
    if (elements == 0) return {};
    return {build_map(context.facts, elements,
                      [&](KernelBuilder& builder) { GroupFiller(context, builder).add_part(first); })};
  }

  if (domain.column_reductions > 0 && context.facts.has_long_rows(domain) && !context.has_clusters)
    return describe_columns_then_rows(context, group);

  const KernelFiller fill = [&](KernelBuilder& builder) {
    GroupFiller(context, builder).add_roots(group.roots);
  };
  if (node.as<op::Scan>()) {
    const Sizes shape = context.sizes.of(context.facts.graph, node.result());
    return {build_shaped(
        context.facts,
        {.skeleton = Skeleton::Columns, .rows = shape[0], .columns = shape[1], .rows_per_group = shape[0]},
        fill)};
  }
  if (domain.rows == 0) return {build_map(context.facts, elements_of(context, node.result()), fill)};
  return {build_shaped(context.facts, geometry_of(context, group, domain), fill)};
}

bool reads_only_where_it_writes(const GraphFacts& facts, const FusedStep& step, TaskId task, SlotId read,
                                SlotId written) {
  const VaryingSizes fixed;
  const TaskContext context{facts,
                            step,
                            fixed,
                            [](SlotId slot) { return Address{.buffer = slot}; },
                            [](const Node&) { return 0; },
                            /*has_clusters=*/true};
  return std::ranges::all_of(describe_task(context, task), [&](const BoundKernel& bound) {
    const auto is_in = [&](const kernel::Access& access, SlotId slot) {
      return bound.arguments[access.source].buffer == slot;
    };
    const kernel::Store& store = *std::ranges::find_if(
        bound.kernel.stores, [&](const kernel::Store& each) { return is_in(each.access, written); });
    return std::ranges::all_of(bound.kernel.instrs, [&](const kernel::Instr& instr) {
      const auto* load = instr.as<kernel::Load>();
      if (!load || load->from_table || !is_in(load->access, read)) return true;
      return instr.operands[0] == store.index && load->access.contiguous == store.access.contiguous;
    });
  });
}

BoundKernel describe_zero_fill(const GraphFacts& facts, const TensorRef& tensor, const Sizes& shape) {
  return build_map(facts, product_of(shape), [&](KernelBuilder& builder) {
    builder.store(tensor.address,
                  builder.algebra().restride(builder.position(), shape, strides_of(shape, tensor.strides)),
                  builder.literal(int64_t{0}, tensor.type.dtype), When::EachElement);
  });
}

bool is_accumulated(const GraphFacts& facts, ValueId storage) {
  return facts.is_body && std::ranges::any_of(facts.graph.outputs, [&](const NamedValue& output) {
           return output.accumulated && facts.storage[output.value] == storage;
         });
}

}  // namespace cutline
