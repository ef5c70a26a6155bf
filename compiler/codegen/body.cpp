#include "compiler/codegen/body.h"

#include <algorithm>

#include "compiler/ir/identity.h"
#include "runtime/error.h"
#include "runtime/program.h"

namespace cutline::codegen {
namespace {

// A mask, split into the part that is the same for all lanes and the part that is not.
struct SplitMask {
  Val uniform, lanes;
};

SplitMask split_mask(const Scope& scope, Val mask, bool has_lanes) {
  const bool by_lane = mask && mask.is_vector();
  return {both(scope.active, by_lane ? Val{} : mask),
          has_lanes ? both(scope.lanes, by_lane ? mask : Val{}) : Val{}};
}

}  // namespace

Body::Body(Code& code, const Machine& machine, const kernel::Kernel& kernel, Interface interface)
    : code_(code),
      machine_(machine),
      kernel_(kernel),
      scalars_(code, machine),
      interface_(std::move(interface)) {
  for (size_t next = 0; const Size size : geometry().sizes()) {
    const Val fixed = index(size.fixed);
    sizes_.push_back(size.varies() ? resize(interface_.scalars[next++], fixed.type()) * fixed : fixed);
  }
  for (const std::string& table : kernel.tables) {
    tables_.push_back(code.global("table_" + std::to_string(tables_.size()), std::ssize(table),
                                  machine.global_address_space(), &table));
  }
  if (std::ranges::any_of(kernel.instrs,
                          [](const kernel::Instr& instr) { return instr.as<kernel::Random>(); })) {
    static_assert(offsetof(Control, seed) == 0);
    seed_ = code.load(interface_.control, code.getI64Type());
  }
}

mlir::Type Body::lanes_type(InstrId id) const {
  const mlir::Type element = scalars_.register_type(kernel_.instrs[id].type);
  return geometry().lanes == 1 ? element : mlir::VectorType::get({geometry().lanes}, element);
}

Val Body::first_row(Val group) const {
  const int64_t stride = geometry().row_stride;
  if (geometry().skeleton == kernel::Skeleton::Scatter) return index(0);
  return stride == 1 ? group * rows_per_group()
                     : group / stride * (stride * rows_per_group()) + group % stride;
}

Val Body::end_row(Val first) const {
  const Val end = first + rows_per_group() * geometry().row_stride;
  return geometry().has_whole_groups() ? end : binary<mlir::arith::MinSIOp>(end, rows());
}

Scope Body::at_vector(const Scope& row, Val vector, bool at_edge) const {
  Scope scope = row;
  scope.vector = vector;
  const int lanes = geometry().lanes;
  if (!at_edge || divides(lanes, geometry().columns)) return scope;
  Val first = vector * lanes;
  if (geometry().skewed) first = first - ((row.row * (columns() % lanes)) & (lanes - 1));
  scope.edge = {first, columns(), lanes, geometry().skewed};
  scope.lanes = scope.edge.mask();
  return scope;
}

int Body::tail() const {
  const Size columns = geometry().columns;
  if (divides(geometry().lanes, columns)) return 0;
  return columns.varies() ? kVaryingTail : static_cast<int>(columns.fixed % geometry().lanes);
}

Val Body::divided(const Vals& operands) const {
  if (operands.size() == 2) return operands[0] / operands[1];
  const auto narrow = [&](Val value) {
    return resize(resize(value, code_.getI32Type()), code_.getI64Type(), /*is_signed=*/false);
  };
  return resize(narrow(operands[0]) * narrow(operands[1]) >> operands[2], operands[0].element_type());
}

void Body::evaluate(Scope& scope, const std::vector<InstrId>& targets) const {
  const std::vector<bool> needed =
      needed_for(kernel_, targets, [&](InstrId id) { return bool(scope.values[id]); });
  for (InstrId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && !scope.values[id]) scope.values[id] = emit(scope, id);
  }
}

void Body::hoist(Scope& row, const std::vector<InstrId>& targets) const {
  const std::vector<bool> needed =
      needed_for(kernel_, targets, [&](InstrId id) { return bool(row.values[id]); });
  for (InstrId id = 0; id < std::ssize(needed); ++id) {
    if (needed[id] && !row.values[id] && !(kernel_.instrs[id].varies & kernel::kAlongRow))
      row.values[id] = emit(row, id);
  }
}

Val Body::first_accumulator(InstrId id) const {
  const kernel::Instr& instr = kernel_.instrs[id];
  return code_.spread(
      scalars_.constant(identity_of(instr.as<kernel::Accumulate>()->combine, instr.type), instr.type),
      geometry().lanes);
}

