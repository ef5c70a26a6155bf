#include "runtime/safetensors.h"

#include <bit>

#include "runtime/error.h"
#include "tests/runtime/sample_programs.h"
#include "tests/support/catch.h"
#include "tests/support/scratch_directory.h"

namespace cutline::testing {
namespace {

std::string file_of(const std::string& header, const std::string& data) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header + data;
}

std::string entry(const char* name, const char* dtype, const char* shape, const char* offsets) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}]}})", name, dtype, shape,
                     offsets);
}

std::string complaint_about(const std::string& entries, size_t data_bytes) {
  return message_of<UserError>(
      [&] { parse_safetensors(file_of("{" + entries + "}", std::string(data_bytes, 0))); });
}

}  // namespace

TEST_CASE("tensors come back as they were written") {
  const ScratchDirectory scratch;
  const NamedTensors written{{"a", tensor_of({DType::Bool, {3}}, {1, 0, 1})},
                             {"grad.权重", tensor_of({DType::BF16, {1, 2}}, {1.5, -2})},
                             {"scalar", tensor_of({DType::F64, {}}, {0.1})},
                             {"empty", Tensor({DType::I64, {0, 4}})}};
  write_safetensors(scratch / "t", written);
  const NamedTensors read = read_safetensors(scratch / "t");
  REQUIRE(read.size() == written.size());
  for (const auto& [name, tensor] : written) {
    CHECK(read.at(name).type() == tensor.type());
    CHECK(values_of(read.at(name)) == values_of(tensor));
  }
}

TEST_CASE("metadata is skipped, and any bool that is not 0 becomes 1") {
  const std::string header = R"({"__metadata__": {"format": "pt"}, )" + entry("b", "BOOL", "1", "0, 1") + "}";
  const NamedTensors tensors = parse_safetensors(file_of(header, "\xff"));
  REQUIRE(tensors.size() == 1);
  CHECK(tensors.at("b").data()[0] == std::byte{1});
}

TEST_CASE("malformed safetensors files are refused") {
  const std::string a = entry("a", "F32", "2", "0, 8");
  CHECK_THAT(complaint_about(a, 7), mentions("ends inside tensor 'a'"));
  CHECK_THAT(complaint_about(a, 9), mentions("1 bytes follow"));
  CHECK_THAT(complaint_about(a + "," + a, 8), mentions("'a' is listed twice"));
  CHECK_THAT(complaint_about(a + "," + entry("b", "F32", "2", "4, 12"), 12), mentions("'b' overlaps"));
  CHECK_THAT(complaint_about(entry("a", "F32", "3", "0, 8"), 8), mentions("'a': f32[3] takes 12 bytes"));
  CHECK_THAT(complaint_about(entry("a", "C64", "1", "0, 8"), 8), mentions("type 'C64'"));
  CHECK_THAT(complaint_about(entry("a", "F32", "-2", "0, 8"), 8), mentions("'shape' must be"));
  CHECK_THAT(complaint_about(entry("a", "F32", "4294967296, 4294967296", "0, 0"), 0), mentions("2^44"));
  CHECK_THAT(complaint_about(R"("a": 3)", 0), mentions("'dtype' must be"));
  CHECK_THAT(complaint_about(",", 0), mentions("not a JSON object"));
  CHECK_THROWS_WITH(parse_safetensors("abc"), mentions("too short"));
  CHECK_THROWS_WITH(parse_safetensors(R"({"format": "cutline-graph"})"), mentions("not a safetensors file"));
}

}  // namespace cutline::testing
