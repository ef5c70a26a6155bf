#include "passes/kernels/kernel_builder.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace cutline {
namespace {

using kernel::Axis;

// An index's symbols are instruction numbers, or these for the loop variables.
constexpr int32_t symbol_of(Axis axis) { return -axis; }
constexpr int32_t kColumn = -kernel::kAlongRow;

// What the runtime promises of every buffer.
constexpr int64_t kBufferAlignment = 16;
// Each transposed load takes a tile of shared memory.
constexpr int kMostTransposedLoads = 4;

// Equal for equal instructions. Most are arithmetic, and text is slow to make.
std::string key_of(const kernel::Instr& instr) {
  const auto* apply = instr.as<kernel::Apply>();
  const auto* literal = instr.as<kernel::Literal>();
  if (!apply && !literal && !instr.as<kernel::Convert>()) return to_text(instr);
  std::string key{'\0', static_cast<char>(instr.action.index()), static_cast<char>(instr.type)};
  const auto append = [&](auto number) { key.append(reinterpret_cast<const char*>(&number), sizeof number); };
  if (apply) append(apply->fn);
  if (literal) std::visit(append, literal->value);
  std::ranges::for_each(instr.operands, append);
  return key;
}

Size in_units(Size size, int64_t unit) {
  return size.varying % unit == 0 ? Size(size.fixed * unit, size.varying / unit) : size;
}

kernel::Geometry in_units(kernel::Geometry geometry, int64_t unit) {
  for (Size* size : {&geometry.rows, &geometry.columns}) *size = in_units(*size, unit);
  return geometry;
}

}  // namespace

int64_t alignment_of(const Address& address) {
  int64_t alignment = std::gcd(kBufferAlignment, address.offset);
  for (const int64_t stride : address.loop_strides) alignment = std::gcd(alignment, stride);
  return alignment;
}

KernelBuilder::KernelBuilder(const kernel::Geometry& geometry, int64_t unit)
    : unit_(unit),
      bound_{.kernel = {.geometry = in_units(geometry, unit)}},
      group_(algebra_.symbol(symbol_of(Axis::Group), geometry.groups.value())),
      row_(algebra_.symbol(symbol_of(Axis::Row), geometry.rows.value())),
      column_(algebra_.symbol(kColumn, geometry.columns.value())),
      vector_(algebra_.symbol(symbol_of(Axis::Vector), geometry.vectors().value())),
      lane_(algebra_.symbol(symbol_of(Axis::Lane), geometry.lanes)) {
  // A GPU's thread numbers run a little past the positions.
  findings_.needs_wide_indices =
      std::max(geometry.rows.value(), geometry.groups.value()) * geometry.vectors().value() >
      (int64_t{1} << 30);
  for (const Size size : bound_.kernel.geometry.sizes()) {
    if (size.varies()) bound_.scalars.push_back(size.varying);
  }
  bound_.kernel.parameters = static_cast<int>(bound_.scalars.size());
}

Sizes KernelBuilder::refined(Sizes sizes) const {
  for (Size& size : sizes) size = in_units(size, unit_);
  return sizes;
}

InstrId KernelBuilder::add(kernel::Action action, DType type, std::vector<InstrId> operands) {
  std::erase(operands, kNoInstr);
  kernel::Instr fresh{std::move(action), type, std::move(operands)};
  const auto [entry, is_new] =
      known_.try_emplace(key_of(fresh), static_cast<InstrId>(bound_.kernel.instrs.size()));
  if (!is_new) return entry->second;
  for (const InstrId operand : fresh.operands) {
    fresh.varies |= instr(operand).varies;
    fresh.sweep = std::max(fresh.sweep, instr(operand).sweep);
  }
  const uint8_t lanes = geometry().lanes > 1 ? Axis::Lane : 0;
  if (const auto* variable = fresh.as<kernel::Variable>()) fresh.varies = variable->axis;
  if (const auto* load = fresh.as<kernel::Load>(); load && load->access.contiguous) fresh.varies |= lanes;
  if (fresh.as<kernel::Accumulate>()) fresh.varies = Axis::Group | Axis::Row | Axis::Vector | lanes;
  if (fresh.as<kernel::RowReduce>()) {
    fresh.varies = Axis::Row;
    ++fresh.sweep;
  }
  bound_.kernel.instrs.push_back(std::move(fresh));
  return entry->second;
}

