#include "compiler/format/json_file.h"

#include <algorithm>
#include <iterator>
#include <limits>

#include <nlohmann/json.hpp>

#include "compiler/format/encoding.h"
#include "runtime/error.h"

namespace cutline {
namespace {

// The position of the last character of the comment that starts at `at`.
size_t end_of_comment(std::string_view text, size_t at) {
  if (text.substr(at, 2) == "//") return std::min(text.find_first_of("\r\n", at), text.size());
  if (text.substr(at, 2) == "/*") return std::min(text.find("*/", at + 2), text.size()) + 1;
  return at;
}

// The parser's words, less its own idea of the place and the bytes that it quotes, which may be anything.
std::string cause_of(std::string_view message) {
  const size_t dash = message.find(" - ");
  if (dash == std::string_view::npos) return "the number is too large";
  message.remove_prefix(dash + 3);
  message = message.substr(0, message.find("; last read"));
  if (message.starts_with("invalid literal"))
    return "invalid literal; text goes in double quotes, and the bare words are true, false and null";
  if (message.find("UTF-8") != std::string_view::npos) return "the text is not UTF-8; save the file as UTF-8";
  return std::string(message);
}

// Lets the handler see how far the parser has read, which the SAX interface does not tell.
struct SharedCursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char** at;
  reference operator*() const { return **at; }
  SharedCursor& operator++() {
    ++*at;
    return *this;
  }
  bool operator==(const SharedCursor& other) const { return *at == *other.at; }
};

}  // namespace

class JsonFile::Handler {
 public:
  Handler(JsonFile& file, const ItemReader& read_item) : file_(file), read_item_(read_item) {}

  void run() {
    const char* end = cursor_ + file_.text_.size();
    nlohmann::json::sax_parse(SharedCursor{&cursor_}, SharedCursor{&end}, this,
                              nlohmann::json::input_format_t::json, /*strict=*/true,
                              /*ignore_comments=*/true);
  }

  bool null() { return finish(add(Json::Kind::Null)); }
  bool boolean(bool value) {
    Json& json = add(Json::Kind::Bool);
    json.integer = value ? 1 : 0;
    return finish(json);
  }
  bool number_integer(int64_t value) {
    Json& json = add(Json::Kind::Integer);
    json.integer = value;
    return finish(json);
  }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max()) return number_float(static_cast<double>(value), "");
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*spelling*/) {
    Json& json = add(Json::Kind::Real);
    json.real = value;
    return finish(json);
  }
  bool string(const std::string& value) {
    Json& json = add(Json::Kind::String);
    const auto bare = file_.bare_floats_.find(json.offset);
    json.text = bare == file_.bare_floats_.end() ? value : bare->second;
    return finish(json);
  }
  bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool key(const std::string& key) {
    values_.emplace_back().key = key;
    keyed_ = true;
    return true;
  }
  bool start_object(size_t /*size*/) { return open(Json::Kind::Object); }
  bool start_array(size_t /*size*/) { return open(Json::Kind::List); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& error) {
    file_.fail_at(position - 1, "malformed JSON: " + cause_of(error.what()));
  }

 private:
  Json& add(Json::Kind kind) {
    if (!std::exchange(keyed_, false)) values_.emplace_back();
    Json& json = values_.back();
    json.kind = kind;
    json.offset = cursor_ - file_.text_.data() - 1;
    return json;
  }

  bool open(Json::Kind kind) {
    const Json& json = add(kind);
    if (open_.size() == kMostJsonNesting)
      file_.fail_at(json.offset, fmt::format("nesting is deeper than the limit of {}", kMostJsonNesting));
    open_.push_back(values_.size() - 1);
    return true;
  }

  bool close() {
    Json& json = values_[open_.back()];
    json.descendants = values_.size() - open_.back() - 1;
    open_.pop_back();
    return finish(json);
  }

  bool finish(const Json& json) {
    if (open_.empty()) return true;
    Json& parent = values_[open_.back()];
    if (open_.size() == 2 && parent.kind == Json::Kind::List && read_item_ && read_item_(parent.key, json)) {
      values_.resize(&json - values_.data());
    } else {
      ++parent.children;
    }
    return true;
  }

  JsonFile& file_;
  const ItemReader& read_item_;
  std::vector<Json>& values_ = file_.values_;
  const char* cursor_ = file_.text_.data();
  std::vector<size_t> open_;
  // The last value has its key and awaits the rest.
  bool keyed_ = false;
};

