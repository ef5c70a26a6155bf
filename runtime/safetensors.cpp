#include "runtime/safetensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <functional>
#include <set>
#include <tuple>

#include <nlohmann/json.hpp>

#include "runtime/error.h"
#include "runtime/files.h"

namespace cutline {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

// The format's own limit.
constexpr uint64_t kLargestHeaderBytes = 100'000'000;
constexpr std::string_view kMetadataKey = "__metadata__";

// In the order of DType.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"F64", "F32", "F16", "BF16", "I64", "I32", "I16", "I8", "U8", "BOOL", "F8_E4M3", "F8_E5M2"});

struct Entry {
  std::string name;
  TensorType type;
  int64_t begin = 0, end = 0;
};

// Fills `destination` with the file's next bytes.
using Reader = std::function<void(char* destination, int64_t bytes)>;

std::vector<int64_t> counts_of(const Json& entry, const char* key) {
  const auto is_count = [](const Json& item) {
    return item.is_number_unsigned() && item.get<int64_t>() >= 0;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    throw UserError("'{}' must be a list of integers that are not negative", key);
  }
  return list->get<std::vector<int64_t>>();
}

DType dtype_of(const Json& entry) {
  const auto name = entry.find("dtype");
  if (name == entry.end() || !name->is_string()) throw UserError("'dtype' must be a string");
  const auto* found = std::find(kTypeNames.begin(), kTypeNames.end(), name->get<std::string>());
  if (found == kTypeNames.end()) throw UserError("type '{}' is not supported", name->get<std::string>());
  return static_cast<DType>(found - kTypeNames.begin());
}

Entry entry_of(const std::string& name, const Json& json) try {
  TensorType type{dtype_of(json), counts_of(json, "shape")};
  const std::vector<int64_t> offsets = counts_of(json, "data_offsets");
  if (offsets.size() != 2) throw UserError("'data_offsets' must hold two numbers");
  if (offsets[1] - offsets[0] != type.bytes()) {
    throw UserError("{} takes {} bytes, but its offsets span {}", to_string(type), type.bytes(),
                    offsets[1] - offsets[0]);
  }
  return {name, std::move(type), offsets[0], offsets[1]};
} catch (const UserError& error) {
  throw UserError("tensor '{}': {}", name, error.what());
}

// In the order of their bytes, which must fill `data_bytes` exactly.
std::vector<Entry> entries_of(const std::string& header, int64_t data_bytes) {
  std::set<std::string> names;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& item) {
    if (depth > 8) throw UserError("the header is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(item.get<std::string>()).second) {
      throw UserError("tensor '{}' is listed twice", item.get<std::string>());
    }
    return true;
  };
  const Json json = Json::parse(header, check, /*allow_exceptions=*/false);
  if (!json.is_object()) throw UserError("not a safetensors file: the header is not a JSON object");

  std::vector<Entry> entries;
  for (const auto& item : json.items()) {
    if (item.key() != kMetadataKey) entries.push_back(entry_of(item.key(), item.value()));
  }
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.begin, a.end) < std::tie(b.begin, b.end);
  });
  int64_t position = 0;
  for (const Entry& entry : entries) {
    if (entry.end > data_bytes) throw UserError("the file ends inside tensor '{}'", entry.name);
    if (entry.begin != position) {
      throw UserError("tensor '{}' {}", entry.name,
                      entry.begin < position ? "overlaps another" : "follows a gap");
    }
    position = entry.end;
  }
  if (position != data_bytes) throw UserError("{} bytes follow the last tensor", data_bytes - position);
  return entries;
}

NamedTensors read_tensors(const Reader& read, uint64_t file_bytes) {
  uint64_t header_bytes = 0;
  if (file_bytes < sizeof header_bytes) throw UserError("not a safetensors file: it is too short");
  read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes);
  const uint64_t remaining = file_bytes - sizeof header_bytes;
  if (header_bytes > std::min(remaining, kLargestHeaderBytes)) {
    throw UserError("not a safetensors file, or cut short: it has {} bytes and claims a header of {}",
                    file_bytes, header_bytes);
  }
  std::string header(header_bytes, ' ');
  read(header.data(), header_bytes);

  NamedTensors tensors;
  for (const Entry& entry : entries_of(header, remaining - header_bytes)) {
    const Tensor& tensor = tensors[entry.name] = Tensor(entry.type);
    const std::span bytes(reinterpret_cast<char*>(tensor.data()), entry.type.bytes());
    read(bytes.data(), bytes.size());
    // Kernels rely on a bool being 0 or 1.
    if (entry.type.dtype == DType::Bool) {
      for (char& byte : bytes) byte = byte != 0;
    }
  }
  return tensors;
}

}  // namespace

NamedTensors parse_safetensors(std::string_view bytes) {
  return read_tensors([&](char* to, int64_t count) { bytes.remove_prefix(bytes.copy(to, count)); },
                      bytes.size());
}

NamedTensors read_safetensors(const std::filesystem::path& path) {
  // A regular file goes straight into its tensors. A pipe's size is known only once it has been read.
  std::error_code not_regular;
  const uint64_t size = std::filesystem::file_size(path, not_regular);
  const std::string piped = not_regular ? read_file(path) : "";
  std::ifstream file;
  if (!not_regular) file.open(path, std::ios::binary);
  if (!file) fail_on_file("read", path, errno);
  const auto read = [&](char* to, int64_t count) {
    if (!file.read(to, count)) fail_on_file("read", path, EIO);
  };
  try {
    return not_regular ? parse_safetensors(piped) : read_tensors(read, size);
  } catch (const UserError& error) {
    throw UserError("{}: {}", path.string(), error.what());
  }
}

void write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  Json json = Json::object();
  std::vector<std::string_view> pieces(2);
  int64_t position = 0;
  // Widest first, so that a reader who maps the file finds every tensor aligned.
  for (const int64_t width : {8, 4, 2, 1}) {
    for (const auto& [name, tensor] : tensors) {
      const TensorType& type = tensor.type();
      if (size_of(type.dtype) != width) continue;
      if (name == kMetadataKey) throw UserError("a safetensors file cannot hold a tensor named '{}'", name);
      json[name] = {{"dtype", kTypeNames[static_cast<size_t>(type.dtype)]},
                    {"shape", type.shape},
                    {"data_offsets", {position, position + type.bytes()}}};
      pieces.emplace_back(reinterpret_cast<const char*>(tensor.data()), type.bytes());
      position += type.bytes();
    }
  }
  std::string header = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  header.resize(round_up(header.size(), 8), ' ');
  const uint64_t header_bytes = header.size();
  pieces[0] = {reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes};
  pieces[1] = header;
  write_file(path, pieces);
}

}  // namespace cutline
