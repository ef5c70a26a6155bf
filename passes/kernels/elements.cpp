#include "passes/kernels/elements.h"

#include "runtime/error.h"

namespace cutline {
namespace {

// The strides by which a position in `to` moves in a row-major tensor of shape `from`.
Strides broadcast_strides(const Shape& from, const Shape& to) {
  Strides strides = row_major_strides(from);
  for (size_t dim = 0; dim < from.size(); ++dim) strides[dim] *= from[dim] != 1;
  strides.insert(strides.begin(), to.size() - from.size(), 0);
  return strides;
}

}  // namespace

ElementEmitter::ElementEmitter(const TaskContext& context, KernelBuilder& builder)
    : context_(context),
      graph_(context.facts.graph),
      flow_(context.step.flow),
      b_(builder),
      algebra_(builder.algebra()) {}

Index ElementEmitter::through_view(const Node& view, const Index& position) {
  if (view.has(KeepsOrder)) return position;
  const Shape& from = graph_.type(view.operands[0]).shape;
  Layout layout{0, row_major_strides(from)};
  if (const auto* slice = view.as<op::Slice>()) {
    // Unlike a layout's, these strides may be negative.
    layout.offset = slice->start * layout.strides[slice->dim];
    layout.strides[slice->dim] *= slice->step;
  } else {
    layout = *view_layout(graph_, view, layout);
  }
  return algebra_.restride(position, graph_.type(view.result()).shape, layout.strides) + layout.offset;
}

InstrId ElementEmitter::operand(const Instance& instance, size_t operand, Index position, InstrId mask) {
  const Node* producer = graph_.producer(node_of(instance).operands[operand]);
  for (; producer && producer->kind() == OpKind::View; producer = graph_.producer(producer->operands[0])) {
    position = through_view(*producer, position);
  }
  const SlotId slot = flow_.operands_of(instance)[operand];
  return slot == kNone ? generated(*producer, position, mask) : slot_element(slot, position, mask);
}

InstrId ElementEmitter::broadcast_operand(const Instance& instance, size_t operand, const Shape& shape,
                                          const Index& position, InstrId mask) {
  const Shape& from = graph_.type(node_of(instance).operands[operand]).shape;
  return this->operand(instance, operand, algebra_.restride(position, shape, broadcast_strides(from, shape)),
                       mask);
}

InstrId ElementEmitter::generated(const Node& generator, const Index& position, InstrId mask) {
  const DType type = graph_.type(generator.result()).dtype;
  if (const auto* splat = generator.as<op::Splat>()) return b_.literal(splat->value, type);
  if (const auto* constant = generator.as<op::Constant>())
    return b_.load_table(constant->bytes, type, position, mask);
  const InstrId number = b_.convert(b_.value_of(position), type);
  iotas_.emplace(number, position);
  return number;
}

Index ElementEmitter::address(SlotId slot, const Index& position) {
  const ValueId value = flow_.slots[slot].value;
  return algebra_.restride(position, graph_.type(value).shape, context_.facts.layouts[value]->strides);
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
    const Shape& shape = graph_.type(node.result()).shape;
    const int64_t size = shape[rotate->dim], stride = row_major_strides(shape)[rotate->dim];
    const Index here = algebra_.remainder(algebra_.quotient(position, stride), size);
    const Index there = algebra_.remainder(here + (size - rotate->shift), size);
    const Index source = position + here * -stride + there * stride;
    return operand(instance, 0, algebra_.bounded(source, {0, element_count(shape) - 1}), mask);
  }
  if (const auto* gather = node.as<op::Gather>()) {
    const Shape &shape = graph_.type(node.result()).shape, &source = graph_.type(node.operands[0]).shape;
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
  return b_.add(kernel::CheckIndex{check->size, check->wraps}, DType::I64,
                {value, b_.parameter(context_.check_number(node)), mask});
}

InstrId ElementEmitter::elementwise(const Instance& instance, const op::Elementwise& op,
                                    const Index& position, InstrId mask) {
  const TensorType& type = graph_.type(node_of(instance).result());
  std::vector<InstrId> operands;
  for (size_t i = 0; i < node_of(instance).operands.size(); ++i) {
    const InstrId value = broadcast_operand(instance, i, type.shape, position, mask);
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
  const Index row = algebra_.quotient(position, graph_.type(node.result()).shape[1]) * length;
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
                                       const Shape& shape, const Shape& indexed, const Index& position,
                                       InstrId mask) {
  const Strides strides = row_major_strides(indexed);
  Strides direct(shape.size(), 0);
  Index sum;
  size_t next = node_of(instance).as<op::Scatter>() ? 2 : 1;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (from[dim] != op::kIndexed) {
      direct[from[dim]] += strides[dim];
    } else {
      sum = sum + b_.as_index(broadcast_operand(instance, next++, shape, position, mask), indexed[dim]) *
                      strides[dim];
    }
  }
  return sum + algebra_.restride(position, shape, direct);
}

InstrId ElementEmitter::part_or(const Instance& instance, const Part& part, const Index& position,
                                InstrId mask, const std::function<InstrId()>& otherwise) {
  const Shape& whole = graph_.type(node_of(instance).result()).shape;
  const TensorType& piece = graph_.type(node_of(instance).operands[part.operand]);
  Strides along(whole.size(), 0), across = row_major_strides(piece.shape);
  along[part.dim] = 1;
  const int64_t stride = std::exchange(across[part.dim], 0);
  const Index offset = algebra_.restride(position, whole, along) + -part.start;
  const int64_t last = (piece.shape[part.dim] - 1) * part.step;
  const Range range = algebra_.range(offset);
  if (last < 0 || range.high < 0 || range.low > last) return otherwise();

  InstrId inside = kNoInstr;
  if (range.low < 0) inside = b_.apply(Fn::Not, {b_.is_less(offset, 0)});
  if (range.high > last) inside = b_.both(inside, b_.is_less(offset, last + 1));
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
  int64_t start = 0;
  for (size_t i = 0; i < parts.size(); start += graph_.type(parts[i++]).shape[dim]) {
    value = part_or(instance, {i, dim, start, 1}, position, mask, [&] { return value; });
  }
  // No part covers a position that an outer mask rules out.
  return value != kNoInstr ? value : b_.literal(int64_t{0}, graph_.type(parts[0]).dtype);
}

InstrId ElementEmitter::inserted(const Instance& instance, const op::Insert& insert, const Index& position,
                                 InstrId mask) {
  return part_or(instance, {1, insert.dim, insert.start, insert.step}, position, mask,
                 [&] { return operand(instance, 0, position, mask); });
}

}  // namespace cutline