InstrId KernelBuilder::literal(Scalar value, DType type) {
  if (std::holds_alternative<double>(value)) return convert(add(kernel::Literal{value}, DType::F64), type);
  return convert(add(kernel::Literal{value}, DType::I64), type);
}

InstrId KernelBuilder::parameter(Scalar value) {
  bound_.scalars.push_back(std::visit([](auto number) { return std::bit_cast<int64_t>(number); }, value));
  return add(kernel::Parameter{bound_.kernel.parameters++},
             std::holds_alternative<double>(value) ? DType::F64 : DType::I64);
}

InstrId KernelBuilder::number(Size size, DType type) {
  if (!size.varies()) return add(kernel::Literal{size.fixed}, type);
  const auto [entry, fresh] = factors_.try_emplace(size.varying);
  if (fresh) entry->second = parameter(size.varying);
  const InstrId factor = convert(entry->second, type);
  return size.fixed == 1 ? factor : apply(Fn::Mul, {factor, add(kernel::Literal{size.fixed}, type)});
}

InstrId KernelBuilder::convert(InstrId value, DType type) {
  return instr(value).type == type ? value : add(kernel::Convert{}, type, {value});
}

InstrId KernelBuilder::apply(Fn fn, std::vector<InstrId> operands) {
  if (fn == Fn::Convert) return operands[0];
  const DType type = is_comparison(fn) ? DType::Bool : instr(operands.back()).type;
  return add(kernel::Apply{fn}, type, std::move(operands));
}

InstrId KernelBuilder::both(InstrId a, InstrId b) {
  return a == kNoInstr ? b : b == kNoInstr ? a : apply(Fn::And, {a, b});
}

Index KernelBuilder::as_index(InstrId value, int64_t size) {
  return algebra_.symbol(convert(value, geometry().index_type), size);
}

// Indices are simplified in terms of the column first, whose range is exact where the last vector's is not.
Index KernelBuilder::by_lanes(const Index& index) {
  note_periods(index);
  const int lanes = geometry().lanes;
  Index column = vector_ * lanes + lane_;
  // Less start % lanes, written so that it cancels against the row's start in a dense tensor's address.
  if (const Index start = row_ * geometry().columns; geometry().skewed)
    column = column + algebra_.quotient(start, lanes) * lanes + start * -1;
  return algebra_.substitute(index, kColumn, column);
}

void KernelBuilder::note_periods(const Index& index) {
  for (const auto& [id, coefficient] : index.terms) {
    if (!noted_.insert(id).second) continue;
    const Atom& atom = algebra_.atom(id);
    note_periods(atom.inner);
    if (atom.kind != Atom::Kind::Digit || !(varies(id) & kernel::kAlongRow)) continue;
    findings_.column_periods.insert(atom.divisor);
    if (atom.modulus != 0) findings_.column_periods.insert(atom.divisor * atom.modulus);
  }
}

uint8_t KernelBuilder::varies(const Index& index) const {
  uint8_t axes = 0;
  for (const auto& [id, coefficient] : index.terms) axes |= varies(id);
  return axes;
}

uint8_t KernelBuilder::varies(AtomId id) const {
  const Atom& atom = algebra_.atom(id);
  if (atom.kind == Atom::Kind::Symbol) return atom.symbol < 0 ? -atom.symbol : instr(atom.symbol).varies;
  if (const auto known = axes_.find(id); known != axes_.end()) return known->second;
  return axes_[id] = varies(atom.inner);
}

