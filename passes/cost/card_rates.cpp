#include "passes/cost/card_rates.h"

namespace cutline {
namespace {

// Large copies and bf16 matmuls are reported to reach these shares of an H100's peaks at its highest clocks.
// The other rates, and other cards, are taken to be alike.
constexpr double kReachedBandwidth = 0.9, kReachedArithmetic = 0.75;
constexpr double kLaunchSeconds = 3e-6;
// The driver does not tell a card's link, so it is taken to have the 16 lanes of its generation's PCIe.
constexpr int kFirstWithPcie5 = 90;
constexpr double kPcie4BytesPerSecond = 25e9, kPcie5BytesPerSecond = 53e9;

// What one multiprocessor does in a clock. Matrix FLOPs are dense, and 16-bit products are summed in f32.
struct PerClock {
  double flops_16, flops_64, f32_lanes;
  // Those that it keeps in flight.
  double threads = 2048;
};

PerClock per_clock(const Card& card) {
  switch (card.capability) {
    case 80:
      return {.flops_16 = 2048, .flops_64 = 128, .f32_lanes = 64};
    case 90:
      return {.flops_16 = 4096, .flops_64 = 256, .f32_lanes = 128};
    case 100:
      return {.flops_16 = 8192, .flops_64 = 128, .f32_lanes = 128};
    case 103:
      return {.flops_16 = 8192, .flops_64 = 4, .f32_lanes = 128};
    default:
      // A GeForce sums in f32 at half the rate of the workstation card with the same chip.
      const bool is_geforce = card.name.find("GeForce") != std::string::npos;
      return {.flops_16 = is_geforce ? 512.0 : 1024.0, .flops_64 = 4, .f32_lanes = 128, .threads = 1536};
  }
}

}  // namespace

Device device_of(const Card& card, const CardSpeed& speed, bool tf32) {
  // An A100's stand in for what the driver does not tell.
  constexpr double kUsualClock = 1.41e9, kUsualBytesPerMultiprocessor = 2.039e12 / 108;
  const double clock = speed.clock_khz > 0 ? 1e3 * speed.clock_khz : kUsualClock;
  // Two transfers a clock.
  const double on_pins = 2 * 1e3 * speed.memory_clock_khz * speed.memory_bus_bits / 8;
  const double bandwidth = on_pins > 0 ? on_pins : kUsualBytesPerMultiprocessor * card.multiprocessors;

  const double clocks = kReachedArithmetic * clock * card.multiprocessors;
  const auto [flops_16, flops_64, f32_lanes, threads] = per_clock(card);
  return {.name = card.name,
          .target = Target::Cuda,
          .bytes_per_second = kReachedBandwidth * bandwidth,
          .matrix_flops_16 = clocks * flops_16,
          .matrix_flops_32 = clocks * (tf32 ? flops_16 / 2 : 2 * f32_lanes),
          .matrix_flops_64 = clocks * flops_64,
          .scalar_ops_per_second = clocks * f32_lanes,
          .launch_seconds = kLaunchSeconds,
          .processors = static_cast<double>(card.multiprocessors),
          .threads_per_processor = threads,
          .overheads = usual_device(Target::Cuda).overheads,
          .link_bytes_per_second =
              card.capability >= kFirstWithPcie5 ? kPcie5BytesPerSecond : kPcie4BytesPerSecond};
}

}  // namespace cutline
