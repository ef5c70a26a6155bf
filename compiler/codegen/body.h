// Emits a kernel's instructions wherever its skeleton asks for them. The skeletons supply only the loops.
#pragma once

#include <map>

#include "compiler/codegen/scalar_code.h"

namespace cutline::codegen {

using kernel::InstrId;

// What is known at one place in the loops. An inner place starts as a copy of the outer one.
struct Scope {
  Val group, row, vector;
  // Absent for true. Nothing is loaded, stored or checked where `active` is false, or outside `lanes`.
  Val active, lanes;
  // Where `lanes` comes from.
  Edge edge;
  // By instruction.
  Vals values;
  // What each accumulation holds before this row.
  std::map<InstrId, Val> before;
};

// A kernel function's parameters.
struct Interface {
  Vals arguments, scalars;
  Val control;
};

// Rounds up.
inline Val pieces(Val size, int64_t piece) { return (size + (piece - 1)) / piece; }

// Code may depend on a size's fixed factor, and on the backend's tiling, but never on its varying factor.
class Body {
 public:
  Body(Code& code, const Machine& machine, const kernel::Kernel& kernel, Interface interface);

  Code& code() const { return code_; }
  const ScalarCode& scalars() const { return scalars_; }
  const kernel::Kernel& kernel() const { return kernel_; }
  const kernel::Geometry& geometry() const { return kernel_.geometry; }
  Val index(int64_t value) const { return scalars_.constant(value, geometry().index_type); }
  // The geometry's sizes, as indices.
  Val rows() const { return sizes_[0]; }
  Val columns() const { return sizes_[1]; }
  Val groups() const { return sizes_[2]; }
  Val rows_per_group() const { return sizes_[3]; }
  Val vectors() const {
    return pieces(columns() + (geometry().skewed ? geometry().lanes - 1 : 0), geometry().lanes);
  }
  // A vector of the instruction's type, or a scalar if the kernel has one lane.
  mlir::Type lanes_type(InstrId id) const;

  Scope scope(Val group) const { return {.group = group, .values = Vals(kernel_.instrs.size())}; }
  // A group's rows run from the first, in steps of the row stride, to before the end.
  Val first_row(Val group) const;
  Val end_row(Val first) const;
  // The scope of one vector of a row. If it may be at either end, lanes outside the row are masked.
  Scope at_vector(const Scope& row, Val vector, bool at_edge) const;

  // Computes whatever `targets` need and the scope lacks.
  void evaluate(Scope& scope, const std::vector<InstrId>& targets) const;
  // The same, but only what does not vary along the row.
  void hoist(Scope& row, const std::vector<InstrId>& targets) const;
  // Evaluates for all of them first.
  void store(Scope& scope, const std::vector<kernel::Store>& stores) const;
  // The argument or the table that a load reads.
  Val base_of(InstrId load) const;
  // What the load reads, in its memory type.
  Val load_unconverted(const Scope& scope, InstrId id) const;

  // What an accumulation holds before the first row.
  Val first_accumulator(InstrId id) const;

 private:
  Val emit(const Scope& scope, InstrId id) const;
  Val before_bf16(const Scope& scope, InstrId id) const;
  Val divided(const Vals& operands) const;
  int tail() const;
  Val check_index(const Scope& scope, const kernel::Instr& instr) const;
  Val read(Val base, const kernel::Access& access, DType type, Val index, const Scope& scope, Val mask) const;

  Code& code_;
  const Machine& machine_;
  const kernel::Kernel& kernel_;
  ScalarCode scalars_;
  Interface interface_;
  Vals tables_, sizes_;
  Val seed_;
};

// Tells LLVM that the kernel's arguments, a function's first parameters, do not overlap,
// and which of them are only read.
void describe_arguments(mlir::LLVM::LLVMFuncOp function, const kernel::Kernel& kernel);

}  // namespace cutline::codegen
