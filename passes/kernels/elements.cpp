#include "passes/kernels/elements.h"

#include <cmath>

#include "runtime/error.h"

namespace cutline {
namespace {

// The strides by which a position in `to` moves in a row-major tensor of shape `from`.
Sizes broadcast_strides(const Sizes& from, const Sizes& to) {
  Sizes strides = dense_strides(from);
  for (size_t dim = 0; dim < from.size(); ++dim) strides[dim] = from[dim] == 1 ? 0 : strides[dim];
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

double magnitude(const Scalar& scalar) {
  return std::abs(std::visit([](auto number) { return static_cast<double>(number); }, scalar));
}

// Those that follow from no size, and that make an instruction cheaper.
bool is_plain_number(const Scalar& scalar) {
  const double size = magnitude(scalar);
  return size == 0 || size == 0.5 || size == 1 || size == 2 || !std::isfinite(size);
}

// Whether a literal in place of the second operand, that splat, spares many instructions.
bool wants_literal(const Graph& graph, const Node& node, const op::Splat& second) {
  const op::Elementwise& op = *node.as<op::Elementwise>();
  if (graph.varies(node) == Varies::Arguments) return false;
  if (!is_float(op.compute)) return op.fn == Fn::Div || op.fn == Fn::Rem;
  const Node* first = graph.producer(node.operands[0]);
  while (first && first->kind() == OpKind::View) first = graph.producer(first->operands[0]);
  const bool is_mean = first && first->kind() == OpKind::Looped;
  int exponent = 0;
  return op.fn == Fn::Pow ||
         (op.fn == Fn::Div && !is_mean && std::frexp(magnitude(second.value), &exponent) == 0.5);
}

}  // namespace

ElementEmitter::ElementEmitter(const TaskContext& context, KernelBuilder& builder)
    : context_(context),
      graph_(context.facts.graph),
      flow_(context.step.flow),
      b_(builder),
      algebra_(builder.algebra()) {}

// One in the far half is taken to count from the end.
Size ElementEmitter::place_along(const Node& node, int64_t place, Size size) const {
  return Size::opaque(
      place, graph_.varies(node) == Varies::Arguments || (size.varies() && 2 * place > size.value()));
}

Index ElementEmitter::through_view(const Node& view, const Index& position) {
  if (view.has(KeepsOrder)) return position;
  const Sizes from = shape_of(view.operands[0]), to = shape_of(view.result());
  Sizes strides = dense_strides(from);
  Size offset = 0;
  if (const auto* slice = view.as<op::Slice>()) {
    offset = place_along(view, slice->start, from[slice->dim]) * strides[slice->dim];
    strides[slice->dim] = strides[slice->dim] * slice->step;
  } else if (const auto* permute = view.as<op::Permute>()) {
    const Sizes before = strides;
    for (size_t dim = 0; dim < to.size(); ++dim) strides[dim] = before[permute->order[dim]];
  } else if (const auto* restride = view.as<op::Restride>()) {
    const Sizes dense = strides;
    strides = strides_of(to, restride->strides);
    // A diagonal's stride is a sum of the operand's.
    const auto varying = std::ranges::find_if(dense.rbegin(), dense.rend(), &Size::varies);
    for (Size& stride : strides) {
      if (const auto same = std::ranges::find(dense, stride.value(), &Size::value); same != dense.end()) {
        stride = *same;
      } else if (varying != dense.rend() && stride.value() > varying->value()) {
        stride = Size::opaque(stride.value(), true);
      }
    }
    offset = place_along(view, restride->offset, product_of(from));
  } else {
    ensure(view.as<op::Broadcast>() != nullptr, "a view has no kernel code");
    strides = broadcast_strides(from, to);
  }
  return algebra_.restride(position, to, strides) + offset;
}

InstrId ElementEmitter::operand(const Instance& instance, size_t operand, Index position, InstrId mask) {
  const Node* producer = graph_.producer(node_of(instance).operands[operand]);
  for (; producer && producer->kind() == OpKind::View; producer = graph_.producer(producer->operands[0])) {
    position = through_view(*producer, position);
  }
  const SlotId slot = flow_.operands_of(instance)[operand];
  return slot == kNone ? generated(*producer, position, mask) : slot_element(slot, position, mask);
}

InstrId ElementEmitter::broadcast_operand(const Instance& instance, size_t operand, const Sizes& shape,
                                          const Index& position, InstrId mask) {
  const Sizes from = shape_of(node_of(instance).operands[operand]);
  return this->operand(instance, operand, algebra_.restride(position, shape, broadcast_strides(from, shape)),
                       mask);
}

// Nothing tells which of a call's numbers follow from its sizes, as a mean's divisor does.
InstrId ElementEmitter::splat_number(const Node& splat, bool stays_literal) {
  const Scalar& value = splat.as<op::Splat>()->value;
  const DType type = graph_.type(splat.result()).dtype;
  if (stays_literal || !context_.sizes.any() || is_plain_number(value)) return b_.literal(value, type);
  const auto [entry, fresh] = numbers_.try_emplace(splat.result());
  if (fresh) entry->second = b_.convert(b_.parameter(value), type);
  return entry->second;
}

InstrId ElementEmitter::generated(const Node& generator, const Index& position, InstrId mask) {
  const DType type = graph_.type(generator.result()).dtype;
  if (generator.as<op::Splat>()) return splat_number(generator, false);
  if (const auto* constant = generator.as<op::Constant>())
    return b_.load_table(constant->bytes, type, position, mask);
  const InstrId number = b_.convert(b_.value_of(position), type);
  iotas_.emplace(number, position);
  return number;
}

Index ElementEmitter::address(SlotId slot, const Index& position) {
  const ValueId value = flow_.slots[slot].value;
  const Sizes shape = shape_of(value);
  return algebra_.restride(position, shape, strides_of(shape, context_.facts.layouts[value]->strides));
}

InstrId ElementEmitter::slot_element(SlotId slot, const Index& position, InstrId mask) {
  if (const auto root = roots_.find(slot); root != roots_.end()) return root->second;
  const std::tuple key(slot, position, mask);
  if (const auto known = elements_.find(key); known != elements_.end()) return known->second;
  const Slot& source = flow_.slots[slot];
  const InstrId value = flow_.is_inlined(slot)
                            ? pointwise(flow_.instances[source.instance], position, mask)
                            : b_.load(context_.address_of(slot), graph_.type(source.value).dtype,
                                      address(slot, position), mask);
  return elements_[key] = value;
}

InstrId ElementEmitter::pointwise(const Instance& instance, const Index& position, InstrId mask) {
  const Node& node = node_of(instance);
  if (const auto* op = node.as<op::Elementwise>()) return elementwise(instance, *op, position, mask);
  if (const auto* concat = node.as<op::Concat>()) return concatenated(instance, concat->dim, position, mask);
  if (const auto* insert = node.as<op::Insert>()) return inserted(instance, *insert, position, mask);
  if (const auto* rotate = node.as<op::Rotate>()) {
    const Sizes shape = shape_of(node.result());
    const Size size = shape[rotate->dim], stride = dense_strides(shape)[rotate->dim];
    const Index here = algebra_.remainder(algebra_.quotient(position, stride), size);
    const Index there = algebra_.remainder(here + (size - place_along(node, rotate->shift, size)), size);
    const Index source = position + here * -stride + there * stride;
    return operand(instance, 0, algebra_.bounded(source, {0, product_of(shape).value() - 1}), mask);
  }
  if (const auto* gather = node.as<op::Gather>()) {
    const Sizes shape = shape_of(node.result()), source = shape_of(node.operands[0]);
    return operand(instance, 0, indexed_position(instance, gather->from, shape, source, position, mask),
                   mask);
  }
  if (node.as<op::Search>()) return searched(instance, position, mask);
  const InstrId value = b_.convert(operand(instance, 0, position, mask), DType::I64);
  if (const auto* random = node.as<op::Random>())
    return drawn(value, b_.parameter(random->stream), graph_.type(node.result()).dtype);
  const auto* check = node.as<op::CheckIndex>();
  ensure(check != nullptr, "a pointwise op has no kernel code");
  if (check->cpu_only && context_.facts.hardware.target != Target::Cpu)
    return b_.literal(int64_t{0}, DType::I64);
  const InstrId size = context_.sizes.any() ? b_.parameter(check->size) : b_.literal(check->size, DType::I64);
  return b_.add(kernel::CheckIndex{check->wraps}, DType::I64,
                {value, b_.parameter(context_.check_number(node)), size, mask});
}

InstrId ElementEmitter::elementwise(const Instance& instance, const op::Elementwise& op,
                                    const Index& position, InstrId mask) {
  const TensorType& type = graph_.type(node_of(instance).result());
  const Sizes shape = shape_of(node_of(instance).result());
  std::vector<InstrId> operands;
  for (size_t i = 0; i < node_of(instance).operands.size(); ++i) {
    const Node* maker = graph_.producer(node_of(instance).operands[i]);
    const InstrId value = maker && maker->as<op::Splat>()
                              ? splat_number(*maker, i == 1 && wants_literal(graph_, node_of(instance),
                                                                             *maker->as<op::Splat>()))
                              : broadcast_operand(instance, i, shape, position, mask);
    operands.push_back(op.fn == Fn::Select && i == 0 ? value : b_.convert(value, op.compute));
  }
  if (op.fn == Fn::Lt && op.compute == DType::F32 && draws_.contains(operands[0]) &&
      graph_.produced_by<op::Splat>(node_of(instance).operands[1]))
    return b_.convert(is_draw_below(operands[0], operands[1]), type.dtype);
  return b_.convert(b_.apply(op.fn, std::move(operands)), type.dtype);
}

InstrId ElementEmitter::drawn(InstrId counter, InstrId stream, DType type) {
  if (type == DType::I64) return b_.add(kernel::Random{}, type, {counter, stream});
  constexpr int64_t kSharers = 1 << op::kSharedDrawBits;
  // Where the counter is a position, the algebra can see that all the lanes share their bits.
  const auto iota = iotas_.find(counter);
  const bool is_iota = iota != iotas_.end();
  const InstrId shared = is_iota ? b_.value_of(algebra_.quotient(iota->second, kSharers))
                                 : b_.apply(Fn::Shr, {counter, b_.literal(op::kSharedDrawBits, DType::I64)});
  const InstrId member = is_iota ? b_.value_of(algebra_.remainder(iota->second, kSharers))
                                 : b_.apply(Fn::And, {counter, b_.literal(kSharers - 1, DType::I64)});
  const InstrId bits = b_.add(kernel::Random{}, DType::I32,
                              {b_.convert(shared, DType::I64), stream, b_.convert(member, DType::I32)});
  const InstrId draw = b_.apply(Fn::Mul, {b_.convert(bits, type), b_.literal(0x1p-24, type)});
  draws_[draw] = bits;
  return draw;
}

// A mask's draws then stay integers.
InstrId ElementEmitter::is_draw_below(InstrId draw, InstrId bound) {
  const InstrId chance = b_.apply(
      Fn::Max, {b_.apply(Fn::Min, {bound, b_.literal(1.0, DType::F32)}), b_.literal(0.0, DType::F32)});
  const InstrId steps = b_.apply(Fn::Ceil, {b_.apply(Fn::Mul, {chance, b_.literal(0x1p24, DType::F32)})});
  return b_.apply(Fn::Lt, {draws_.at(draw), b_.convert(steps, DType::I32)});
}

// By bisection. `count` elements are known to be less than the query, and `open` more may be.
InstrId ElementEmitter::searched(const Instance& instance, const Index& position, InstrId mask) {
  const Node& node = node_of(instance);
  const int64_t length = graph_.type(node.operands[0]).shape[1];
  const Index row = algebra_.quotient(position, shape_of(node.result())[1]) * length;
  const InstrId query = operand(instance, 1, position, mask);
  const DType type = b_.geometry().index_type;
  InstrId count = b_.literal(int64_t{0}, type);
  for (int64_t open = length; open > 0; open /= 2) {
    const int64_t step = open - open / 2;
    const InstrId probe =
        operand(instance, 0, row + b_.as_index(count, length - open + 1) + (step - 1), mask);
    count = b_.apply(Fn::Select, {b_.apply(Fn::Lt, {probe, query}),
                                  b_.apply(Fn::Add, {count, b_.literal(step, type)}), count});
  }
  return b_.convert(count, DType::I64);
}

Index ElementEmitter::indexed_position(const Instance& instance, const std::vector<int>& from,
                                       const Sizes& shape, const Sizes& indexed, const Index& position,
                                       InstrId mask) {
  const Sizes strides = dense_strides(indexed);
  Sizes direct(shape.size(), 0);
  Index sum;
  size_t next = node_of(instance).as<op::Scatter>() ? 2 : 1;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != op::kIndexed) {
      direct[from[dim]] = direct[from[dim]] + strides[dim];
    } else {
      sum = sum +
            b_.as_index(broadcast_operand(instance, next++, shape, position, mask), indexed[dim].value()) *
                strides[dim];
    }
  }
  return sum + algebra_.restride(position, shape, direct);
}

