// The meaning of each scalar function and conversion, for both targets. Nothing here is contracted or
// reordered, and a 16-bit float is rounded wherever it is made, so a value has the same bits in every kernel
// that computes it.
#pragma once

#include "compiler/codegen/machine.h"

namespace cutline::codegen {

class ScalarCode {
 public:
  ScalarCode(Code& code, const Machine& machine) : code_(code), machine_(machine) {}

  // In registers a 16-bit float is an f32 and a bool is one bit. In memory they are 16 bits and a byte.
  mlir::Type register_type(DType type) const;
  mlir::Type memory_type(DType type) const;
  Val from_memory(Val stored, DType type) const;
  // `value` is already rounded to `type`.
  Val to_memory(Val value, DType type) const;

  Val constant(const Scalar& value, DType type) const;
  Val convert(Val value, DType from, DType to) const;
  // `type` is the operands'.
  Val apply(Fn fn, DType type, const Vals& operands) const;
  Val combine(Combine combine, DType type, Val a, Val b) const;
  // See kernel::Random. `member` may be absent.
  Val random(Val seed, Val stream, Val counter, Val member) const;

 private:
  Val apply_to_floats(Fn fn, const Vals& operands) const;
  Val rounded(Val value, DType half) const;

  Code& code_;
  const Machine& machine_;
};

}  // namespace cutline::codegen
