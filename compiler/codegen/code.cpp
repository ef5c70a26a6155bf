#include "compiler/codegen/code.h"

#include <numeric>

namespace cutline::codegen {
namespace {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

llvm::SmallVector<mlir::Value> unwrap(const Vals& values) {
  return llvm::map_to_vector(values, [](const Val& each) { return each.value; });
}

Vals wrap_all(Code& code, mlir::ValueRange values) {
  Vals wrapped;
  for (const mlir::Value value : values) wrapped.push_back(code.wrap(value));
  return wrapped;
}

Val constant(Code& code, mlir::Type type, mlir::TypedAttr element) {
  const auto vector = llvm::dyn_cast<mlir::VectorType>(type);
  if (vector) element = mlir::DenseElementsAttr::get(vector, llvm::ArrayRef<mlir::Attribute>(element));
  return code.make<arith::ConstantOp>(element);
}

template <typename FloatOp, typename IntegerOp>
Val numeric(Val a, Val b) {
  return a.is_float() ? binary<FloatOp>(a, b) : binary<IntegerOp>(a, b);
}

Val compare(Val a, Val b, arith::CmpFPredicate for_floats, arith::CmpIPredicate for_integers) {
  return a.is_float() ? binary<arith::CmpFOp>(a, b, for_floats) : binary<arith::CmpIOp>(a, b, for_integers);
}

int natural_alignment(mlir::Type type) {
  const mlir::Type element = mlir::getElementTypeOrSelf(type);
  return element.isIntOrFloat() ? static_cast<int>(element.getIntOrFloatBitWidth() / 8) : 8;
}

}  // namespace

Val Val::lane(int index) const {
  return is_vector() ? code->make<mlir::vector::ExtractOp>(value, int64_t{index}) : *this;
}

Val Val::bitcast(mlir::Type element) const {
  return element == element_type() ? *this : code->make<arith::BitcastOp>(shaped(element), value);
}

Val Code::real(mlir::Type type, double number) {
  return constant(*this, type, getFloatAttr(mlir::getElementTypeOrSelf(type), number));
}

Val Code::integer(mlir::Type type, int64_t number) {
  const mlir::Type element = mlir::getElementTypeOrSelf(type);
  return constant(
      *this, type,
      getIntegerAttr(element, llvm::APInt(64, number).zextOrTrunc(element.getIntOrFloatBitWidth())));
}

Val Code::lane_numbers(mlir::Type element, int lanes) {
  if (lanes == 1) return zero(element);
  llvm::SmallVector<mlir::Attribute> numbers;
  for (int lane = 0; lane < lanes; ++lane) numbers.push_back(getIntegerAttr(element, lane));
  return make<arith::ConstantOp>(
      mlir::DenseElementsAttr::get(mlir::VectorType::get({lanes}, element), numbers));
}

Val Code::spread(Val value, int lanes) {
  if (lanes == 1 || value.is_vector()) return value;
  return make<mlir::vector::BroadcastOp>(mlir::VectorType::get({lanes}, value.type()), value.value);
}

Val Code::from_lanes(const Vals& lanes) {
  if (lanes.size() == 1) return lanes[0];
  return make<mlir::vector::FromElementsOp>(mlir::VectorType::get({std::ssize(lanes)}, lanes[0].type()),
                                            unwrap(lanes));
}

Val Code::shuffle(Val a, Val b, llvm::ArrayRef<int64_t> picks) {
  return make<mlir::vector::ShuffleOp>(a.value, b.value, picks);
}

Val Code::fold_lanes(Val vector, const std::function<Val(Val, Val)>& join) {
  for (int half = vector.lanes() / 2; half > 1; half /= 2) {
    const auto part = [&](int first) {
      llvm::SmallVector<int64_t> picks(half);
      std::iota(picks.begin(), picks.end(), first);
      return shuffle(vector, vector, picks);
    };
    const Val low = part(0), high = part(half);
    vector = join(low, high);
  }
  if (!vector.is_vector()) return vector;
  const Val low = vector.lane(0), high = vector.lane(1);
  return join(low, high);
}

void Code::when(Val condition, const std::function<void()>& body) {
  if (!condition) return body();
  auto op = scf::IfOp::create(*this, condition.value, /*withElseRegion=*/false);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  body();
}

Val Code::branch(Val condition, mlir::Type type, const std::function<Val()>& then,
                 const std::function<Val()>& otherwise) {
  auto op = scf::IfOp::create(*this, mlir::TypeRange{type}, condition.value, /*withElseRegion=*/true);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(*this, then().value);
  setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(*this, otherwise().value);
  return wrap(op.getResult(0));
}

Vals Code::loop(Val begin, Val end, Val step, const Vals& carried,
                const std::function<Vals(Val, Vals)>& body) {
  auto op = scf::ForOp::create(*this, begin.value, end.value, step.value, unwrap(carried));
  const InsertionGuard guard(*this);
  setInsertionPointToStart(op.getBody());
  const Vals next = body(wrap(op.getInductionVar()), wrap_all(*this, op.getRegionIterArgs()));
  // A loop that carries nothing is made with its yield.
  if (!carried.empty()) scf::YieldOp::create(*this, unwrap(next));
  return wrap_all(*this, op.getResults());
}

void Code::loop(Val begin, Val end, const std::function<void(Val)>& body) {
  loop(begin, end, begin.like(1), {}, [&](Val counter, const Vals&) {
    body(counter);
    return Vals{};
  });
}

Val Code::element_pointer(Val base, mlir::Type element, Val index) {
  return make<LLVM::GEPOp>(index.shaped(base.type()), element, base.value, mlir::ValueRange{index.value});
}

Val Code::stack_array(mlir::Type element, int64_t count) {
  return make<LLVM::AllocaOp>(pointer_type(), element, integer(getI64Type(), count).value, 64u);
}

Val Code::load(Val pointer, mlir::Type type, int alignment) {
  return make<LLVM::LoadOp>(type, pointer.value,
                            static_cast<unsigned>(alignment ? alignment : natural_alignment(type)));
}

void Code::store(Val pointer, Val value, int alignment) {
  LLVM::StoreOp::create(*this, value.value, pointer.value,
                        static_cast<unsigned>(alignment ? alignment : natural_alignment(value.type())));
}

Val Code::intrinsic(llvm::StringRef name, mlir::Type result, const Vals& arguments) {
  if (result)
    return make<LLVM::CallIntrinsicOp>(result, getStringAttr(name), mlir::ValueRange(unwrap(arguments)));
  LLVM::CallIntrinsicOp::create(*this, getStringAttr(name), mlir::ValueRange(unwrap(arguments)));
  return {};
}

Val Code::call_for_each_lane(const std::string& name, const Vals& arguments) {
  const mlir::Type type = arguments[0].element_type();
  auto function = module_.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function) {
    const InsertionGuard guard(*this);
    setInsertionPointToStart(module_.getBody());
    function = LLVM::LLVMFuncOp::create(
        *this, name,
        LLVM::LLVMFunctionType::get(type, llvm::SmallVector<mlir::Type>(arguments.size(), type)));
    // Otherwise LLVM may swap the call for another, by what else it sees in this one kernel.
    function.setPassthroughAttr(getStrArrayAttr({"nobuiltin"}));
  }
  Vals results(std::max(arguments.front().lanes(), arguments.back().lanes()));
  for (int lane = 0; lane < std::ssize(results); ++lane) {
    Vals scalars = arguments;
    for (Val& scalar : scalars) scalar = scalar.lane(lane);
    results[lane] = make<LLVM::CallOp>(function, mlir::ValueRange(unwrap(scalars)));
  }
  return from_lanes(results);
}

