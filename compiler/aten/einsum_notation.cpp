#include <algorithm>
#include <array>

#include "compiler/aten/einsum.h"
#include "runtime/error.h"

namespace cutline::aten {
namespace {

constexpr char kEllipsis = '.';
constexpr size_t kMostOperands = 256;

struct Symbol {
  char letter;
  size_t position;
};

struct Subscripts {
  std::vector<Symbol> symbols;
  // Where they start in the equation.
  size_t position = 0;

  bool has(char letter) const { return std::ranges::count(symbols, letter, &Symbol::letter) > 0; }
  int letters() const { return static_cast<int>(symbols.size()) - (has(kEllipsis) ? 1 : 0); }
};

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

class Parser {
 public:
  Parser(std::string_view equation, std::span<const Shape> shapes) : equation_(equation), shapes_(shapes) {
    index_of_.fill(kNone);
  }

  Contraction parse() {
    split();
    if (inputs_.size() != shapes_.size()) {
      fail(inputs_[std::min(shapes_.size(), inputs_.size() - 1)].position,
           fmt::format("the equation has {} operands, and {} tensors are given", inputs_.size(),
                       shapes_.size()));
    }
    if (inputs_.size() > kMostOperands)
      fail(inputs_[kMostOperands].position, fmt::format("the limit is {} operands", kMostOperands));
    // The ellipsis's indices come first, and its dimensions line up at the right.
    for (size_t operand = 0; operand < inputs_.size(); ++operand)
      broadcast_rank_ = std::max(broadcast_rank_, covered(operand));
    contraction_.sizes.assign(broadcast_rank_, 1);
    for (size_t operand = 0; operand < inputs_.size(); ++operand) number_operand(operand);
    number_result(output_ ? *output_ : implicit_output());
    return std::move(contraction_);
  }

 private:
  [[noreturn]] void fail(size_t position, std::string_view cause) const {
    throw UserError("{}\n  {}\n  {}^", cause, equation_, std::string(position, ' '));
  }

  void split() {
    Subscripts* current = &inputs_.emplace_back();
    for (size_t at = 0; at < equation_.size(); ++at) {
      const std::string_view rest = equation_.substr(at);
      if (is_letter(rest[0])) {
        current->symbols.push_back({rest[0], at});
      } else if (rest.starts_with("...")) {
        if (current->has(kEllipsis)) fail(at, "a tensor may have only one ellipsis");
        current->symbols.push_back({kEllipsis, at});
        at += 2;
      } else if (rest[0] == ',' && !output_) {
        current = &inputs_.emplace_back(Subscripts{.position = at + 1});
      } else if (rest.starts_with("->") && !output_) {
        current = &output_.emplace(Subscripts{.position = ++at + 1});
      } else if (rest[0] != ' ') {
        fail(at, rest[0] == '.'   ? "an ellipsis is three dots"
                 : rest[0] == ',' ? "there can be only one output"
                 : rest[0] == '-' ? "an equation may have one '->'"
                                  : "an index must be a letter from a to z or A to Z");
      }
    }
  }

  // How many of the operand's dimensions its ellipsis stands for.
  int covered(size_t operand) const {
    const Subscripts& subscripts = inputs_[operand];
    const int spare = static_cast<int>(shapes_[operand].size()) - subscripts.letters();
    if (spare < 0 || (spare > 0 && !subscripts.has(kEllipsis))) {
      fail(subscripts.position, fmt::format("operand {} has shape {}, but the equation gives it {} indices",
                                            operand, to_string(shapes_[operand]), subscripts.letters()));
    }
    return spare;
  }

  void add_dimension(size_t operand, int index, const Symbol& symbol) {
    std::vector<int>& indices = contraction_.operands[operand];
    const Shape& shape = shapes_[operand];
    const int64_t size = shape[indices.size()];
    int64_t& known = contraction_.sizes[index];
    const std::string name =
        symbol.letter == kEllipsis ? "the ellipsis" : fmt::format("index '{}'", symbol.letter);
    const auto repeat = std::ranges::find(indices, index);
    if (repeat != indices.end() && shape[repeat - indices.begin()] != size)
      fail(symbol.position, fmt::format("{} repeats in operand {} with sizes {} and {}", name, operand,
                                        shape[repeat - indices.begin()], size));
    if (size != 1 && known != 1 && size != known)
      fail(symbol.position, fmt::format("{} has size {} in operand {}, but size {} in an earlier one", name,
                                        size, operand, known));
    if (size != 1) known = size;
    indices.push_back(index);
  }

  void number_operand(size_t operand) {
    contraction_.operands.emplace_back();
    for (const Symbol& symbol : inputs_[operand].symbols) {
      if (symbol.letter == kEllipsis) {
        for (int index = broadcast_rank_ - covered(operand); index < broadcast_rank_; ++index)
          add_dimension(operand, index, symbol);
        continue;
      }
      int& index = index_of_[symbol.letter];
      if (index == kNone) {
        index = static_cast<int>(contraction_.sizes.size());
        contraction_.sizes.push_back(1);
      }
      ++uses_[symbol.letter];
      add_dimension(operand, index, symbol);
    }
  }

  // The ellipsis, and then the letters that appear once, in ASCII order.
  Subscripts implicit_output() const {
    Subscripts output{{{kEllipsis, 0}}};
    for (char letter = 'A'; letter <= 'z'; ++letter) {
      if (uses_[letter] == 1) output.symbols.push_back({letter, 0});
    }
    return output;
  }

  void number_result(const Subscripts& output) {
    std::vector<int>& result = contraction_.result;
    for (const auto& [letter, position] : output.symbols) {
      if (letter == kEllipsis) {
        for (int index = 0; index < broadcast_rank_; ++index) result.push_back(index);
        continue;
      }
      if (index_of_[letter] == kNone)
        fail(position, fmt::format("the output's index '{}' is in no operand", letter));
      if (std::ranges::count(result, index_of_[letter]) > 0)
        fail(position, fmt::format("index '{}' appears twice in the output", letter));
      result.push_back(index_of_[letter]);
    }
  }

  std::string_view equation_;
  std::span<const Shape> shapes_;
  std::vector<Subscripts> inputs_;
  std::optional<Subscripts> output_;
  int broadcast_rank_ = 0;
  // By letter.
  std::array<int, 128> index_of_{}, uses_{};
  Contraction contraction_;
};

}  // namespace

Contraction parse_einsum(std::string_view equation, std::span<const Shape> shapes) {
  return Parser(equation, shapes).parse();
}

}  // namespace cutline::aten
