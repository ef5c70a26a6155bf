// The reductions of one sweep along a row. Each lane keeps a partial result; lanes are joined at the end, and
// then, on a GPU, threads. The order is fixed by the row's length alone.
#pragma once

#include "compiler/codegen/body.h"

namespace cutline::codegen {

class RowReductions {
 public:
  // One thread's part of a reduction.
  struct Part {
    Combine combine;
    DType type;
    Val value;
  };
  // Replaces each part with the whole. Absent where one thread has the whole row.
  using JoinThreads = std::function<void(std::vector<Part>&)>;

  RowReductions(const Body& body, const Machine& machine, std::vector<InstrId> reductions)
      : body_(body), machine_(machine), reductions_(std::move(reductions)) {}

  // The partial results are a flat list, for a loop to carry.
  Vals start() const;
  // Takes in the vector whose operands `scope` holds.
  Vals update(const Scope& scope, Vals partials) const;
  // Puts the results into `row`.
  void finish(const Vals& partials, const JoinThreads& join_threads, Scope& row) const;

 private:
  Combine combine_of(InstrId id) const { return body_.kernel().instrs[id].as<kernel::RowReduce>()->combine; }
  DType type_of(InstrId id) const { return body_.kernel().instrs[id].type; }
  DType partial_type(InstrId id) const;
  Val exp(Val value) const { return machine_.library_function(Fn::Exp, {value}); }
  void update_thread(Combine combine, DType type, Val elements, const Scope& scope,
                     Vals::iterator& partial) const;
  Part joined_lanes(Combine combine, DType type, Val partial) const;
  void finish_max_sum_exp(InstrId id, Val max, Val sum, Scope& row) const;

  const Body& body_;
  const Machine& machine_;
  std::vector<InstrId> reductions_;
};

}  // namespace cutline::codegen