InstrId ElementEmitter::part_or(const Instance& instance, const Part& part, const Index& position,
                                InstrId mask, const std::function<InstrId()>& otherwise) {
  const Sizes whole = shape_of(node_of(instance).result());
  const Sizes piece = shape_of(node_of(instance).operands[part.operand]);
  Sizes along(whole.size(), 0), across = dense_strides(piece);
  along[part.dim] = 1;
  const Size stride = std::exchange(across[part.dim], 0);
  const Index offset = algebra_.restride(position, whole, along) + -part.start;
  const Size end = piece[part.dim] * part.step - (part.step - 1);
  const int64_t last = end.value() - 1;
  const Range range = algebra_.range(offset);
  if (last < 0 || range.high < 0 || range.low > last) return otherwise();

  InstrId inside = kNoInstr;
  if (range.low < 0) inside = b_.apply(Fn::Not, {b_.is_less(offset, 0)});
  const bool ends_by_chance = end.varies() && !whole[part.dim].varies();
  if (range.high > last || ends_by_chance) inside = b_.both(inside, b_.is_less(offset, end));
  if (part.step > 1) inside = b_.both(inside, b_.is_less(algebra_.remainder(offset, part.step), 1));
  const Index coordinate = algebra_.quotient(algebra_.bounded(offset, {0, last}), part.step);
  const InstrId value =
      operand(instance, part.operand, algebra_.restride(position, whole, across) + coordinate * stride,
              b_.both(mask, inside));
  const InstrId other = inside == kNoInstr ? kNoInstr : otherwise();
  return other == kNoInstr ? value : b_.apply(Fn::Select, {inside, value, other});
}

InstrId ElementEmitter::concatenated(const Instance& instance, int dim, const Index& position, InstrId mask) {
  const std::vector<ValueId>& parts = node_of(instance).operands;
  InstrId value = kNoInstr;
  Size start = 0;
  for (size_t i = 0; i < parts.size(); start = start + shape_of(parts[i++])[dim]) {
    value = part_or(instance, {i, dim, start, 1}, position, mask, [&] { return value; });
  }
  // No part covers a position that an outer mask rules out.
  return value != kNoInstr ? value : b_.literal(int64_t{0}, graph_.type(parts[0]).dtype);
}

InstrId ElementEmitter::inserted(const Instance& instance, const op::Insert& insert, const Index& position,
                                 InstrId mask) {
  const Node& node = node_of(instance);
  const Size start = place_along(node, insert.start, shape_of(node.result())[insert.dim]);
  return part_or(instance, {1, insert.dim, start, insert.step}, position, mask,
                 [&] { return operand(instance, 0, position, mask); });
}

}  // namespace cutline