std::string describe(const Json& json) {
  constexpr size_t kLongestQuote = 60;
  switch (json.kind) {
    case Json::Kind::Null:
      return "null";
    case Json::Kind::Bool:
      return json.integer != 0 ? "true" : "false";
    case Json::Kind::Integer:
      return fmt::format("the number {}", json.integer);
    case Json::Kind::Real:
      return fmt::format("the number {}", json.real);
    case Json::Kind::String:
      return json.text.size() > kLongestQuote ? "a string" : fmt::format("the string \"{}\"", json.text);
    case Json::Kind::List:
      return "a list";
    default:
      return "an object";
  }
}

size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return at;
}

std::string json_quoted(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

JsonFile::JsonFile(std::string_view bytes, std::string_view where)
    : where_(where), text_(to_utf8(bytes, where)) {
  if (text_.find_first_not_of(" \t\r\n") == std::string::npos)
    throw UserError("{}: the file is empty", where);
  // The parser would take it for the end.
  if (const size_t zero = text_.find('\0'); zero != std::string::npos)
    fail_at(zero, "a zero byte; this is not a JSON text file");
  make_standard();
}

// The parser takes neither trailing commas nor the bare names of floats. Both are overwritten, so that lines
// and columns stay where they were.
void JsonFile::make_standard() {
  constexpr std::pair<std::string_view, std::string_view> kFloats[] = {
      {"Infinity", "inf"}, {"-Infinity", "-inf"}, {"NaN", "nan"}};
  const std::string_view text = text_;
  // The last two characters that were neither space nor comment.
  size_t last = 0, before_last = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '/') at = end_of_comment(text, at);
    if (letter == '/' || letter == ' ' || letter == '\n' || letter == '\r' || letter == '\t') continue;
    if (letter == '"') at = end_of_string(text, at);
    if ((letter == ']' || letter == '}') && text[last] == ',' && text[before_last] != '[' &&
        text[before_last] != '{')
      text_[last] = ' ';
    for (const auto& [word, name] : kFloats) {
      if (letter != word.front() || !text.substr(at).starts_with(word)) continue;
      text_[at] = '"';
      at += word.size() - 1;
      text_[at] = '"';
      bare_floats_[at] = name;
    }
    before_last = std::exchange(last, at);
  }
}

const Json& JsonFile::parse(const ItemReader& read_item) {
  values_.clear();
  Handler(*this, read_item).run();
  return values_.front();
}

int JsonFile::line_at(size_t offset) {
  if (offset < counted_to_) {
    counted_to_ = 0;
    line_ = 1;
  }
  const std::string_view before = std::string_view(text_).substr(0, offset);
  for (size_t at = before.find('\n', counted_to_); at != std::string::npos; at = before.find('\n', at + 1))
    ++line_;
  counted_to_ = before.size();
  return line_;
}

void JsonFile::fail(const Json& at, std::string_view message) {
  throw UserError("{}: line {}: {}", where_, line_of(at), message);
}

void JsonFile::fail_at(size_t offset, std::string_view message) {
  const std::string_view before = std::string_view(text_).substr(0, offset);
  const size_t start = before.rfind('\n') + 1;
  const auto characters =
      std::ranges::count_if(before.substr(start), [](char c) { return (c & 0xc0) != 0x80; });
  throw UserError("{}: line {}, column {}: {}", where_, line_at(offset), 1 + characters, message);
}

}  // namespace cutline
