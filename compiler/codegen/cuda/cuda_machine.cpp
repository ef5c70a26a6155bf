#include "compiler/codegen/cuda/cuda_machine.h"

namespace cutline::codegen {
namespace {

Val lane_pointer(const LaneAccess& access, int lane) {
  return access.base.code->element_pointer(
      access.base, access.element, access.shape.contiguous ? access.index + lane : access.index.lane(lane));
}

// Made anew in the branch that uses it, so that a whole vector does not pay for it.
Val mask_of(Edge edge) {
  edge.first = anew_for(edge.first, edge.first);
  return edge.mask();
}

Val mask_of(const LaneAccess& access) { return access.edge ? mask_of(access.edge) : access.mask; }

Val each_lane(Val value, const std::function<Val(Val)>& compute) {
  Vals lanes;
  for (int lane = 0; lane < value.lanes(); ++lane) lanes.push_back(compute(value.lane(lane)));
  return value.code->from_lanes(lanes);
}

// Whether all the lanes are wanted, if that would allow a cheaper access; otherwise absent.
Val is_whole_vector(const LaneAccess& access) {
  if (access.edge && access.shape.contiguous) return access.edge.is_whole();
  if (!access.shape.contiguous || 8 * access.shape.alignment <= access.element.getIntOrFloatBitWidth())
    return {};
  Val all;
  for (int lane = 0; lane < access.mask.lanes(); ++lane) all = both(all, access.mask.lane(lane));
  return all;
}

}  // namespace

Val CudaMachine::library_function(Fn fn, const Vals& arguments) const {
  return arguments[0].code->call_for_each_lane("__nv_" + c_name(fn, arguments[0]), arguments);
}

Val CudaMachine::float_extreme(Val a, Val b, bool greatest) const {
  return greatest ? binary<mlir::arith::MaximumFOp>(a, b) : binary<mlir::arith::MinimumFOp>(a, b);
}

Val CudaMachine::to_bf16_bits(Val value) const {
  return resize(value, value.code->getBF16Type()).bitcast(value.code->getI16Type());
}

// A pair whose lower half is 0 is the upper half as an f32.
Val CudaMachine::rounded_to_bf16(Val value) const {
  Code& code = *value.code;
  return each_lane(value, [&](Val lane) {
    const Val pair = code.intrinsic("llvm.nvvm.ff2bf16x2.rn", mlir::VectorType::get({2}, code.getBF16Type()),
                                    {lane, lane.like(0)});
    return code.make<mlir::LLVM::BitcastOp>(lane.type(), pair.value);
  });
}

// One instruction for either half of a register.
Val CudaMachine::from_bf16_bits(Val bits) const {
  Code& code = *bits.code;
  if (bits.lanes() < 4) return Machine::from_bf16_bits(bits);
  const Val words = code.make<mlir::LLVM::BitcastOp>(
      mlir::VectorType::get({bits.lanes() / 2}, code.getI32Type()), bits.value);
  Vals lanes;
  for (int word = 0; word < words.lanes(); ++word)
    lanes.insert(lanes.end(), {words.lane(word) << 16, words.lane(word) & -0x10000});
  return code.from_lanes(lanes).bitcast(code.getF32Type());
}

// The tail's logarithm is fitted, so that the tail is off by 3.4e-7 at most. At 14 the power is flushed to 0.
Val CudaMachine::normal_cdf(Val x) const {
  constexpr double kFromHighest[] = {-0.000685072155, 0.00776484376, -0.0529064126,
                                     -0.459126562,    -1.15110433,   -1};
  const Val distance = float_extreme(abs(x), x.like(14), false);
  Val power = x.like(2.57547035e-05);
  for (const double coefficient : kFromHighest) power = fma(power, distance, x.like(coefficient));
  const Val tail = each_lane(
      power, [](Val lane) { return lane.code->intrinsic("llvm.nvvm.ex2.approx.ftz", lane.type(), {lane}); });
  return select(x < 0, tail, 1 - tail);
}

// A branch, since nearly every warp's vectors are whole.
Val CudaMachine::within(const Edge& edge, Val value, Val filling) const {
  return value.code->branch(
      edge.is_whole(), value.type(), [&] { return value; },
      [&] {
        const Val masked = select(mask_of(edge), value, filling);
        compute_here(masked);
        return masked;
      });
}

Val CudaMachine::load_lanes(const LaneAccess& access) const {
  Code& code = *access.base.code;
  const auto one_by_one = [&] {
    const Val mask = mask_of(access);
    Vals lanes(mask.lanes());
    for (int lane = 0; lane < std::ssize(lanes); ++lane) {
      lanes[lane] = code.branch(
          mask.lane(lane), access.element,
          [&] { return code.load(lane_pointer(access, lane), access.element); },
          [&] { return code.zero(access.element); });
    }
    return code.from_lanes(lanes);
  };
  const Val whole = is_whole_vector(access);
  if (!whole) return one_by_one();
  const mlir::Type type = access.mask.shaped(access.element);
  return code.branch(
      whole, type, [&] { return code.load(lane_pointer(access, 0), type, access.shape.alignment); },
      one_by_one);
}

void CudaMachine::store_lanes(const LaneAccess& access, Val value) const {
  Code& code = *access.base.code;
  const Val whole = is_whole_vector(access);
  if (whole) code.when(whole, [&] { code.store(lane_pointer(access, 0), value, access.shape.alignment); });
  code.when(whole ? ~whole : Val{}, [&] {
    const Val mask = mask_of(access);
    for (int lane = 0; lane < value.lanes(); ++lane) {
      code.when(mask.lane(lane), [&] { code.store(lane_pointer(access, lane), value.lane(lane)); });
    }
  });
}

Val thread_in_block(Code& code, mlir::Type type) {
  return resize(code.intrinsic("llvm.nvvm.read.ptx.sreg.tid.x", code.getI32Type()), type, false);
}

Val block_in_grid(Code& code, mlir::Type type) {
  return resize(code.intrinsic("llvm.nvvm.read.ptx.sreg.ctaid.x", code.getI32Type()), type, false);
}

Val anew_for(Val value, Val cause) {
  const bool is_wide = value.type().isInteger(64);
  return value.code->make<mlir::LLVM::InlineAsmOp>(
      mlir::TypeRange{value.type()}, mlir::ValueRange{value.value, cause.value}, "",
      is_wide ? "=l,0,l" : "=r,0,r",
      /*has_side_effects=*/false, /*is_align_stack=*/false, mlir::LLVM::TailCallKind::None,
      mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr());
}

void compute_here(Val value) {
  for (int number = 0; number < value.lanes(); ++number) {
    const Val lane = value.lane(number);
    const mlir::Type type = lane.type();
    const unsigned bits = type.getIntOrFloatBitWidth();
    if (bits < 32) continue;
    const char* constraint = type.isF32() ? "f" : type.isF64() ? "d" : bits == 32 ? "r" : "l";
    mlir::LLVM::InlineAsmOp::create(
        *value.code, mlir::TypeRange{}, mlir::ValueRange{lane.value}, "", constraint,
        /*has_side_effects=*/true, /*is_align_stack=*/false, mlir::LLVM::TailCallKind::None,
        mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr());
  }
}

// Every GPU has the instruction, but LLVM selects its intrinsic only from sm_90 on.
void prefetch(Val pointer) {
  mlir::LLVM::InlineAsmOp::create(*pointer.code, mlir::TypeRange{}, mlir::ValueRange{pointer.value},
                                  "prefetch.global.L2 [$0];", "l", /*has_side_effects=*/true,
                                  /*is_align_stack=*/false, mlir::LLVM::TailCallKind::None,
                                  mlir::LLVM::AsmDialectAttr(), mlir::ArrayAttr());
}

void barrier(Code& code) {
  code.intrinsic("llvm.nvvm.barrier.cta.sync.aligned.all", {}, {code.zero(code.getI32Type())});
}

void cluster_barrier(Code& code) {
  code.intrinsic("llvm.nvvm.barrier.cluster.arrive.aligned", {});
  code.intrinsic("llvm.nvvm.barrier.cluster.wait.aligned", {});
}

Val in_cluster_block(Val shared, Val block) {
  Code& code = *shared.code;
  return code.intrinsic("llvm.nvvm.mapa.shared.cluster", code.pointer_type(kClusterMemory),
                        {shared, resize(block, code.getI32Type(), false)});
}

Val exchange(Val value, int distance) {
  Code& code = *value.code;
  const mlir::Type word = code.getI32Type(),
                   integer = code.getIntegerType(value.type().getIntOrFloatBitWidth());
  const auto exchange_word = [&](Val bits) {
    const Val narrow = resize(bits, word, false);
    const Val received =
        code.intrinsic("llvm.nvvm.shfl.sync.bfly.i32", word,
                       {narrow.like(-1), narrow, narrow.like(distance), narrow.like(kWarpSize - 1)});
    return resize(received, integer, false);
  };
  const Val bits = value.bitcast(integer), low = exchange_word(bits);
  return (integer.isInteger(64) ? low | (exchange_word(bits >> 32) << 32) : low).bitcast(value.type());
}

}  // namespace cutline::codegen