Val Code::global(const std::string& name, int64_t size, unsigned address_space, const std::string* bytes) {
  LLVM::GlobalOp global;
  {
    const InsertionGuard guard(*this);
    setInsertionPointToStart(module_.getBody());
    global = LLVM::GlobalOp::create(*this, LLVM::LLVMArrayType::get(getI8Type(), size),
                                    /*isConstant=*/bytes != nullptr, LLVM::Linkage::Internal, name,
                                    bytes ? getStringAttr(*bytes) : mlir::Attribute(), /*alignment=*/16,
                                    address_space);
  }
  return make<LLVM::AddressOfOp>(global);
}

Val Code::external_global(const std::string& name, unsigned address_space) {
  const Val address = global(name, 0, address_space);
  module_.lookupSymbol<LLVM::GlobalOp>(name).setLinkage(LLVM::Linkage::External);
  return address;
}

LLVM::LLVMFuncOp Code::begin_function(const std::string& name, llvm::ArrayRef<mlir::Type> parameters,
                                      Vals& values) {
  setInsertionPointToEnd(module_.getBody());
  auto function = LLVM::LLVMFuncOp::create(
      *this, name, LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(getContext()), parameters));
  mlir::Block* entry = function.addEntryBlock(*this);
  setInsertionPointToStart(entry);
  values = wrap_all(*this, entry->getArguments());
  return function;
}

