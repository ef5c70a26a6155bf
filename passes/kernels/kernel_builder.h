// Appends a kernel's instructions, merging equal ones, and turns indices into arithmetic and accesses.
#pragma once

#include <set>
#include <unordered_map>

#include "compiler/ir/kernel.h"
#include "passes/kernels/index_algebra.h"
#include "runtime/program.h"

namespace cutline {

using kernel::InstrId;
using kernel::kNoInstr;

// A kernel, and what one launch passes to it.
struct BoundKernel {
  kernel::Kernel kernel;
  std::vector<Address> arguments;
  std::vector<int64_t> scalars;
};

// In bytes, on every trip of the loops around it.
int64_t alignment_of(const Address& address);

class KernelBuilder {
 public:
  // The kernel may count on a varying size being a multiple of `unit`, if it is one.
  KernelBuilder(const kernel::Geometry& geometry, int64_t unit);

  IndexAlgebra& algebra() { return algebra_; }
  const kernel::Geometry& geometry() const { return bound_.kernel.geometry; }
  Sizes refined(Sizes sizes) const;
  BoundKernel finish() { return std::move(bound_); }

  const Index& group() const { return group_; }
  const Index& row() const { return row_; }
  const Index& column() const { return column_; }
  Index position() const { return row_ * geometry().columns + column_; }

  InstrId add(kernel::Action action, DType type, std::vector<InstrId> operands = {});
  InstrId literal(Scalar value, DType type);
  InstrId parameter(Scalar value);
  InstrId number(Size size, DType type);
  InstrId convert(InstrId value, DType type);
  InstrId apply(Fn fn, std::vector<InstrId> operands);
  // Either mask may be kNoInstr, for true.
  InstrId both(InstrId a, InstrId b);

  // An index that comes from the data, in [0, size).
  Index as_index(InstrId value, int64_t size);
  InstrId value_of(const Index& index) { return lower(by_lanes(index)); }
  InstrId is_less(const Index& index, Size bound);

  InstrId load(const Address& base, DType type, const Index& index, InstrId mask);
  InstrId load_table(const std::string& bytes, DType type, const Index& index, InstrId mask);
  void store(const Address& base, const Index& index, InstrId value, kernel::When when,
             Combine combine = Combine::Replace, InstrId mask = kernel::kNoInstr);
  // Whether every index that has been checked so far is in range. kNoInstr if there is none.
  InstrId passes_checks();
  void set_guard(InstrId guard) { bound_.kernel.guard = guard; }

  // What building has shown about the geometry, for choosing a better one.
  struct Findings {
    // The row lengths that would remove a division of the column.
    std::set<Size> column_periods;
    int transposed_loads = 0;
    bool needs_wide_indices = false;
  };
  const Findings& findings() const { return findings_; }

 private:
  const kernel::Instr& instr(InstrId id) const { return bound_.kernel.instrs[id]; }
  Index by_lanes(const Index& index);
  uint8_t varies(const Index& index) const;
  uint8_t varies(AtomId atom) const;
  InstrId lower(const Index& index);
  InstrId lower(AtomId id);
  InstrId divided(InstrId value, Size divisor, int64_t most);
  void note_periods(const Index& index);
  bool is_transposed(const Index& index);
  bool lies_in_runs(const Index& index);
  std::vector<int64_t> lane_offsets(const Index& index);
  int argument(const Address& base);
  // Also gives the instruction that computes the index.
  std::pair<kernel::Access, InstrId> access(int source, int64_t base_alignment, DType type,
                                            const Index& index);

  int64_t unit_;
  BoundKernel bound_;
  IndexAlgebra algebra_;
  Index group_, row_, column_, vector_, lane_;
  std::unordered_map<std::string, InstrId> known_;
  // Each view in a chain uses the atoms of the one before it several times, so no atom is visited twice.
  std::unordered_map<AtomId, InstrId> lowered_;
  mutable std::unordered_map<AtomId, uint8_t> axes_;
  std::set<AtomId> noted_;
  // By a varying factor, and by a divisor that has one.
  std::map<int64_t, InstrId> factors_;
  std::map<Size, std::pair<InstrId, InstrId>> reciprocals_;
  Findings findings_;
};

}  // namespace cutline
