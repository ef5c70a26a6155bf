// What a lowering works with: one call's arguments, by their names in its row's signature, and a builder.
#pragma once

#include <unordered_map>

#include "compiler/aten/op_table.h"
#include "compiler/aten/term.h"
#include "compiler/format/name_table.h"
#include "runtime/error.h"

namespace cutline::aten {

// A call that may be valid in ATen, but that has no lowering. With its result types given, it is opaque.
class Unsupported : public UserError {
  using UserError::UserError;
};

// The file's values, so far.
struct Scope {
  // A UserError if there is none.
  ValueId value_named(std::string_view name) const;

  NameTable<ValueId> values;
  // The layouts that the file states.
  std::unordered_map<ValueId, const Strides*> strides;
  // The file says "differentiate".
  bool builds_backward = false;
};

class Site : public Builder {
 public:
  Site(Graph& graph, const Scope& scope, const Call& call, int index, const Signature& signature,
       std::span<const Argument* const> arguments);

  // Null for a parameter that the signature lacks, so that rows can share a lowering.
  const Argument& argument(std::string_view name) const;
  bool has(std::string_view name) const { return !argument(name).is_null(); }
  bool is_tensor(std::string_view name) const { return argument(name).as<Reference>(); }

  // These give kNone for null.
  ValueId tensor(std::string_view name) const { return value_of(argument(name)); }
  ValueId tensor_at(size_t position) const { return value_of(*arguments_[position]); }
  ValueId self() const { return tensor_at(0); }
  std::vector<ValueId> tensors(std::string_view name) const;
  // A tensor, or a number as a rank-0 splat, for an op whose operands promote to `common`.
  ValueId operand(std::string_view name, DType common);

  Scalar scalar(std::string_view name) const;
  double number(std::string_view name) const;
  int64_t whole(std::string_view name) const;
  std::vector<int64_t> wholes(std::string_view name) const;
  bool flag(std::string_view name) const { return has(name) && number(name) != 0; }
  std::string text(std::string_view name) const;
  // The position of a string argument among `choices`.
  int choice(std::string_view name, std::initializer_list<std::string_view> choices) const;
  DType dtype_or(DType fallback, std::string_view name = "dtype") const;

  int dim(std::string_view name, int rank) const;
  // Ascending. Null or an empty list means all. A tensor of rank 0 takes 0 and -1, and has none.
  std::vector<int> dims(std::string_view name, int rank) const;

  // ATen's type promotion, over those of the arguments that are not null.
  DType promoted(std::initializer_list<std::string_view> names) const;

  Term term(std::string_view name, DType common) { return {*this, operand(name, common), common}; }
  Term term(ValueId value) { return {*this, value, dtype(value)}; }

  // The file's word on result `index`. Ops whose results differ between devices follow it.
  const CallResult& declared(size_t index) const;
  size_t declared_count() const { return call_.results.size(); }
  bool wants(size_t index) const { return !declared(index).name.empty(); }
  // How the framework lays out a value that owns its storage.
  Strides layout_of(ValueId value) const;

  bool builds_backward() const { return scope_.builds_backward; }

  // For random numbers, until number_streams().
  int64_t stream() const { return index_; }

 private:
  ValueId value_of(const Argument& argument) const;

  const Scope& scope_;
  const Call& call_;
  int index_;
  const Signature& signature_;
  std::span<const Argument* const> arguments_;
};

}  // namespace cutline::aten
