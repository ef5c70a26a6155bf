#include "compiler/codegen/cuda/column_sums.h"

#include "compiler/codegen/cuda/cuda_machine.h"

namespace cutline::codegen {
namespace {

// With more elements than this, the row itself takes so many registers that few warps would be resident.
constexpr int kMostElementsInRegisters = 8;
// Every GPU from sm_80 on grants a block 99 KiB.
constexpr int64_t kMostSharedBytes = 96 << 10;
// Neighbouring threads' pieces lie side by side, so that they meet in no bank.
constexpr int kPieceBytes = 16;

}  // namespace

ColumnSums::ColumnSums(const Body& body, int turns, int ways, int block_threads, Val thread)
    : body_(body),
      code_(body.code()),
      block_threads_(block_threads),
      thread_(thread),
      sums_(sweeps_of(body.kernel()).back().accumulations) {
  const bool crowded = turns * body.geometry().lanes > kMostElementsInRegisters;
  const int64_t room = kMostSharedBytes - (ways > 1 ? widest_slot_bytes() : 0);
  slots_.resize(turns * sums_.size());
  // From the last turn, whose mask would keep both the old and the new sums in registers.
  for (size_t at = slots_.size(); at-- > 0;) {
    const InstrId sum = sums_[at % sums_.size()];
    const bool is_shared = crowded && shared_bytes_ + slot_bytes(sum) <= room;
    slots_[at] = {sum, is_shared ? shared_bytes_ : 0, is_shared};
    if (is_shared) shared_bytes_ += slot_bytes(sum);
  }
  int64_t carried = 0;
  for (Slot& slot : slots_) {
    if (!slot.is_shared) slot.offset = carried++;
  }
  if (shared_bytes_ > 0) shared_ = code_.external_global("column_sums", kSharedMemory);
}

Vals ColumnSums::start() const {
  Vals carried;
  for (const Slot& slot : slots_) {
    if (slot.is_shared) {
      store_shared(shared_, slot.offset, slot.sum, body_.first_accumulator(slot.sum));
    } else {
      carried.push_back(body_.first_accumulator(slot.sum));
    }
  }
  return carried;
}

void ColumnSums::add(Scope& scope, int turn, const std::vector<InstrId>& sums, Vals& carried) const {
  for (const Slot& slot : slots_of(turn)) {
    if (std::ranges::count(sums, slot.sum) == 0) continue;
    scope.before[slot.sum] = value_of(slot, carried);
    body_.evaluate(scope, {slot.sum});
    if (slot.is_shared) {
      store_shared(shared_, slot.offset, slot.sum, scope.values[slot.sum]);
    } else {
      carried[slot.offset] = scope.values[slot.sum];
      if (shared_bytes_ > 0) compute_here(carried[slot.offset]);
    }
  }
}

void ColumnSums::finish(Scope scope, int turn, const Vals& carried, const Way& way) {
  const std::vector<kernel::Store> stores = stores_at(body_.kernel(), kernel::When::GroupEnd);
  if (stores.empty()) return;
  for (const Slot& slot : slots_of(turn))
    scope.values[slot.sum] = join(slot.sum, value_of(slot, carried), way);
  code_.when(way.count > 1 ? way.number == 0 : Val{}, [&] { body_.store(scope, stores); });
}

std::span<const ColumnSums::Slot> ColumnSums::slots_of(int turn) const {
  return std::span(slots_).subspan(turn * sums_.size(), sums_.size());
}

Val ColumnSums::value_of(const Slot& slot, const Vals& carried) const {
  return slot.is_shared ? load_shared(shared_, slot.offset, slot.sum, thread_) : carried[slot.offset];
}

int64_t ColumnSums::slot_bytes(InstrId sum) const {
  return int64_t{block_threads_} * body_.geometry().lanes * size_of(type_of(sum));
}

int64_t ColumnSums::widest_slot_bytes() const {
  int64_t bytes = 0;
  for (const InstrId sum : sums_) bytes = std::max(bytes, slot_bytes(sum));
  return bytes;
}

Val ColumnSums::piece_address(Val area, int64_t offset, int piece, int piece_bytes, Val thread) const {
  return code_.element_pointer(
      area, code_.getI8Type(),
      thread * piece_bytes + (offset + int64_t{piece} * block_threads_ * piece_bytes));
}

void ColumnSums::store_shared(Val area, int64_t offset, InstrId sum, Val value) const {
  const Val stored = body_.scalars().to_memory(value, type_of(sum));
  const auto size = static_cast<int>(size_of(type_of(sum)));
  const int length = std::min(stored.lanes(), kPieceBytes / size);
  for (int piece = 0; piece < stored.lanes() / length; ++piece) {
    Vals lanes;
    for (int lane = 0; lane < length; ++lane) lanes.push_back(stored.lane(piece * length + lane));
    code_.store(piece_address(area, offset, piece, length * size, thread_), code_.from_lanes(lanes),
                length * size);
  }
}

Val ColumnSums::load_shared(Val area, int64_t offset, InstrId sum, Val thread) const {
  const auto size = static_cast<int>(size_of(type_of(sum)));
  const int length = std::min(body_.geometry().lanes, kPieceBytes / size);
  const mlir::Type element = body_.scalars().memory_type(type_of(sum));
  Vals lanes;
  for (int piece = 0; piece < body_.geometry().lanes / length; ++piece) {
    const Val loaded =
        code_.load(piece_address(area, offset, piece, length * size, thread),
                   length > 1 ? mlir::VectorType::get({length}, element) : element, length * size);
    for (int lane = 0; lane < length; ++lane) lanes.push_back(loaded.lane(lane));
  }
  return body_.scalars().from_memory(code_.from_lanes(lanes), type_of(sum));
}

// Only way 0 gets the total.
Val ColumnSums::join(InstrId sum, Val own, const Way& way) {
  if (way.count == 1) return own;
  if (meeting_place_) {
    barrier(code_);
  } else {
    meeting_place_ = code_.global("ways", widest_slot_bytes(), kSharedMemory);
  }
  store_shared(meeting_place_, 0, sum, own);
  barrier(code_);
  const Combine combine = body_.kernel().instrs[sum].as<kernel::Accumulate>()->combine;
  const auto total = [&] {
    Val joined = own;
    for (int other = 1; other < way.count; ++other) {
      const Val part = load_shared(meeting_place_, 0, sum, thread_ + other * way.distance);
      joined = body_.scalars().combine(combine, type_of(sum), joined, part);
    }
    return joined;
  };
  return code_.branch(way.number == 0, own.type(), total, [&] { return own; });
}

}  // namespace cutline::codegen