InstrId KernelBuilder::lower(AtomId id) {
  const Atom& atom = algebra_.atom(id);
  const DType type = geometry().index_type;
  if (atom.kind == Atom::Kind::Symbol)
    return atom.symbol < 0 ? add(kernel::Variable{static_cast<Axis>(-atom.symbol)}, type) : atom.symbol;
  if (const auto known = lowered_.find(id); known != lowered_.end()) return known->second;
  InstrId value = lower(atom.inner);
  const int64_t most = algebra_.range(atom.inner).high;
  if (atom.divisor != 1) value = divided(value, atom.divisor, most);
  if (atom.modulus.varies()) {
    value = apply(Fn::Sub,
                  {value, apply(Fn::Mul, {divided(value, atom.modulus, most), number(atom.modulus, type)})});
  } else if (atom.modulus != 0) {
    value = add(kernel::Divide{atom.modulus.fixed, true}, type, {value});
  }
  return lowered_[id] = value;
}

// A division takes a GPU twenty instructions. With the reciprocal rounded up to 32 bits, a product is exact.
InstrId KernelBuilder::divided(InstrId value, Size divisor, int64_t most) {
  const DType type = geometry().index_type;
  if (!divisor.varies()) return add(kernel::Divide{divisor.fixed, false}, type, {value});
  if (std::max(most, divisor.value()) > INT32_MAX)
    return add(kernel::DivideByParameter{}, type, {value, number(divisor, type)});
  const auto [entry, fresh] = reciprocals_.try_emplace(divisor);
  if (fresh) {
    const int64_t shift = 31 + std::bit_width<uint64_t>(divisor.value() - 1);
    entry->second = {parameter(ceil_div(int64_t{1} << shift, divisor.value())), parameter(shift)};
  }
  return add(kernel::DivideByParameter{}, type, {value, entry->second.first, entry->second.second});
}

InstrId KernelBuilder::lower(const Index& index) {
  const Range range = algebra_.range(index);
  findings_.needs_wide_indices |= std::max(-range.low, range.high) > INT32_MAX - 64;
  const auto constant = [&](Size value) { return number(value, geometry().index_type); };
  // What varies least is summed first, so that it can leave the inner loops.
  std::vector<std::pair<AtomId, Size>> terms(index.terms.begin(), index.terms.end());
  std::ranges::stable_sort(terms, {}, [&](const auto& term) { return varies(term.first); });
  InstrId sum = index.constant != 0 || terms.empty() ? constant(index.constant) : kNoInstr;
  for (const auto& [atom, coefficient] : terms) {
    InstrId term = lower(atom);
    if (coefficient != 1) term = apply(Fn::Mul, {term, constant(coefficient)});
    sum = sum == kNoInstr ? term : apply(Fn::Add, {sum, term});
  }
  return sum;
}

InstrId KernelBuilder::is_less(const Index& index, Size bound) {
  Index value = by_lanes(index);
  // A bound between two vectors is tested once for all the lanes.
  if (const int lanes = geometry().lanes; divides(lanes, bound) && (varies(value) & Axis::Lane)) {
    if (Index whole = algebra_.quotient(value, lanes); !(varies(whole) & Axis::Lane)) {
      value = std::move(whole);
      bound = quotient_of(bound, lanes);
    }
  }
  return apply(Fn::Lt, {lower(value), lower(Index{bound})});
}

int KernelBuilder::argument(const Address& base) {
  const auto known = std::ranges::find(bound_.arguments, base);
  if (known != bound_.arguments.end()) return static_cast<int>(known - bound_.arguments.begin());
  bound_.arguments.push_back(base);
  return bound_.kernel.arguments++;
}

std::pair<kernel::Access, InstrId> KernelBuilder::access(int source, int64_t base_alignment, DType type,
                                                         const Index& index) {
  const Index address = by_lanes(index), first = address + lane_ * -1;
  if (geometry().lanes == 1 || (varies(first) & Axis::Lane))
    return {{source, false, static_cast<int>(size_of(type))}, lower(address)};
  int64_t alignment = std::gcd<int64_t>(geometry().lanes, first.constant.fixed);
  for (const auto& [atom, coefficient] : first.terms) alignment = std::gcd(alignment, coefficient.fixed);
  return {{source, true, static_cast<int>(std::gcd(base_alignment, alignment * size_of(type)))},
          lower(first)};
}

