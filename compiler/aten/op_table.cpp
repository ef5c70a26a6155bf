#include "compiler/aten/op_table.h"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include <fmt/core.h>

#include "compiler/aten/lower.h"
#include "compiler/format/spelling.h"

namespace cutline::aten {
namespace {

// The views that tracers emit. Others, such as reshape, may copy, so they are planned for as copies.
constexpr std::string_view kViews[] = {"alias",   "as_strided",  "detach",    "diagonal", "expand",
                                       "permute", "select",      "slice",     "split",    "split_with_sizes",
                                       "squeeze", "t",           "transpose", "unbind",   "unsqueeze",
                                       "view",    "_unsafe_view"};

class Table {
 public:
  Table() {
    for (const Family& family : families()) {
      for (const OpRow& row : family.rows) add(row);
    }
  }

  const auto& by_name() const { return by_name_; }

 private:
  void add(const OpRow& row) {
    const Signature& signature = signatures_.emplace_back(row.signature);
    for (const std::string_view name : names_of(row)) {
      const std::string_view base = without_overload(name);
      for (const std::string_view key : {name, base}) {
        std::vector<Overload>& overloads = by_name_[key];
        if (overloads.empty() || overloads.back().row != &row)
          overloads.push_back({&row, &signature, std::ranges::count(kViews, base) > 0});
      }
    }
  }

  std::deque<Signature> signatures_;
  std::unordered_map<std::string_view, std::vector<Overload>> by_name_;
};

const Table& table() {
  static const Table table;
  return table;
}

constexpr std::string_view kOpListIntroduction = R"(# Ops
<!-- Generated from the op table. To refresh it, run test_compiler with CUTLINE_UPDATE_DOCS=1. -->

These are the ATen ops that Cutline compiles. Any other op is [opaque](graph-format.md#opaque-ops).
The `aten.` prefix and the overload suffix are optional; without a suffix, the arguments pick the row.

| notation | means |
|---|---|
| `tensor`, `tensors` | `"%name"`, and a list of those |
| `operand` | a tensor or a number |
| `ints` | a list of integers, or one integer |
| `?` | may be `null` or left out |
| `*` | what follows goes in `kwargs` |

Every op accepts and ignores the keywords `device`, `layout`, `pin_memory`, `memory_format`, `requires_grad`,
`non_blocking` and `generator`. A loss's `reduction` is 0, 1 or 2, or `"none"`, `"mean"` or `"sum"`.
)";

}  // namespace

std::span<const Family> families() {
  static const Family all[] = {unary_ops(),         binary_ops(),   activation_ops(), view_ops(),
                               copy_ops(),          factory_ops(),  random_ops(),     reduction_ops(),
                               normalization_ops(), loss_ops(),     indexing_ops(),   subscript_ops(),
                               matmul_ops(),        attention_ops()};
  return all;
}

std::vector<std::string_view> names_of(const OpRow& row) {
  std::vector<std::string_view> names;
  for (std::string_view rest = row.names; !rest.empty();) {
    names.push_back(rest.substr(0, rest.find(' ')));
    rest.remove_prefix(std::min(names.back().size() + 1, rest.size()));
  }
  return names;
}

std::string_view plain_name(std::string_view op) {
  for (const std::string_view prefix : {"torch.ops.", "aten.", "aten::"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  constexpr std::string_view kDefault = ".default";
  if (op.ends_with(kDefault)) op.remove_suffix(kDefault.size());
  return op;
}

std::string_view without_overload(std::string_view name) {
  constexpr std::string_view kPrims = "prims.";
  return name.substr(0, name.find('.', name.starts_with(kPrims) ? kPrims.size() : 0));
}

std::span<const Overload> overloads_of(std::string_view name) {
  const auto found = table().by_name().find(name);
  if (found == table().by_name().end()) return {};
  return found->second;
}

std::string suggest_op(std::string_view name) {
  std::vector<std::string_view> known;
  for (const auto& entry : table().by_name()) known.push_back(entry.first);
  std::ranges::sort(known);
  const std::string whole = suggestion_for(name, known);
  return whole.empty() ? suggestion_for(without_overload(name), known) : whole;
}

}  // namespace cutline::aten

namespace cutline {

std::string op_list_markdown() {
  std::string text(aten::kOpListIntroduction);
  for (const aten::Family& family : aten::families()) {
    text += fmt::format("\n## {}\n| op | arguments |\n|---|---|\n", family.title);
    for (const aten::OpRow& row : family.rows) {
      text += '|';
      for (const std::string_view name : aten::names_of(row)) text += fmt::format(" `{}`", name);
      text += fmt::format(" | `{}` |\n", row.signature);
    }
  }
  return text;
}

}  // namespace cutline