Val Body::emit(const Scope& scope, InstrId id) const {
  const kernel::Instr& instr = kernel_.instrs[id];
  Vals operands;
  for (const InstrId operand : instr.operands) operands.push_back(scope.values[operand]);
  const DType operand_type = instr.operands.empty() ? instr.type : kernel_.instrs[instr.operands.back()].type;
  return std::visit(
      Overloaded{
          [&](const kernel::Variable& it) {
            if (it.axis == kernel::Lane)
              return code_.lane_numbers(scalars_.register_type(instr.type), geometry().lanes);
            return it.axis == kernel::Group ? scope.group : it.axis == kernel::Row ? scope.row : scope.vector;
          },
          [&](const kernel::Literal& it) { return scalars_.constant(it.value, instr.type); },
          [&](const kernel::Parameter& it) {
            const Val bits = interface_.scalars[it.index];
            return is_float(instr.type) ? bits.bitcast(code_.getF64Type()) : bits;
          },
          [&](const kernel::DivideByParameter&) { return divided(operands); },
          [&](const kernel::Apply& it) { return scalars_.apply(it.fn, operand_type, operands); },
          [&](const kernel::Convert&) { return scalars_.convert(operands[0], operand_type, instr.type); },
          [&](const kernel::Divide& it) {
            return it.remainder ? operands[0] % it.divisor : operands[0] / it.divisor;
          },
          [&](const kernel::Load&) { return scalars_.from_memory(load_unconverted(scope, id), instr.type); },
          [&](const kernel::Random&) {
            return scalars_.random(seed_, operands[1], operands[0],
                                   operands.size() > 2 ? operands[2] : Val{});
          },
          [&](const kernel::CheckIndex&) { return check_index(scope, instr); },
          [&](const kernel::Accumulate& it) {
            const Val before = scope.before.at(id);
            Val after = scalars_.combine(it.combine, instr.type, before, operands[0]);
            if (operands.size() > 1) after = select(operands[1], operands[0], after);
            return scope.active ? select(scope.active, after, before) : after;
          },
          [](const auto&) -> Val { fail_internally("a row reduction was needed before its sweep"); },
      },
      instr.action);
}

Val Body::check_index(const Scope& scope, const kernel::Instr& instr) const {
  const kernel::CheckIndex& check = *instr.as<kernel::CheckIndex>();
  const Val index = scope.values[instr.operands[0]], number = scope.values[instr.operands[1]];
  const Val size = scope.values[instr.operands[2]];
  const Val wrapped = check.wraps ? select(index < 0, index + size, index) : index;
  const Val valid = (wrapped >= 0) & (wrapped < size);
  const SplitMask mask =
      split_mask(scope, instr.operands.size() > 3 ? scope.values[instr.operands[3]] : Val{},
                 instr.varies & kernel::Lane);
  const Val bad = both(~valid, both(mask.uniform, mask.lanes));
  code_.when(any_lane(bad), [&] {
    constexpr int64_t kLimit = int64_t{1} << (kFaultValueBits - 1);
    const Val clamped =
        select(index < -kLimit, index.like(-kLimit), select(index >= kLimit, index.like(kLimit - 1), index));
    const Val reports =
        select(bad, ((number + 1) << kFaultValueBits) | (clamped & (2 * kLimit - 1)), index.like(0));
    const Val report = code_.fold_lanes(reports, binary<mlir::arith::MaxUIOp>);
    const Val fault =
        code_.element_pointer(interface_.control, code_.getI8Type(), this->index(offsetof(Control, fault)));
    mlir::LLVM::AtomicRMWOp::create(code_, mlir::LLVM::AtomicBinOp::umax, fault.value, report.value,
                                    mlir::LLVM::AtomicOrdering::monotonic);
  });
  const Val result = select(valid, wrapped, index.like(0));
  return instr.varies & kernel::Lane ? code_.spread(result, geometry().lanes) : result;
}

Val Body::read(Val base, const kernel::Access& access, DType type, Val index, const Scope& scope,
               Val mask) const {
  const bool has_lanes = access.contiguous || index.is_vector() || (mask && mask.is_vector());
  const SplitMask split = split_mask(scope, mask, has_lanes);
  const mlir::Type element = scalars_.memory_type(type);
  const mlir::Type result = has_lanes ? mlir::VectorType::get({geometry().lanes}, element) : element;
  const auto load = [&] {
    if (!has_lanes || (access.contiguous && !split.lanes))
      return code_.load(code_.element_pointer(base, element, index), result, access.alignment);
    const Val lanes =
        split.lanes ? split.lanes : code_.spread(code_.integer(code_.getI1Type(), 1), geometry().lanes);
    const bool is_masked_twice = scope.lanes && mask && mask.is_vector();
    const bool has_tail = is_masked_twice || (scope.lanes && tail() == kVaryingTail);
    return machine_.load_lanes({base, element,
                                access.contiguous ? index : code_.spread(index, geometry().lanes), access,
                                lanes, has_tail ? tail() : 0, is_masked_twice ? Edge{} : scope.edge});
  };
  return split.uniform ? code_.branch(split.uniform, result, load, [&] { return code_.zero(result); })
                       : load();
}

