#include "passes/options.h"

#include <cmath>

#include "compiler/format/words.h"
#include "passes/cost/card_rates.h"
#include "passes/pipeline.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "tests/support/catch.h"
#include "tests/support/step_writer.h"

namespace cutline {
namespace {

using testing::mentions;
using testing::message_of;
using testing::options_of;

TEST_CASE("Sizes are read in decimal and binary units") {
  CHECK(parse_size("0") == 0);
  CHECK(parse_size("3290720930") == 3290720930);
  CHECK(parse_size("512MiB") == 512 << 20);
  CHECK(parse_size("1.5GB") == 1'500'000'000);
  CHECK(parse_size("4.35 mb") == 4'350'000);
  CHECK(parse_size("2e9") == 2'000'000'000);
  CHECK(parse_size("0.3KiB") == 307);
  for (const char* bad : {"", "GB", "-1", "1G", "1.5 GBs", "nan", "inf", "1,000", " 1"})
    CHECK_THAT(message_of<UserError>([&] { parse_size(bad); }), mentions("is not a size"));
  CHECK_THAT(message_of<UserError>([] { parse_size("1e30"); }), mentions("too large"));
}

TEST_CASE("Sizes are written to three digits") {
  CHECK(format_size(2) == "2 B");
  CHECK(format_size(999'600) == "1.00 MB");
  CHECK(format_size(3'293'642'752) == "3.29 GB");
  CHECK(format_size(-50'331'648) == "-50.3 MB");
}

TEST_CASE("Options are set by name, in either spelling") {
  CutOptions options = options_of({{"peak_memory", "min"}, {"--saved-bytes", "1kB"}, {"model", "pytorch"}});
  CHECK(options.peak_memory == kSmallestPeak);
  CHECK(options.saved_bytes == 1000);
  CHECK(options.base() == 1.1);
  CHECK(!options.rewrites());
  set_option(options, "peak-memory", "none");
  CHECK(!options.peak_memory);

  const auto refusal = [&](const char* name, const char* value) {
    return message_of<UserError>([&] { set_option(options, name, value); });
  };
  CHECK_THAT(refusal("budget", "1"), mentions("there is no option 'budget'"));
  CHECK_THAT(refusal("model", "torch"), mentions("must be traffic or pytorch"));
  CHECK_THAT(refusal("saved-bytes", "min"), mentions("saved-bytes: 'min' is not a size"));
  CHECK_THAT(refusal("distance-base", "far"), mentions("not a number"));
  CHECK_THAT(refusal("distance-base", "nan"), mentions("must be from 1 to 100"));
  CHECK_THAT(refusal("distance-base", "0"), mentions("must be from 1 to 100"));
  CHECK(options.base() == 1.1);
}

TEST_CASE("The device and the target default to each other") {
  CHECK(device_of({}).name == "h100");
  CHECK(target_of({}) == Target::Cuda);
  CHECK(device_of({.target = Target::Cpu}).name == "cpu");
  CHECK(target_of({.device = "cpu"}) == Target::Cpu);
  CHECK(target_of({.device = "a100", .target = Target::Cpu}) == Target::Cpu);
}

TEST_CASE("A device file has the form of the built-in ones") {
  const Device shipped = load_device(CUTLINE_SOURCE_DIR "/passes/cost/devices/a100.json");
  CHECK(shipped.bytes_per_second == load_device("a100").bytes_per_second);
  CHECK(shipped.matrix_flops_per_second(DType::BF16) == 234e12);
  CHECK(shipped.matrix_flops_per_second(DType::F32) == 14.6e12);

  const auto refusal = [](std::string_view right, std::string_view wrong) {
    std::string text = read_file(CUTLINE_SOURCE_DIR "/passes/cost/devices/a100.json");
    text.replace(text.find(right), right.size(), wrong);
    return message_of<UserError>([&] { parse_device(text, "d.json"); });
  };
  CHECK_THAT(refusal("\"a100\",", "\"a100\""), mentions("d.json: line 3"));
  CHECK_THAT(refusal("gpu", "tpu"), mentions("line 3: 'kind' must be one of cpu, gpu, not 'tpu'"));
  CHECK_THAT(refusal("\"kind\": \"gpu\",", ""), mentions("'kind' is missing"));
  CHECK_THAT(refusal("\"name\"", "\"kind\""), mentions("line 3: duplicate key 'kind'"));
  CHECK_THAT(refusal("bytes_per_second", "bytes_per_sec"), mentions("did you mean 'bytes_per_second'?"));
  CHECK_THAT(refusal("234e12", "0"), mentions("'16' must be a number from 1"));
  CHECK_THAT(refusal("234e12", "NaN"), mentions("'16' must be a number from 1"));
  CHECK_THAT(message_of<UserError>([] { parse_device("[]", "d.json"); }), mentions("expected an object"));
  for (const char* bad : {"h1000", "cuda:", "cuda:-1", "cuda:0x", "+tf32"})
    CHECK_THAT(message_of<UserError>([&] { load_device(bad); }), mentions("h100, a100, cpu or a file"));
}

TEST_CASE("TF32 changes the rate of f32 matmuls alone, and only on a device that gives one") {
  const Device plain = load_device("a100"), rounding = load_device("a100+tf32");
  CHECK(rounding.name == "a100+tf32");
  CHECK(rounding.matrix_flops_32 == 117e12);
  CHECK(rounding.matrix_flops_16 == plain.matrix_flops_16);
  CHECK(rounding.matrix_flops_64 == plain.matrix_flops_64);

  const Device stored = load_device(CUTLINE_SOURCE_DIR "/tests/data/version_1/device.json" +
                                    std::string(GENERATE("", "+tf32")));
  CHECK(stored.bytes_per_second == 5e11);
  CHECK(stored.matrix_flops_16 == 1e14);
  CHECK(stored.matrix_flops_32 == 2e13);
  CHECK(stored.scalar_ops_per_second == 1e13);
}

bool is_near(double got, double wanted) { return std::abs(got / wanted - 1) < 0.01; }

TEST_CASE("The built-in GPUs are what those cards' attributes give") {
  const auto [name, card, speed] = GENERATE(table<std::string, Card, CardSpeed>(
      {{"h100", {.capability = 90, .multiprocessors = 132}, {1'980'000, 2'619'000, 5120}},
       {"a100", {.capability = 80, .multiprocessors = 108}, {1'410'000, 1'593'000, 5120}},
       {"a100", {.capability = 80, .multiprocessors = 108}, CardSpeed()}}));
  const bool tf32 = GENERATE(false, true);
  const Device built = device_of(card, speed, tf32), shipped = load_device(name + (tf32 ? "+tf32" : ""));
  for (const auto rate : {&Device::bytes_per_second, &Device::matrix_flops_16, &Device::matrix_flops_32,
                          &Device::matrix_flops_64, &Device::scalar_ops_per_second, &Device::launch_seconds})
    CHECK(is_near(built.*rate, shipped.*rate));
}

TEST_CASE("An RTX 4090 gets a share of its own peaks") {
  const Card card{.name = "NVIDIA GeForce RTX 4090", .capability = 89, .multiprocessors = 128};
  const Device device = device_of(card, {2'520'000, 10'501'000, 384}, false);
  CHECK(device.name == card.name);
  CHECK(is_near(device.bytes_per_second, 0.9 * 1008e9));
  CHECK(is_near(device.matrix_flops_16, 0.75 * 165.2e12));
  CHECK(is_near(device.matrix_flops_32, 0.75 * 82.6e12));
  CHECK(is_near(device.matrix_flops_64, 0.75 * 1.29e12));
}

}  // namespace
}  // namespace cutline
