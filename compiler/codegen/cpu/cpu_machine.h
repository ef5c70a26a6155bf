// Scalar code on a CPU.
#pragma once

#include <bit>

#include "compiler/codegen/cpu/shuffles.h"
#include "compiler/codegen/cpu/vector_math.h"
#include "compiler/ir/kernel_limits.h"

namespace cutline::codegen {

class CpuMachine final : public Machine {
 public:
  Val library_function(Fn fn, const Vals& arguments) const override {
    const Val inlined = vector_function(fn, arguments[0]);
    return inlined ? inlined : arguments[0].code->call_for_each_lane(c_name(fn, arguments[0]), arguments);
  }

  // x86 has no instruction for IEEE's maximum, and LLVM's expansion of it is twice as long as this.
  Val float_extreme(Val a, Val b, bool greatest) const override {
    return select(is_nan(a), a, select(greatest ? a > b : a < b, a, b));
  }

  // In integers, since a conversion to bf16 would call a helper that the library does not link.
  Val to_bf16_bits(Val value) const override {
    const Val bits = value.bitcast(value.code->getI32Type());
    const Val nearest = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    return resize(select(is_nan(value), bits.like(0x7fc0), nearest), value.code->getI16Type());
  }

  Val load_lanes(const LaneAccess& access) const override {
    if (access.shape.contiguous && access.tail > 0) return load_tail(access);
    Code& code = *access.base.code;
    const mlir::Type type = access.mask.shaped(access.element);
    const mlir::Value pointer = code.element_pointer(access.base, access.element, access.index).value,
                      zero = code.zero(type).value;
    const auto alignment = static_cast<uint32_t>(access.shape.alignment);
    const Val mask = access.tail == kVaryingTail ? hidden(access.mask) : access.mask;
    if (access.shape.contiguous)
      return code.make<mlir::LLVM::MaskedLoadOp>(type, pointer, mask.value, zero, alignment);
    return code.make<mlir::LLVM::masked_gather>(type, pointer, access.mask.value, mlir::ValueRange{zero},
                                                alignment);
  }

  Val load_by_shuffles(Val first, mlir::Type element, const kernel::Load& load) const override {
    return load.span() <= kWidestShuffledLoad ? load_at_offsets(first, element, load.offsets) : Val{};
  }

  void store_lanes(const LaneAccess& access, Val value) const override {
    Code& code = *access.base.code;
    if (!access.shape.contiguous) {
      const Val pointers = code.element_pointer(access.base, access.element, access.index);
      mlir::LLVM::masked_scatter::create(code, value.value, pointers.value, access.mask.value,
                                         static_cast<uint32_t>(access.shape.alignment));
      return;
    }
    if (access.tail == kVaryingTail) {
      mlir::LLVM::MaskedStoreOp::create(
          code, value.value, code.element_pointer(access.base, access.element, access.index).value,
          hidden(access.mask).value, static_cast<uint32_t>(access.shape.alignment));
      return;
    }
    // In plain pieces. For AVX-512, LLVM 22 turns a masked store of one narrowed lane into a store of the
    // wide value, which writes past the row.
    const int bytes = static_cast<int>(access.element.getIntOrFloatBitWidth()) / 8;
    for (int first = 0; first < access.tail;) {
      const auto count = static_cast<int>(std::bit_floor<unsigned>(access.tail - first));
      code.store(code.element_pointer(access.base, access.element, access.index + first),
                 some_lanes(value, first, count), bytes);
      first += count;
    }
  }

  // A lane adds thousands of elements one after another, where a GPU's thread adds a few.
  bool widens_row_sums() const override { return true; }
  bool has_serial_lanes() const override { return false; }
  unsigned global_address_space() const override { return 0; }

 private:
  // LLVM's faults with masks come of what it knows about them.
  static Val hidden(Val mask) {
    Code& code = *mask.code;
    const mlir::Type packed = code.getIntegerType(mask.lanes());
    const Val bits = resize(code.make<mlir::LLVM::BitcastOp>(packed, mask.value), code.getI32Type(), false);
    const Val unknown = code.make<mlir::LLVM::InlineAsmOp>(
        mlir::TypeRange{bits.type()}, mlir::ValueRange{bits.value}, "", "=r,0", /*has_side_effects=*/false,
        /*is_align_stack=*/false, mlir::LLVM::TailCallKind::None, mlir::LLVM::AsmDialectAttr(),
        mlir::ArrayAttr());
    return code.make<mlir::LLVM::BitcastOp>(mask.type(), resize(unknown, packed, false).value);
  }

  // In pieces. For AVX2, LLVM 22 may load the whole of a register for which a computed mask is known to be
  // empty, which reads past the row.
  Val load_tail(const LaneAccess& access) const {
    Code& code = *access.base.code;
    Vals lanes(access.mask.lanes(), code.zero(access.element));
    for (int first = 0; first < access.tail;) {
      const auto count = static_cast<int>(std::bit_floor<unsigned>(access.tail - first));
      LaneAccess piece{access.base, access.element, access.index + first, access.shape,
                       some_lanes(access.mask, first, count)};
      piece.shape.alignment = static_cast<int>(access.element.getIntOrFloatBitWidth()) / 8;
      const Val loaded = load_lanes(piece);
      for (int lane = 0; lane < count; ++lane) lanes[first++] = loaded.lane(lane);
    }
    return code.from_lanes(lanes);
  }
};

}  // namespace cutline::codegen
