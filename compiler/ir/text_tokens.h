// The words, strings and signs of one line of a graph's text.
#pragma once

#include <string>
#include <string_view>

namespace cutline {

bool is_word_letter(char letter);

// Whether it has only digits.
bool is_number(std::string_view word);

// Each method skips spaces first. What is expected and not there is a UserError.
class Tokens {
 public:
  explicit Tokens(std::string_view line) : rest_(line) {}

  // A comment is an end too.
  bool at_end();
  bool next_is(char sign);
  // Passes the sign if it is next.
  bool take(char sign);
  void expect(char sign);

  std::string_view word();
  // A word, or a JSON string.
  std::string name();

  [[noreturn]] void refuse(std::string_view expected);

 private:
  void skip_spaces();

  std::string_view rest_;
};

}  // namespace cutline
