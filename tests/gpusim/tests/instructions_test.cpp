// Single instructions at their edges. The expected bits are worked out from the PTX manual.
#include <cmath>
#include <numeric>

#include "gpu.h"
#include "tests/gpusim/floats.h"

namespace gpusim::testing {
namespace {

struct Case {
  // The instruction writes the first register, which tells the result's width.
  std::string code;
  uint64_t expected;
};

std::string keep_result(const std::string& code, size_t index) {
  const std::string place = "[%a+" + std::to_string(8 * index) + "]";
  if (code.find("%rd0") != std::string::npos) return "st.global.b64 " + place + ", %rd0;\n";
  if (code.find("%r0") != std::string::npos) return "st.global.b32 " + place + ", %r0;\n";
  if (code.find("%h0") != std::string::npos) return "st.global.b16 " + place + ", %h0;\n";
  return "selp.b32 %r0, 1, 0, %p0; st.global.b32 " + place + ", %r0;\n";
}

void check_all(const std::vector<Case>& cases) {
  std::string body;
  for (size_t i = 0; i < cases.size(); ++i) body += cases[i].code + ";" + keep_result(cases[i].code, i);
  const std::string ptx = kernel_ptx(body, "", "sm_100");
  require_assembles(ptx, "sm_100");
  Gpu gpu("sm_100");
  const CUdeviceptr results = gpu.upload(std::vector<uint64_t>(cases.size()));
  REQUIRE(gpu.launch(gpu.load(ptx), "test", {results, gpu.upload<uint64_t>({0xfffe})}, {1}) == CUDA_SUCCESS);
  const std::vector<uint64_t> found = gpu.download<uint64_t>(results, cases.size());
  for (size_t i = 0; i < cases.size(); ++i) {
    INFO(cases[i].code);
    CHECK(found[i] == cases[i].expected);
  }
}

TEST_CASE("integer instructions") {
  check_all({
      {"mul.hi.s32 %r0, -2, 3", 0xffffffff},
      {"mul.hi.u64 %rd0, -1, -1", 0xfffffffffffffffe},
      {"mul.wide.s16 %r0, -2, 3", 0xfffffffa},
      {"mad.wide.u32 %rd0, -1, 2, 3", 0x200000001},
      {"div.s32 %r0, -7, 2", 0xfffffffd},
      {"rem.s32 %r0, -7, 2", 0xffffffff},
      {"div.s64 %rd0, 0x8000000000000000, -1", 0x8000000000000000},
      {"abs.s16 %h0, -5", 5},
      {"add.sat.s32 %r0, 0x7fffffff, 1", 0x7fffffff},
      {"add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0", 6},
      {"sub.cc.u64 %rd1, 0, 1; subc.u64 %rd0, 5, 0", 4},
      {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, -1, 4, 10", 14},
      {"min.relu.s32 %r0, -3, 4", 0},
      {"mov.b32 %r1, 0x0001ffff; add.s16x2 %r0, %r1, %r1", 0x0002fffe},
      {"mov.b32 %r1, 0x0005ffff; mov.b32 %r2, 0x00020003; max.s16x2 %r0, %r1, %r2", 0x00050003},
      {"ld.global.s8 %r0, [%b]", 0xfffffffe},
      {"ld.global.u16 %rd0, [%b]", 0xfffe},
  });
}

TEST_CASE("bit instructions") {
  check_all({
      {"shl.b32 %r0, 1, 32", 0},
      {"shr.s32 %r0, -8, 99", 0xffffffff},
      {"shr.u16 %h0, 0x8000, 15", 1},
      {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33", 3},
      {"shf.r.clamp.b32 %r0, 1, 2, 40", 2},
      {"bfe.s32 %r0, 0xf80, 4, 8", 0xfffffff8},
      {"bfe.u32 %r0, 0x80000000, 28, 8", 8},
      {"bfe.s32 %r0, 0x80000000, 28, 8", 0xfffffff8},
      {"bfi.b32 %r0, 0xff, 0x1001, 4, 4", 0x10f1},
      {"prmt.b32 %r0, 0x33228100, 0x77665544, 0x7940", 0x77ff4400},
      {"lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x96", 0x96},
      {"clz.b64 %r0, 1", 63},
      {"popc.b32 %r0, -1", 32},
      {"brev.b32 %r0, 6", 0x60000000},
      {"bfind.s32 %r0, -3", 1},
      {"bfind.shiftamt.u32 %r0, 1", 31},
      {"bmsk.clamp.b32 %r0, 4, 32", 0xfffffff0},
      {"szext.wrap.s32 %r0, 0x1f, 5", 0xffffffff},
      {"mov.b64 {_, %r1}, 0x1122334455667788; mov.b32 {%h1, %h2}, %r1; mov.b32 %r0, {%h2, %h1}", 0x33441122},
      {"mov.b32 %r0, 1; { .reg .b32 %r0; mov.b32 %r0, 2; } not.b32 %r1, %r1", 1},
  });
}

TEST_CASE("float instructions") {
  check_all({
      {"add.rn.f32 %r0, 0f3F800000, 0f30000000", 0x3f800000},
      {"add.rp.f32 %r0, 0f3F800000, 0f30000000", 0x3f800001},
      {"fma.rm.f32 %r0, 0f3F800000, 0fBF800000, 0fB0000000", 0xbf800001},
      {"div.rz.f32 %r0, 1.0, 3.0", 0x3eaaaaaa},
      {"sqrt.rm.f64 %rd0, 2.0", 0x3ff6a09e667f3bcc},
      {"sub.f32 %r0, 0f7F800000, 0f7F800000", 0x7fffffff},
      {"mul.f32 %r0, 0f80800000, 0.5", 0x80400000},
      {"mul.ftz.f32 %r0, 0f80800000, 0.5", 0x80000000},
      {"add.sat.f32 %r0, 0f7FC00000, 1.0", 0},
      {"max.f32 %r0, 0f7FC00000, 1.0", 0x3f800000},
      {"max.NaN.f32 %r0, 1.0, 0f7FC00000", 0x7fffffff},
      {"min.f32 %r0, 0f00000000, 0f80000000", 0x80000000},
      {"max.f32 %r0, 1.0, 0.5, 2.0", 0x40000000},
      {"copysign.f32 %r0, -1.0, 2.0", 0xc0000000},
      {"ex2.approx.ftz.f32 %r0, -127.0", 0},
      {"div.approx.f32 %r0, 0f7F000000, 0f7F000000", 0},
      {"rcp.approx.ftz.f64 %rd0, 3.0", 0x3fd5555500000000},
      {"mov.b32 %r1, 0x40003c00; mul.rn.f16x2 %r0, %r1, %r1", 0x44003c00},
      // 1.5 * 1.0234375 is a tie, which the tiny addend breaks.
      {"mov.b16 %h1, 0x3fc0; mov.b16 %h2, 0x3f83; mov.b16 %h3, 1; fma.rn.bf16 %h0, %h1, %h2, %h3", 0x3fc5},
      {"mov.b16 %h1, 0xbc00; fma.rn.relu.f16 %h0, %h1, %h1, %h1", 0},
      {"mov.b64 %rd1, 0x400000003f800000; add.rn.f32x2 %rd0, %rd1, %rd1", 0x4080000040000000},
      {"mov.b16 %h1, 0x4000; mov.f32 %r1, 1.0; fma.rn.f32.bf16 %r0, %h1, %h1, %r1", 0x40a00000},
  });
}

TEST_CASE("conversions") {
  check_all({
      {"cvt.rn.bf16.f32 %h0, 0f3F808000", 0x3f80},
      {"cvt.rn.bf16.f32 %h0, 0f3F818000", 0x3f82},
      {"cvt.rn.bf16.f32 %h0, 0f7F7FFFFF", 0x7f80},
      {"cvt.rz.f16.f32 %h0, 0f7F7FFFFF", 0x7bff},
      {"cvt.rp.f16.f32 %h0, 0f00000001", 1},
      {"cvt.rm.f16.f32 %h0, 0fBF800001", 0xbc01},
      {"cvt.rn.f16.f64 %h0, 0d3FF0020000000001", 0x3c01},
      {"cvt.rn.bf16x2.f32 %r0, 1.0, 2.0", 0x3f804000},
      {"cvt.rn.relu.f16x2.f32 %r0, -1.0, 2.0", 0x4000},
      {"mov.b16 %h1, 1; cvt.f32.f16 %r0, %h1", 0x33800000},
      {"cvt.rn.bf16.s64 %h0, 0x4040000000000001", 0x5e81},
      {"cvt.rz.f32.u64 %r0, -1", 0x5f7fffff},
      {"cvt.rm.f64.u64 %rd0, 0", 0},
      {"cvt.rni.s32.f32 %r0, 2.5", 2},
      {"cvt.rmi.s32.f32 %r0, -0.5", 0xffffffff},
      {"cvt.rzi.u32.f32 %r0, -5.0", 0},
      {"cvt.rzi.s32.f32 %r0, 0f7F800000", 0x7fffffff},
      {"cvt.rzi.s32.f32 %r0, 0f7FC00000", 0},
      {"cvt.rzi.s64.f32 %rd0, 0f7FC00000", 0x8000000000000000},
      {"cvt.rpi.f32.f32 %r0, -0.5", 0x80000000},
      {"cvt.sat.f32.f32 %r0, 7.0", 0x3f800000},
      {"cvt.s64.s8 %rd0, 0x80", 0xffffffffffffff80},
      {"cvt.sat.u8.s32 %r0, 300", 255},
  });
}

TEST_CASE("comparisons") {
  check_all({
      {"setp.lt.s32 %p0, -1, 0", 1},
      {"setp.lo.u32 %p0, -1, 0", 0},
      {"setp.ne.f32 %p0, 0f7FC00000, 1.0", 0},
      {"setp.neu.f32 %p0, 0f7FC00000, 1.0", 1},
      {"setp.num.f64 %p0, 1.0, 2.0", 1},
      {"setp.eq.ftz.f32 %p0, 0f00000001, 0.0", 1},
      {"setp.eq.u32 %p1|%p0, 1, 2", 1},
      {"setp.eq.u32 %p1, 1, 1; setp.eq.and.u32 %p0, 1, 1, !%p1", 0},
      {"mov.b32 %r1, 0x40003c00; mov.b32 %r2, 0x3c004000; setp.gt.f16x2 %p1|%p0, %r1, %r2", 1},
      {"set.gt.u32.f32 %r0, 2.0, 1.0", 0xffffffff},
      {"testp.subnormal.f32 %p0, 0f00000001", 1},
      {"testp.finite.f64 %p0, 0d7FF0000000000000", 0},
  });
}

TEMPLATE_TEST_CASE("every 16-bit float survives widening, and ties go to even", "", Half, BrainFloat) {
  int wrong = 0;
  for (uint16_t bits = 0; bits + 1 < TestType::kInfinity; ++bits) {
    const double value = TestType::widen(bits);
    const double tie = std::midpoint(value, TestType::widen(bits + 1));
    wrong += TestType::narrow(-value) != (bits | 0x8000) || TestType::narrow(tie) != bits + bits % 2 ||
             TestType::narrow(std::nextafter(tie, 0)) != bits ||
             TestType::narrow(tie, Rounding::Up) != bits + 1;
  }
  CHECK(wrong == 0);
}

TEST_CASE("instructions in which lanes act together or part ways") {
  using Expected = uint32_t (*)(uint32_t lane);
  const auto [code, expected] = GENERATE(table<std::string, Expected>({
      {"shfl.sync.up.b32 %r0, %t, 2, 0, -1;", +[](uint32_t t) { return t < 2 ? t : t - 2; }},
      {"shfl.sync.down.b32 %r0, %t, 2, 0x181f, -1;", +[](uint32_t t) { return t % 8 < 6 ? t + 2 : t; }},
      {"shfl.sync.idx.b32 %r0, %t, 3, 0x101f, -1;", +[](uint32_t t) { return t / 16 * 16 + 3; }},
      {"shfl.sync.down.b32 %r1|%p0, %t, 4, 31, -1; selp.b32 %r0, 1, 0, %p0;",
       +[](uint32_t t) -> uint32_t { return t < 28; }},
      {"setp.lt.u32 %p0, %t, 4; vote.sync.ballot.b32 %r0, !%p0, -1;", +[](uint32_t) { return ~15U; }},
      {"redux.sync.add.u32 %r0, %t, -1;", +[](uint32_t) { return 496U; }},
      {"st.shared.b32 [%st], 7; bar.sync 0; atom.shared.add.u32 %r0, [tile], 1;",
       +[](uint32_t t) { return 7 + t; }},
      // The side that is laid out after the join must still come back before the others go on.
      {"setp.lt.u32 %p0, %t, 5; @%p0 bra COLD; JOIN: activemask.b32 %r0; bra END; COLD: bra JOIN; END:",
       +[](uint32_t) { return ~0U; }},
      {"mov.b32 %r1, 0; LOOP: add.u32 %r1, %r1, 1; setp.le.u32 %p0, %r1, %t; @%p0 bra LOOP;"
       "activemask.b32 %r0; add.u32 %r0, %r0, %r1;",
       +[](uint32_t t) { return t; }},
      // Both sides could skip the shuffle, so it comes before the point where they must meet.
      {"setp.lt.u32 %p0, %t, 5; setp.eq.u32 %p1, %c, 9; @%p0 bra SIDE; @%p1 bra END; bra SWAP; SIDE: @%p1 "
       "bra END;"
       "SWAP: shfl.sync.bfly.b32 %r0, %t, 16, 31, -1; END:",
       +[](uint32_t t) { return t ^ 16; }},
      {"and.b32 %r1, %t, 1; TABLE: .branchtargets EVEN, ODD; brx.idx %r1, TABLE;"
       "EVEN: mov.b32 %r0, 20; bra END; ODD: mov.b32 %r0, 21; END:",
       +[](uint32_t t) { return 20 + t % 2; }},
  }));
  INFO(code);
  Gpu gpu;
  const CUdeviceptr results = gpu.allocate(128);
  REQUIRE(gpu.run(code + "st.global.b32 [%at], %r0;", results, 0) == CUDA_SUCCESS);
  std::vector<uint32_t> wanted(32);
  for (uint32_t lane = 0; lane < 32; ++lane) wanted[lane] = expected(lane);
  CHECK(gpu.download<uint32_t>(results, 32) == wanted);
}

}  // namespace
}  // namespace gpusim::testing