Val Body::base_of(InstrId load) const {
  const kernel::Load& action = *kernel_.instrs[load].as<kernel::Load>();
  return (action.from_table ? tables_ : interface_.arguments)[action.access.source];
}

Val Body::load_unconverted(const Scope& scope, InstrId id) const {
  const kernel::Instr& instr = kernel_.instrs[id];
  const kernel::Load& load = *instr.as<kernel::Load>();
  const Val base = base_of(id);
  if (!load.offsets.empty() && instr.operands.size() == 1 && !scope.active && !scope.lanes) {
    const mlir::Type element = scalars_.memory_type(instr.type);
    const Val first = code_.element_pointer(base, element, scope.values[instr.operands[0]].lane(0));
    if (const Val lanes = machine_.load_by_shuffles(first, element, load)) return lanes;
  }
  return read(base, load.access, instr.type, scope.values[instr.operands[0]], scope,
              instr.operands.size() > 1 ? scope.values[instr.operands[1]] : Val{});
}

// The f32 of which that instruction is the bf16, if it is one.
Val Body::before_bf16(const Scope& scope, InstrId id) const {
  const kernel::Instr& instr = kernel_.instrs[id];
  const bool rounds = instr.type == DType::BF16 && instr.as<kernel::Convert>() &&
                      kernel_.instrs[instr.operands[0]].type == DType::F32;
  return rounds ? scope.values[instr.operands[0]] : Val{};
}

void Body::store(Scope& scope, const std::vector<kernel::Store>& stores) const {
  evaluate(scope, operands_of(stores));
  for (const kernel::Store& store : stores) {
    const DType type = kernel_.instrs[store.value].type;
    const Val base = interface_.arguments[store.access.source], index = scope.values[store.index];
    const Val mask = store.mask == kernel::kNoInstr ? Val{} : scope.values[store.mask];
    const bool is_masked_by_lane = mask && mask.is_vector();
    const bool has_lanes = store.access.contiguous || index.is_vector() || is_masked_by_lane;
    Val value = code_.spread(scope.values[store.value], has_lanes ? geometry().lanes : 1);
    if (store.combine != Combine::Replace) {
      const Val old = scalars_.from_memory(read(base, store.access, type, index, scope, mask), type);
      value = scalars_.combine(store.combine, type, old, value);
    }
    // Rounding and packing are one instruction on a GPU.
    const Val unrounded = store.combine != Combine::Replace ? Val{} : before_bf16(scope, store.value);
    value = unrounded ? machine_.to_bf16_bits(code_.spread(unrounded, value.lanes()))
                      : scalars_.to_memory(value, type);
    const SplitMask split = split_mask(scope, mask, has_lanes);
    code_.when(split.uniform, [&] {
      if (!has_lanes || (store.access.contiguous && !split.lanes)) {
        return code_.store(code_.element_pointer(base, value.element_type(), index), value,
                           store.access.alignment);
      }
      const Val lanes = split.lanes ? split.lanes : code_.integer(value.shaped(code_.getI1Type()), 1);
      machine_.store_lanes(
          {base, value.element_type(),
           store.access.contiguous ? index : code_.spread(index, geometry().lanes), store.access, lanes,
           is_masked_by_lane ? kVaryingTail : tail(), is_masked_by_lane ? Edge{} : scope.edge},
          value);
    });
  }
}

void describe_arguments(mlir::LLVM::LLVMFuncOp function, const kernel::Kernel& kernel) {
  const auto present = mlir::UnitAttr::get(function.getContext());
  for (int argument = 0; argument < kernel.arguments; ++argument) {
    function.setArgAttr(argument, mlir::LLVM::LLVMDialect::getNoAliasAttrName(), present);
    const bool written = std::ranges::any_of(
        kernel.stores, [&](const kernel::Store& store) { return store.access.source == argument; });
    if (!written) function.setArgAttr(argument, mlir::LLVM::LLVMDialect::getReadonlyAttrName(), present);
  }
}

}  // namespace cutline::codegen
