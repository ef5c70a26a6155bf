// Where a GPU's threads keep their running column sums, and how the ways of one group are joined.
#pragma once

#include "compiler/codegen/body.h"

namespace cutline::codegen {

// One thread's sums: one vector for each accumulation, on each of its turns along the row. A loop carries
// those that are in registers. A thread with many elements keeps as many as it can in shared memory.
class ColumnSums {
 public:
  ColumnSums(const Body& body, int turns, int ways, int block_threads, Val thread);

  Vals start() const;
  // Evaluates the given accumulations for the scope's row, and keeps their new values.
  void add(Scope& scope, int turn, const std::vector<InstrId>& sums, Vals& carried) const;

  // This thread's place among those that sum the same columns, whose numbers in the block lie `distance`
  // apart.
  struct Way {
    Val number;
    int count, distance;
  };
  // Stores the group's results for one turn. Every thread of the block must reach it.
  void finish(Scope scope, int turn, const Vals& carried, const Way& way);

  // What the launch must ask for.
  int64_t shared_bytes() const { return shared_bytes_; }

 private:
  struct Slot {
    InstrId sum;
    // Of its place in shared memory, or among the carried values.
    int64_t offset;
    bool is_shared;
  };

  std::span<const Slot> slots_of(int turn) const;
  Val value_of(const Slot& slot, const Vals& carried) const;
  DType type_of(InstrId sum) const { return body_.kernel().instrs[sum].type; }
  int64_t slot_bytes(InstrId sum) const;
  int64_t widest_slot_bytes() const;
  Val piece_address(Val area, int64_t offset, int piece, int piece_bytes, Val thread) const;
  void store_shared(Val area, int64_t offset, InstrId sum, Val value) const;
  Val load_shared(Val area, int64_t offset, InstrId sum, Val thread) const;
  Val join(InstrId sum, Val own, const Way& way);

  const Body& body_;
  Code& code_;
  int block_threads_;
  Val thread_;
  std::vector<InstrId> sums_;
  std::vector<Slot> slots_;
  int64_t shared_bytes_ = 0;
  Val shared_, meeting_place_;
};

}  // namespace cutline::codegen
