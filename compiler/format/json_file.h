// JSON as people save it: a byte-order mark, UTF-16, comments, trailing commas, and Python's bare Infinity
// and NaN. Every value knows its line, and a long list can be read an item at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace cutline {

constexpr int kMostJsonNesting = 64;

// Values lie in one array, each followed by its descendants, so a Json is only ever passed by reference.
struct Json {
  enum class Kind : uint8_t { Null, Bool, Integer, Real, String, List, Object };

  struct Iterator {
    const Json* at;
    const Json& operator*() const { return *at; }
    void operator++() { at += 1 + at->descendants; }
    bool operator==(const Iterator&) const = default;
  };

  Kind kind = Kind::Null;
  uint32_t children = 0, descendants = 0;
  // Near the value's start, in bytes.
  uint32_t offset = 0;
  // Also holds a Bool.
  int64_t integer = 0;
  double real = 0;
  // Bare Infinity, -Infinity and NaN are the strings "inf", "-inf" and "nan".
  std::string text;
  // Set for a member of an object. Keys may repeat: the caller checks.
  std::string key;

  Iterator begin() const { return {this + 1}; }
  Iterator end() const { return {this + 1 + descendants}; }
};

// "a list", "the number 3", ...
std::string describe(const Json& json);

// `text` as a JSON string. Ill-formed UTF-8 is replaced.
std::string json_quoted(std::string_view text);

// The position of the quote that closes the one at `at`, or one past the end of `text`.
size_t end_of_string(std::string_view text, size_t at);

class JsonFile {
 public:
  // Given the key of a list that is a member of the top object, and one item. If it returns true, the item
  // is left out of the list.
  using ItemReader = std::function<bool(std::string_view list, const Json& item)>;

  // `bytes` is under 2 GiB. Messages start with `where`.
  JsonFile(std::string_view bytes, std::string_view where);

  // The top value. A syntax error is a UserError with the line and the column.
  const Json& parse(const ItemReader& read_item = {});

  // From 1. Quick when asked in the file's order.
  int line_of(const Json& json) { return line_at(json.offset); }

  [[noreturn]] void fail(const Json& at, std::string_view message);

 private:
  class Handler;

  void make_standard();
  int line_at(size_t offset);
  [[noreturn]] void fail_at(size_t offset, std::string_view message);

  std::string where_, text_;
  // What each bare name of a float stands for, by the offset of its end.
  std::map<size_t, std::string_view> bare_floats_;
  std::vector<Json> values_;
  size_t counted_to_ = 0;
  int line_ = 1;
};

}  // namespace cutline
