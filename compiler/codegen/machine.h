// The little that scalar code needs to know of the machine that it is for.
#pragma once

#include "compiler/codegen/code.h"
#include "compiler/ir/kernel.h"

namespace cutline::codegen {

// A vector that may reach beyond either end of its row.
struct Edge {
  // Lane 0's column.
  Val first, columns;
  int lanes = 0;
  bool may_start_early = false;

  explicit operator bool() const { return static_cast<bool>(first); }
  Val is_whole() const { return both(may_start_early ? first >= 0 : Val{}, first <= columns - lanes); }
  // The lanes that lie in the row.
  Val mask() const {
    const Val lane = first.code->lane_numbers(first.type(), lanes);
    return both(may_start_early ? lane >= -first : Val{}, lane < columns - first);
  }
};

constexpr int kVaryingTail = -1;

// Where the lanes of a load or a store are.
struct LaneAccess {
  Val base;
  mlir::Type element;
  // Lane 0's if the access is contiguous, and otherwise a vector.
  Val index;
  kernel::Access shape;
  // A vector.
  Val mask;
  // How many lanes of a row's last vector lie in the row, unless rows are skewed. A load has it only if
  // something else masks lanes too, or if it varies.
  int tail = 0;
  // Present if nothing else masks a lane.
  Edge edge;
};

class Machine {
 public:
  virtual ~Machine() = default;

  // The functions that are no single instruction, on f32 or f64.
  virtual Val library_function(Fn fn, const Vals& arguments) const = 0;
  // Propagates NaN.
  virtual Val float_extreme(Val a, Val b, bool greatest) const = 0;
  // From f32, to nearest even, as i16.
  virtual Val to_bf16_bits(Val value) const = 0;
  // The same, as f32 again.
  virtual Val rounded_to_bf16(Val value) const { return from_bf16_bits(to_bf16_bits(value)); }
  virtual Val from_bf16_bits(Val bits) const {
    return (resize(bits, bits.code->getI32Type(), false) << 16).bitcast(bits.code->getF32Type());
  }
  // Of an f32. Absent if the machine has no shorter way than through erf.
  virtual Val normal_cdf(Val /*x*/) const { return {}; }
  // With `filling` in the lanes outside the row.
  virtual Val within(const Edge& edge, Val value, Val filling) const {
    return select(edge.mask(), value, filling);
  }
  // Lanes that the mask rules out are 0.
  virtual Val load_lanes(const LaneAccess& access) const = 0;
  // Every lane of a load whose lanes lie at its offsets from `first`. Absent where that is no faster than
  // load_lanes().
  virtual Val load_by_shuffles(Val /*first*/, mlir::Type /*element*/, const kernel::Load& /*load*/) const {
    return {};
  }
  virtual void store_lanes(const LaneAccess& access, Val value) const = 0;
  // Whether each lane sums a row of f32 in f64.
  virtual bool widens_row_sums() const = 0;
  // Whether lanes are computed one after another, so that joining them costs nothing extra.
  virtual bool has_serial_lanes() const = 0;
  virtual unsigned global_address_space() const = 0;
};

// The C name of a library function for the type of `argument`: "expf", "fmod".
inline std::string c_name(Fn fn, Val argument) {
  return std::string(fn == Fn::Rem ? "fmod" : info_of(fn).name) +
         (argument.element_type().isF32() ? "f" : "");
}

}  // namespace cutline::codegen