using arith::CmpFPredicate;
using arith::CmpIPredicate;

Val operator+(Val a, Val b) { return numeric<arith::AddFOp, arith::AddIOp>(a, b); }
Val operator-(Val a, Val b) { return numeric<arith::SubFOp, arith::SubIOp>(a, b); }
Val operator*(Val a, Val b) { return numeric<arith::MulFOp, arith::MulIOp>(a, b); }
Val operator/(Val a, Val b) { return numeric<arith::DivFOp, arith::DivUIOp>(a, b); }
Val operator%(Val a, Val b) { return binary<arith::RemUIOp>(a, b); }
Val operator&(Val a, Val b) { return binary<arith::AndIOp>(a, b); }
Val operator|(Val a, Val b) { return binary<arith::OrIOp>(a, b); }
Val operator^(Val a, Val b) { return binary<arith::XOrIOp>(a, b); }
Val operator<<(Val a, Val b) { return binary<arith::ShLIOp>(a, b); }
Val operator>>(Val a, Val b) { return binary<arith::ShRUIOp>(a, b); }
Val operator<(Val a, Val b) { return compare(a, b, CmpFPredicate::OLT, CmpIPredicate::slt); }
Val operator<=(Val a, Val b) { return compare(a, b, CmpFPredicate::OLE, CmpIPredicate::sle); }
Val operator>(Val a, Val b) { return compare(a, b, CmpFPredicate::OGT, CmpIPredicate::sgt); }
Val operator>=(Val a, Val b) { return compare(a, b, CmpFPredicate::OGE, CmpIPredicate::sge); }
Val operator==(Val a, Val b) { return compare(a, b, CmpFPredicate::OEQ, CmpIPredicate::eq); }
Val operator!=(Val a, Val b) { return compare(a, b, CmpFPredicate::UNE, CmpIPredicate::ne); }
Val operator-(Val a) { return a.is_float() ? a.code->make<arith::NegFOp>(a.value) : 0 - a; }
Val operator~(Val a) { return a ^ -1; }

Val select(Val condition, Val then, Val otherwise) {
  Code& code = *condition.code;
  const int lanes = std::max({condition.lanes(), then.lanes(), otherwise.lanes()});
  then = code.spread(then, lanes);
  return code.make<arith::SelectOp>(condition.value, then.value, code.spread(otherwise, lanes).value);
}

Val both(Val a, Val b) { return !a ? b : !b ? a : a & b; }

Val fma(Val a, Val b, Val c) {
  Code& code = *a.code;
  const int lanes = std::max({a.lanes(), b.lanes(), c.lanes()});
  for (Val* operand : {&a, &b, &c}) *operand = code.spread(*operand, lanes);
  return code.make<mlir::math::FmaOp>(a.value, b.value, c.value);
}

Val abs(Val a) { return a.code->make<mlir::math::AbsFOp>(a.value); }

Val is_nan(Val a) { return binary<arith::CmpFOp>(a, a, CmpFPredicate::UNO); }

Val any_lane(Val mask) {
  return mask.is_vector() ? mask.code->intrinsic("llvm.vector.reduce.or", mask.element_type(), {mask}) : mask;
}

Val resize(Val value, mlir::Type element, bool is_signed) {
  const unsigned from = value.element_type().getIntOrFloatBitWidth(), to = element.getIntOrFloatBitWidth();
  Code& code = *value.code;
  const mlir::Type type = value.shaped(element);
  if (from == to) return value;
  if (value.is_float())
    return to > from ? code.make<arith::ExtFOp>(type, value.value)
                     : code.make<arith::TruncFOp>(type, value.value);
  if (to < from) return code.make<arith::TruncIOp>(type, value.value);
  return is_signed ? code.make<arith::ExtSIOp>(type, value.value)
                   : code.make<arith::ExtUIOp>(type, value.value);
}

}  // namespace cutline::codegen
