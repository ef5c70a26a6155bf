// The ATen ops that Cutline knows. A new op is one row in its family's file under ops/, one lowering beside
// it, and one case in tests/data/op_case_list.py.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "compiler/aten/signature.h"

namespace cutline::aten {

class Site;

// kNone stands for a result that the arguments switch off.
using Results = std::vector<ValueId>;

struct OpRow {
  // ATen's names, with spaces between: "sum sum.dim_IntList".
  std::string_view names;
  // In the notation of Signature.
  std::string_view signature;
  Results (*lower)(Site& site);
};

struct Family {
  std::string_view title;
  std::span<const OpRow> rows;
};

Family unary_ops();
Family binary_ops();
Family activation_ops();
Family view_ops();
Family copy_ops();
Family factory_ops();
Family random_ops();
Family reduction_ops();
Family normalization_ops();
Family loss_ops();
Family indexing_ops();
Family subscript_ops();
Family matmul_ops();
Family attention_ops();

std::span<const Family> families();

std::vector<std::string_view> names_of(const OpRow& row);

// "aten.sum.default" gives "sum", and "aten::add.Tensor" gives "add.Tensor".
std::string_view plain_name(std::string_view op);

// "add.Tensor" gives "add", and "prims.iota" itself.
std::string_view without_overload(std::string_view name);

struct Overload {
  const OpRow* row;
  const Signature* signature;
  // Whether its results share their operand's storage.
  bool is_view;
};

// The rows that a plain name may mean, to be tried in order. Empty if the op is unknown.
std::span<const Overload> overloads_of(std::string_view name);

// "; did you mean 'softmax'?", or "".
std::string suggest_op(std::string_view name);

}  // namespace cutline::aten
