// One fused kernel, as scalar code inside a skeleton. It names no graph, so equal layers give equal kernels,
// and it is the same for both targets but for its sizes.
//
// A kernel covers rows x columns positions. Rows form groups. Columns are taken `lanes` at a time, as
// vectors, the last of which may be short: column = vector * lanes + lane.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/op.h"
#include "compiler/ir/size.h"

namespace cutline::kernel {

using InstrId = int32_t;
constexpr InstrId kNoInstr = -1;

// The loop variables, as bits, so that a set of them says what a value varies with.
enum Axis : uint8_t { Group = 1, Row = 2, Vector = 4, Lane = 8 };
constexpr uint8_t kAlongRow = Vector | Lane;

struct Variable {
  Axis axis;
};

// An i64 or an f64, or an index.
struct Literal {
  Scalar value;
};

// One of the launch's scalars: an i64, or the bits of an f64.
struct Parameter {
  int index;
};

// The operands have one type, but for the condition of Select, which alone may work on 16-bit floats.
struct Apply {
  Fn fn;
};

struct Convert {};

// Of a non-negative index.
struct Divide {
  int64_t divisor;
  bool remainder;
};

// (index, divisor), or for a number below 2^31 (index, multiplier, shift): the product shifted right.
struct DivideByParameter {};

struct Access {
  // An index into the kernel's arguments, or into its tables.
  int source = 0;
  // The index is lane 0's, and the other lanes follow it in memory.
  bool contiguous = false;
  // Of the first byte, in bytes.
  int alignment = 1;
};

// (index, optional mask). Gives 0 where the mask is false.
struct Load {
  Access access;
  bool from_table = false;
  // Neighbouring rows are neighbours in memory. The index then needs no other load, and there is no mask.
  bool transposed = false;
  // They are so throughout each run of kTransposedRun rows that starts at a multiple of it.
  bool in_runs = false;
  // Where each lane lies from lane 0, if that is fixed and the access is not contiguous.
  std::vector<int64_t> offsets;

  // The elements from the first that a lane reads to the last; without offsets, any number.
  int64_t span() const {
    return offsets.empty() ? INT64_MAX : std::ranges::max(offsets) - std::ranges::min(offsets) + 1;
  }
};
constexpr int kTransposedRun = 16;

// (counter, stream) gives 64 bits. With a third operand, the i32 of one of the draws that share them, it
// gives that draw's 24 bits as an i32.
struct Random {};

// (index, the check's number, size, optional mask)
struct CheckIndex {
  bool wraps;
};

// Over all the columns of a row. For MaxSumExp this is the maximum, and SumOfExps of it the other result.
struct RowReduce {
  Combine combine;
};
struct SumOfExps {};

// (term, optional bool that starts it afresh). Over the group's rows so far, in order, for each column.
struct Accumulate {
  Combine combine;
};

using Action = std::variant<Variable, Literal, Parameter, Apply, Convert, Divide, DivideByParameter, Load,
                            Random, CheckIndex, RowReduce, SumOfExps, Accumulate>;

struct Instr {
  Action action;
  DType type;
  // Earlier instructions.
  std::vector<InstrId> operands;
  // A set of Axis bits.
  uint8_t varies = 0;
  // How many sweeps along the row must end before it is known.
  int sweep = 0;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&action);
  }
};

enum class When : uint8_t { EachElement, EachRow, GroupEnd };

struct Store {
  Access access;
  InstrId index, value;
  When when = When::EachElement;
  // With what is there.
  Combine combine = Combine::Replace;
  // Where it is false, what is there stays.
  InstrId mask = kNoInstr;
};

enum class Skeleton : uint8_t {
  // Each position alone.
  Map,
  // A map with transposed loads, taken in tiles.
  Transpose,
  // Reductions along rows, and perhaps accumulations down them.
  Rows,
  // Each column alone, down a group's rows in order: column reductions and scans.
  Columns,
  // As Columns, but every group visits every row, and acts on those for which `guard` holds. So each group
  // owns some destinations, and updates reach them in order without atomics.
  Scatter,
};

struct Geometry {
  Skeleton skeleton = Skeleton::Map;
  Size rows = 1, columns = 1;
  int lanes = 1;
  Size groups = 1, rows_per_group = 1;
  DType index_type = DType::I64;
  // On a GPU only. Each row's vectors start (row * columns) % lanes columns early, so that they are aligned
  // in a dense tensor whose rows have an odd length. A row's first vector may then be short too.
  bool skewed = false;
  // A group's rows lie this far apart, as in op::ColumnReduce. All of them then have the same skew.
  int64_t row_stride = 1;

  Size vectors() const { return pieces_of(columns + (skewed ? lanes - 1 : 0), lanes); }
  bool has_varying_vectors() const { return groups.varies() || columns.varies(); }
  // The fewest vectors that a GPU's block takes down the rows. One block size serves all sizes that vary, and
  // blocks of one warp could not fill a multiprocessor.
  int narrowest_block() const { return has_varying_vectors() ? 64 : 32; }
  bool has_whole_groups() const {
    return !rows_per_group.varies() && divides(rows_per_group * row_stride, rows);
  }
  // The varying factors of these, where they have one, are the launch's first scalars.
  std::array<Size, 4> sizes() const { return {rows, columns, groups, rows_per_group}; }
};

struct Kernel {
  Geometry geometry;
  // No two arguments overlap if either is written.
  int arguments = 0, parameters = 0;
  std::vector<std::string> tables;
  std::vector<Instr> instrs;
  // All come after every load of the same position, so a kernel may overwrite what it reads.
  std::vector<Store> stores;
  InstrId guard = kNoInstr;
};

// Complete but for the varying factors of the geometry.
std::string to_text(const Kernel& kernel);
std::string to_text(const Instr& instr);

// The work of one pass along a row.
struct Sweep {
  std::vector<InstrId> reductions;
  // sweeps_of() puts these and the stores in the last sweep.
  std::vector<InstrId> accumulations;
  std::vector<Store> stores;

  // What must be computed for each vector.
  std::vector<InstrId> needs(const Kernel& kernel) const;
};

// As few as the reductions' dependencies allow.
std::vector<Sweep> sweeps_of(const Kernel& kernel);

std::vector<Store> stores_at(const Kernel& kernel, When when);

std::vector<InstrId> transposed_loads(const Kernel& kernel);

// The indices and values of `stores`.
std::vector<InstrId> operands_of(const std::vector<Store>& stores);

// Marks `targets` and what they are computed from, looking no further behind an instruction that is `known`.
template <typename Known>
std::vector<bool> needed_for(const Kernel& kernel, const std::vector<InstrId>& targets, Known known) {
  std::vector<bool> needed(kernel.instrs.size());
  for (const InstrId target : targets) needed[target] = true;
  for (auto id = static_cast<InstrId>(needed.size()); id-- > 0;) {
    if (!needed[id] || known(id)) continue;
    for (const InstrId operand : kernel.instrs[id].operands) needed[operand] = true;
  }
  return needed;
}

}  // namespace cutline::kernel
