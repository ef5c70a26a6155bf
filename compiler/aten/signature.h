// The parameters of an op, and the matching of a call's arguments to them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compiler/format/trace.h"

namespace cutline::aten {

struct Parameter {
  // An Operand is a tensor or a number. Ints is a list of integers, or just one.
  enum class Kind : uint8_t { Tensor, Operand, Number, Int, Bool, Ints, Text, DType, Tensors, Any };

  std::string_view name;
  Kind kind;
  bool nullable = false;
  bool keyword_only = false;
  std::optional<Argument> fallback;
};

// Why a call does not fit a signature.
struct Mismatch {
  std::string cause;
  // How many arguments did fit. The overload that gets furthest explains the failure.
  int progress = 0;
  // A value stands where we need a number: a size that depends on data. The call may well be valid.
  bool needs_constant = false;
};

class Signature {
 public:
  // "tensor self, ints? dim, bool keepdim=false, *, dtype? dtype". A question mark allows null, which is then
  // the default, and parameters after the star are passed by keyword. `text` must outlive the signature.
  explicit Signature(std::string_view text);

  const std::vector<Parameter>& parameters() const { return parameters_; }

  // Fills `bound` with one argument for each parameter, or says why it cannot.
  std::optional<Mismatch> bind(const Call& call, std::vector<const Argument*>& bound) const;

 private:
  std::optional<Mismatch> bind_keyword(const Keyword& keyword, std::vector<const Argument*>& bound) const;

  std::vector<Parameter> parameters_;
};

// An integer, or a float such as 768.0.
std::optional<int64_t> whole_number_in(const Argument& argument);

}  // namespace cutline::aten
