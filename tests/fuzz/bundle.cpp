#include <nlohmann/json.hpp>

#include "fuzzer.h"
#include "runtime/files.h"
#include "runtime/manifest.h"

namespace {

// No mutation gets past a checksum, so they are made right, for files of code that are empty.
std::string with_right_checksums(std::string_view text) {
  constexpr int kDeepest = 200;
  const auto is_shallow = [](int depth, auto /*event*/, auto& /*value*/) { return depth < kDeepest; };
  nlohmann::json manifest = nlohmann::json::parse(text, is_shallow, /*allow_exceptions=*/false);
  if (!manifest.is_object() || !manifest["checksums"].is_object()) return std::string(text);
  for (nlohmann::json& checksum : manifest["checksums"]) checksum = cutline::checksum_of("");
  manifest["checksums"]["program"] = cutline::checksum_of(manifest["program"].dump());
  return manifest.dump();
}

}  // namespace

void cutline::try_input(std::string_view bytes) {
  parse_manifest(with_right_checksums(bytes), [](const std::string& /*file*/) { return std::string(); });
}