bool KernelBuilder::is_transposed(const Index& index) {
  const kernel::Skeleton skeleton = geometry().skeleton;
  if (skeleton != kernel::Skeleton::Map && skeleton != kernel::Skeleton::Transpose) return false;
  const auto at = [&](int64_t row, int64_t column) {
    return algebra_.substitute(algebra_.substitute(index, symbol_of(Axis::Row), {row}), kColumn, {column});
  };
  // An index from the data stays as a term.
  const Index origin = at(0, 0), below = at(1, 0), beside = at(0, 1);
  return origin.terms.empty() && below == origin + 1 && beside.terms.empty() &&
         beside.constant.value() > origin.constant.value() + 1;
}

bool KernelBuilder::lies_in_runs(const Index& index) {
  // The group and the row stand in for a run's number and a row's place in it.
  const Index run =
      algebra_.symbol(symbol_of(Axis::Group), ceil_div(geometry().rows.value(), kernel::kTransposedRun));
  const Index place = algebra_.symbol(symbol_of(Axis::Row), kernel::kTransposedRun);
  const Index address =
      algebra_.substitute(index, symbol_of(Axis::Row), run * kernel::kTransposedRun + place);
  return !(varies(address + place * -1) & Axis::Row);
}

std::vector<int64_t> KernelBuilder::lane_offsets(const Index& index) {
  Index within;
  for (const auto& [atom, coefficient] : by_lanes(index).terms) {
    if (!(varies(atom) & Axis::Lane)) continue;
    if (varies(atom) != Axis::Lane) return {};
    within.terms[atom] = coefficient;
  }
  if (within.terms.empty()) return {};
  std::vector<int64_t> offsets;
  for (int lane = 0; lane < geometry().lanes; ++lane) {
    const Index offset = algebra_.substitute(within, symbol_of(Axis::Lane), {lane});
    if (!offset.terms.empty() || offset.constant.varies()) return {};
    offsets.push_back(offset.constant.fixed);
  }
  const int64_t first = offsets[0];
  for (int64_t& offset : offsets) offset -= first;
  return offsets;
}

InstrId KernelBuilder::load(const Address& base, DType type, const Index& index, InstrId mask) {
  const auto [where, address] = access(argument(base), alignment_of(base), type, index);
  const bool transposed = mask == kNoInstr && !where.contiguous &&
                          findings_.transposed_loads < kMostTransposedLoads && is_transposed(index);
  findings_.transposed_loads += transposed;
  kernel::Load load{where, false, transposed && geometry().skeleton == kernel::Skeleton::Transpose};
  load.in_runs = load.transposed && lies_in_runs(index);
  if (!where.contiguous && !load.transposed) load.offsets = lane_offsets(index);
  return add(std::move(load), type, {address, mask});
}

InstrId KernelBuilder::load_table(const std::string& bytes, DType type, const Index& index, InstrId mask) {
  std::vector<std::string>& tables = bound_.kernel.tables;
  const auto table = static_cast<int>(std::ranges::find(tables, bytes) - tables.begin());
  if (table == std::ssize(tables)) tables.push_back(bytes);
  const auto [where, address] = access(table, kBufferAlignment, type, index);
  return add(kernel::Load{where, true}, type, {address, mask});
}

void KernelBuilder::store(const Address& base, const Index& index, InstrId value, kernel::When when,
                          Combine combine, InstrId mask) {
  const auto [where, address] = access(argument(base), alignment_of(base), instr(value).type, index);
  bound_.kernel.stores.push_back({where, address, value, when, combine, mask});
}

InstrId KernelBuilder::passes_checks() {
  InstrId all = kernel::kNoInstr;
  // A copy, since the tests are added to them.
  for (const kernel::Instr& one : std::vector(bound_.kernel.instrs)) {
    const auto* check = one.as<kernel::CheckIndex>();
    if (!check) continue;
    const InstrId index = one.operands[0], size = one.operands[2];
    const InstrId least = check->wraps ? apply(Fn::Neg, {size}) : literal(int64_t{0}, DType::I64);
    InstrId passes = both(apply(Fn::Le, {least, index}), apply(Fn::Lt, {index, size}));
    if (one.operands.size() > 3) passes = apply(Fn::Or, {passes, apply(Fn::Not, {one.operands[3]})});
    all = both(all, passes);
  }
  return all;
}

}  // namespace cutline
