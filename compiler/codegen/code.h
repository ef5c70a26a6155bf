// A thin layer over MLIR's builder in which numeric code reads as arithmetic. A value is a scalar or a vector
// of lanes, and a scalar that meets a vector is repeated across it.
#pragma once

#include <concepts>
#include <functional>
#include <vector>

#include "compiler/codegen/mlir_headers.h"

namespace cutline::codegen {

class Code;

template <typename T>
concept Number = std::integral<T> || std::floating_point<T>;

struct Val {
  Code* code = nullptr;
  mlir::Value value;

  explicit operator bool() const { return static_cast<bool>(value); }
  mlir::Type type() const { return value.getType(); }
  mlir::Type element_type() const { return mlir::getElementTypeOrSelf(type()); }
  bool is_float() const { return llvm::isa<mlir::FloatType>(element_type()); }
  bool is_vector() const { return llvm::isa<mlir::VectorType>(type()); }
  int lanes() const {
    return is_vector() ? static_cast<int>(llvm::cast<mlir::VectorType>(type()).getNumElements()) : 1;
  }
  // `element`, or a vector of it if this is one.
  mlir::Type shaped(mlir::Type element) const {
    return is_vector() ? mlir::VectorType::get({lanes()}, element) : element;
  }

  template <Number T>
  Val like(T number) const;
  // The lane of a vector, or a scalar itself.
  Val lane(int index) const;
  Val bitcast(mlir::Type element) const;
};

using Vals = std::vector<Val>;

class Code : public mlir::ImplicitLocOpBuilder {
 public:
  explicit Code(mlir::ModuleOp module)
      : ImplicitLocOpBuilder(module.getLoc(), module.getContext()), module_(module) {}

  Val wrap(mlir::Value value) { return {this, value}; }
  template <typename Op, typename... Args>
  Val make(Args&&... args) {
    return wrap(Op::create(*this, std::forward<Args>(args)...)->getResult(0));
  }

  // `type` may be a vector.
  Val real(mlir::Type type, double number);
  Val integer(mlir::Type type, int64_t number);
  Val zero(mlir::Type type) { return wrap(mlir::arith::ConstantOp::create(*this, getZeroAttr(type))); }
  // 0, 1, 2, ...
  Val lane_numbers(mlir::Type element, int lanes);
  // Leaves vectors as they are, and scalars too for one lane.
  Val spread(Val value, int lanes);
  // A scalar for one lane.
  Val from_lanes(const Vals& lanes);
  // The lanes that `picks` number, among those of `a` and then those of `b`.
  Val shuffle(Val a, Val b, llvm::ArrayRef<int64_t> picks);
  // Joins a vector's lanes pairwise, halving it each time.
  Val fold_lanes(Val vector, const std::function<Val(Val, Val)>& join);

  // Emits `body` under the condition, or as it is if there is none.
  void when(Val condition, const std::function<void()>& body);
  Val branch(Val condition, mlir::Type type, const std::function<Val()>& then,
             const std::function<Val()>& otherwise);
  // `body` takes the counter and the carried values, and gives their next values.
  Vals loop(Val begin, Val end, Val step, const Vals& carried, const std::function<Vals(Val, Vals)>& body);
  void loop(Val begin, Val end, const std::function<void(Val)>& body);

  mlir::Type pointer_type(unsigned address_space = 0) {
    return mlir::LLVM::LLVMPointerType::get(getContext(), address_space);
  }
  // A vector of indices gives a vector of pointers.
  Val element_pointer(Val base, mlir::Type element, Val index);
  // Starts on a cache line.
  Val stack_array(mlir::Type element, int64_t count);
  // 0 stands for the element's own alignment.
  Val load(Val pointer, mlir::Type type, int alignment = 0);
  void store(Val pointer, Val value, int alignment = 0);

  // With no `result`, gives nothing.
  Val intrinsic(llvm::StringRef name, mlir::Type result, const Vals& arguments = {});
  // Calls a library function on scalars, once for each lane. Its result has the first argument's type.
  Val call_for_each_lane(const std::string& name, const Vals& arguments);
  // The address of a new internal global. With no `bytes` it starts undefined.
  Val global(const std::string& name, int64_t size, unsigned address_space,
             const std::string* bytes = nullptr);
  // The address of memory whose size the launch gives.
  Val external_global(const std::string& name, unsigned address_space);
  // Starts a function that returns nothing, and gives its parameters.
  mlir::LLVM::LLVMFuncOp begin_function(const std::string& name, llvm::ArrayRef<mlir::Type> parameters,
                                        Vals& values);
  void end_function() { mlir::LLVM::ReturnOp::create(*this, mlir::ValueRange{}); }

 private:
  mlir::ModuleOp module_;
};

template <Number T>
Val Val::like(T number) const {
  return is_float() ? code->real(type(), static_cast<double>(number))
                    : code->integer(type(), static_cast<int64_t>(number));
}

// Emits a two-operand op, after spreading a scalar operand.
template <typename Op, typename... Leading>
Val binary(Val a, Val b, Leading... leading) {
  const int lanes = std::max(a.lanes(), b.lanes());
  const mlir::Value left = a.code->spread(a, lanes).value, right = a.code->spread(b, lanes).value;
  return a.code->make<Op>(leading..., left, right);
}

// Integers compare as signed, but divide and shift right as unsigned. Only != holds for a NaN.
#define CUTLINE_DECLARE_OPERATOR(symbol) \
  Val operator symbol(Val a, Val b);     \
  template <Number T>                    \
  Val operator symbol(Val a, T b) {      \
    return a symbol a.like(b);           \
  }                                      \
  template <Number T>                    \
  Val operator symbol(T a, Val b) {      \
    return b.like(a) symbol b;           \
  }
CUTLINE_DECLARE_OPERATOR(+)
CUTLINE_DECLARE_OPERATOR(-)
CUTLINE_DECLARE_OPERATOR(*)
CUTLINE_DECLARE_OPERATOR(/)
CUTLINE_DECLARE_OPERATOR(%)
CUTLINE_DECLARE_OPERATOR(&)
CUTLINE_DECLARE_OPERATOR(|)
CUTLINE_DECLARE_OPERATOR(^)
CUTLINE_DECLARE_OPERATOR(<<)
CUTLINE_DECLARE_OPERATOR(>>)
CUTLINE_DECLARE_OPERATOR(<)
CUTLINE_DECLARE_OPERATOR(<=)
CUTLINE_DECLARE_OPERATOR(>)
CUTLINE_DECLARE_OPERATOR(>=)
CUTLINE_DECLARE_OPERATOR(==)
CUTLINE_DECLARE_OPERATOR(!=)
#undef CUTLINE_DECLARE_OPERATOR

Val operator-(Val a);
Val operator~(Val a);
Val select(Val condition, Val then, Val otherwise);
// Either may be absent, for true.
Val both(Val a, Val b);
Val fma(Val a, Val b, Val c);
Val abs(Val a);
Val is_nan(Val a);
Val any_lane(Val mask);
// Between integer types, or between float types.
Val resize(Val value, mlir::Type element, bool is_signed = true);

}  // namespace cutline::codegen
