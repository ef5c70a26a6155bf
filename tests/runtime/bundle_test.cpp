#include "runtime/bundle.h"

#include <cmath>

#include "runtime/error.h"
#include "runtime/manifest.h"
#include "runtime/standalone/run_step.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"
#include "tests/support/scratch_directory.h"

namespace cutline::testing {
namespace {

namespace fs = std::filesystem;

void replace_in(const fs::path& file, const std::string& from, const std::string& to) {
  std::string text = read_file(file);
  write_file(file, text.replace(text.find(from), from.size(), to));
}

// What loading says of a flawed program whose checksums are right.
std::string complaint_about(const Program& program) {
  std::map<std::string, std::string> files;
  const std::string manifest =
      write_manifest(program, [&](const std::string& file, std::string_view code) { files[file] = code; });
  return message_of<UserError>(
      [&] { parse_manifest(manifest, [&](const std::string& file) { return files.at(file); }); });
}

}  // namespace

TEST_CASE("a bundle runs as the program that was saved") {
  const ScratchDirectory scratch;
  Program program = cube_program(GENERATE(Target::Cpu, Target::Cuda), 1, 2);
  program.inputs[1].default_value = -INFINITY;
  program.inputs[0].name = "../\"вход\"";
  save_bundle(program, scratch / "new/bundle/");
  const StepResult result = run_step(load_bundle(scratch / "new/bundle"),
                                     {{program.inputs[0].name, tensor_of({DType::F32, {1, 2}}, {2, 3})}});
  CHECK(values_of(result.tensors.at("y")) == std::vector<double>{8, 27});
  CHECK(result.tensors.at("grad.x").real(0) == -INFINITY);
}

TEST_CASE("a version 1 bundle still loads and runs") {
  const Program program = load_bundle(CUTLINE_SOURCE_DIR "/tests/data/bundle_v1");
  const StepResult result = run_step(program, {{"x", tensor_of({DType::F32, {2, 3}}, {1, 2, 3, 4, 5, 6})}});
  CHECK(values_of(result.tensors.at("y")) == std::vector<double>{1, 8, 27, 64, 125, 216});
}

TEST_CASE("saving replaces an earlier bundle, and keeps what was added to it") {
  const ScratchDirectory scratch;
  const fs::path bundle = scratch / "bundle";
  save_bundle(cube_program(Target::Cuda, 1, 2), bundle);
  write_file(bundle / "mine.ptx", "notes");
  save_bundle(echo_program(Target::Cuda), bundle);
  CHECK(load_bundle(bundle).name == "echo");
  CHECK(read_file(bundle / "mine.ptx") == "notes");
  CHECK(fs::exists(bundle / "000_echo.ptx"));
  CHECK_FALSE(fs::exists(bundle / "000_multiply.ptx"));
  CHECK(scratch.entry_count() == 1);
}

TEST_CASE("saving leaves other directories and files alone") {
  const ScratchDirectory scratch;
  write_file(scratch / "manifest.json", R"({"name": "a web app"})");
  const Program program = echo_program(Target::Cuda);
  CHECK_THROWS_WITH(save_bundle(program, scratch.path()), mentions("neither empty nor a bundle"));
  CHECK_THROWS_WITH(save_bundle(program, scratch / "manifest.json"), mentions("is a file"));
  CHECK_THROWS_AS(save_bundle(program, scratch / "manifest.json/inside"), UserError);
  CHECK_THROWS_WITH(load_bundle(scratch.path()), mentions("not a Cutline bundle"));
  CHECK(scratch.entry_count() == 1);
}

TEST_CASE("a damaged bundle is refused, and can be replaced") {
  const ScratchDirectory scratch;
  const fs::path bundle = scratch / "bundle";
  const auto after = [&](const std::string& file, const std::string& from, const std::string& to) {
    save_bundle(cube_program(Target::Cuda, 2, 3), bundle);
    replace_in(bundle / file, from, to);
    return message_of<UserError>([&] { load_bundle(bundle); });
  };
  CHECK_THAT(after("000_multiply.ptx", "mul.rn", "add.rn"), mentions("'000_multiply.ptx' is damaged"));
  CHECK_THAT(after("manifest.json", "\"grid\":[3", "\"grid\":[4"), mentions("'program' is damaged"));
  CHECK_THAT(after("manifest.json", "\"trips\":2", "\"trips\":2.5"),
             mentions("'trips' is missing, or has a wrong"));
  CHECK_THAT(after("manifest.json", "\"version\": 3", "\"version\": 4"), mentions("format version 4"));
  CHECK_THAT(after("manifest.json", "{", ""), mentions("not a JSON object"));
  CHECK_THAT(after("manifest.json", "\"checks\":[]",
                   "\"checks\":" + std::string(9999, '[') + std::string(9999, ']')),
             mentions("nested too deeply"));
  CHECK_THROWS_WITH(load_bundle(scratch.path()), mentions("has no manifest.json"));
}

TEST_CASE("loading checks indices, bounds and lifetimes") {
  Program program = cube_program(Target::Cuda, 2, 3);
  auto& loop = std::get<action::Loop>(program.forward[1].what);
  auto& launch = std::get<action::Launch>(loop.body[0].what);
  const auto expect = [&](const char* text) { CHECK_THAT(complaint_about(program), mentions(text)); };
  SECTION("kernel") {
    launch.kernel = 1;
    expect("forward action 1: there is no kernel 1");
  }
  SECTION("buffer") {
    launch.arguments[0].buffer = 99;
    expect("there is no buffer 99");
  }
  SECTION("last trip") {
    loop.trips = 4;
    expect("leaves buffer 0, which has 24 bytes");
  }
  SECTION("overflowing strides") {
    program.outputs[0].tensor.strides = {int64_t{1} << 62, 1};
    expect("output 'y': strides");
  }
  SECTION("not saved") {
    program.saved.clear();
    expect("backward action 1: buffer 2 is not allocated, or was not saved");
  }
  SECTION("freed input") {
    program.forward.push_back({action::Free{0}});
    expect("is the caller's");
  }
  SECTION("leaking loop") {
    loop.body.push_back({action::Allocate{4}});
    expect("must free what it allocates");
  }
  SECTION("matmul shapes") {
    const TensorRef x{{0}, {DType::F32, {1, 2, 3}}, {6, 3, 1}};
    program.forward.push_back({action::Matmul{x, x, x}});
    expect("does not give");
  }
}

}  // namespace cutline::testing
