#include "compiler/ir/text_tokens.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "compiler/format/json_file.h"
#include "runtime/error.h"

namespace cutline {

bool is_word_letter(char letter) {
  const auto in = [&](char first, char last) { return first <= letter && letter <= last; };
  return in('a', 'z') || in('A', 'Z') || in('0', '9') ||
         std::string_view("_.+-").find(letter) != std::string_view::npos;
}

bool is_number(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

void Tokens::skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r"), rest_.size())); }

bool Tokens::at_end() {
  skip_spaces();
  return rest_.empty() || rest_.starts_with("//");
}

bool Tokens::next_is(char sign) { return !at_end() && rest_.front() == sign; }

bool Tokens::take(char sign) {
  if (!next_is(sign)) return false;
  rest_.remove_prefix(1);
  return true;
}

void Tokens::expect(char sign) {
  if (!take(sign)) refuse(fmt::format("'{}'", sign));
}

std::string_view Tokens::word() {
  skip_spaces();
  const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, is_word_letter));
  if (word.empty()) refuse("a word");
  rest_.remove_prefix(word.size());
  return word;
}

std::string Tokens::name() {
  if (!next_is('"')) return std::string(word());
  const std::string_view quoted = rest_.substr(0, end_of_string(rest_, 0) + 1);
  const auto text = nlohmann::json::parse(quoted, nullptr, /*allow_exceptions=*/false);
  if (!text.is_string()) refuse("a JSON string in UTF-8");
  rest_.remove_prefix(quoted.size());
  return text.get<std::string>();
}

void Tokens::refuse(std::string_view expected) {
  constexpr size_t kLongestQuote = 20;
  throw UserError("expected {}, not {}", expected,
                  at_end() ? "the end of the line" : json_quoted(rest_.substr(0, kLongestQuote)));
}

}  // namespace cutline
