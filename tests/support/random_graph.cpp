#include "tests/support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "tests/support/value_pool.h"

namespace cutline::testing {
namespace {

// No call takes two arguments that both roll the dice, since compilers evaluate those in different orders.
class Generator {
 public:
  Generator(uint64_t seed, const RandomGraphOptions& options) : options_(options), dice_(seed) {
    graph_.name = "random_" + std::to_string(seed);
  }

  RandomCase run() {
    const bool updates = options_.updates && dice_.one_in(8);
    const ValueId state =
        updates ? pool_.input(dice_.awkward_tensor({dice_.any_type(), dice_.shape()})) : kNone;
    if (updates) {
      b_.set_origin(kNone, Recompute::Never);
      pool_.offer(b_.copy(state));
    }
    for (const ValueId value : run_pass())
      graph_.outputs.push_back({"out" + std::to_string(graph_.outputs.size()), value});
    if (updates) graph_.updates.push_back({state, pool_.of_type(b_.type(state))});
    if (options_.joint) add_backward();
    return std::move(case_);
  }

 private:
  // Returns the steps' results that nothing reads, and now and then one that is read.
  std::vector<ValueId> run_pass() {
    std::vector<ValueId> results;
    for (int i = 0; i < options_.steps; ++i) {
      const std::string name = "step" + std::to_string(graph_.origins.size());
      b_.set_origin(static_cast<OriginId>(graph_.origins.size()));
      graph_.origins.push_back({.name = name, .op = "random_step"});
      const ValueId value = step();
      if (graph_.values[value].name.empty()) graph_.values[value].name = name;
      pool_.offer(value);
      results.push_back(value);
    }
    std::vector<bool> read(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      for (const ValueId operand : node.operands) read[operand] = true;
    }
    const ValueId last = results.back();
    std::erase_if(results, [&](ValueId value) { return value != last && read[value] && !dice_.one_in(8); });
    return results;
  }

  void add_backward() {
    // Each tangent meets a forward value at once, so that there is something to save or recompute.
    std::vector<ValueId> results;
    for (const NamedValue& output : graph_.outputs) {
      TensorType type = b_.type(output.value);
      if (!is_float(type.dtype)) type.dtype = DType::F32;
      const ValueId tangent = pool_.input(type, Role::Tangent);
      results.push_back(b_.map(Fn::Mul, {tangent, pool_.of_type(type)}, type.dtype));
    }
    for (const ValueId value : results) pool_.offer(value);
    for (const ValueId value : run_pass()) results.push_back(value);
    for (const ValueId value : results) {
      const ValueId parameter = pool_.input(Tensor(b_.type(value)), Role::Parameter);
      graph_.gradients.push_back({graph_.values[parameter].name, value});
    }
  }

  ValueId step() {
    using G = Generator;
    const auto make =
        dice_.pick({&G::elementwise, &G::elementwise, &G::elementwise, &G::elementwise, &G::elementwise,
                    &G::arithmetic,  &G::arithmetic,  &G::arithmetic,  &G::cast,        &G::view,
                    &G::view,        &G::view,        &G::reduce,      &G::reduce,      &G::reduce,
                    &G::scan,        &G::concat,      &G::insert,      &G::gather,      &G::scatter,
                    &G::matmul,      &G::dropout,     &G::softmax,     &G::rare_step,   &G::rare_step});
    return (this->*make)();
  }

  ValueId rare_step() {
    using G = Generator;
    const auto make = dice_.pick({&G::generator, &G::repeat, &G::one_hot_sum, &G::loop,
                                  options_.attention ? &G::attention : &G::repeat});
    return (this->*make)();
  }

  int some_dim(ValueId value) { return static_cast<int>(dice_.below(b_.rank(value))); }
  bool is_small(const Shape& shape) const { return element_count(shape) <= ValuePool::kMostElements; }

  DType type_for(FnDomain domain, DType preferred) {
    if (domain == FnDomain::Float) return is_float(preferred) ? preferred : dice_.float_type();
    if (domain == FnDomain::Any || (domain == FnDomain::Number && preferred != DType::Bool)) return preferred;
    if (is_integer(preferred) || (domain == FnDomain::Bits && preferred == DType::Bool)) return preferred;
    return dice_.pick({DType::I64, DType::I32, DType::I16, DType::I8, DType::U8});
  }

  ValueId apply(Fn fn) {
    const ValueId x = pool_.any();
    const DType dtype = type_for(info_of(fn).domain, dice_.one_in(8) ? dice_.any_type() : b_.dtype(x));
    std::vector<ValueId> operands{x};
    const int arity = fn == Fn::Select ? 2 : info_of(fn).arity;
    while (std::ssize(operands) < arity) operands.push_back(pool_.fitting({dtype, b_.shape(x)}));
    if (dice_.one_in(3)) std::swap(operands.front(), operands.back());
    if (fn == Fn::Select)
      operands.insert(operands.begin(), b_.convert(pool_.fitting({DType::Bool, b_.shape(x)}), DType::Bool));
    return b_.map(fn, operands, dtype);
  }

  ValueId elementwise() { return apply(static_cast<Fn>(dice_.below(std::ssize(kFnTable)))); }
  ValueId arithmetic() {
    return apply(dice_.pick({Fn::Add, Fn::Sub, Fn::Mul, Fn::Mul, Fn::Select, Fn::Max}));
  }

  ValueId cast() {
    const ValueId x = pool_.any(), other = b_.map(Fn::Convert, {x}, dice_.any_type());
    return dice_.one_in(3) ? b_.convert(other, b_.dtype(x)) : other;
  }

  ValueId generator() {
    const TensorType type{dice_.any_type(), b_.shape(pool_.any())};
    if (dice_.one_in(3)) return b_.iota(type.shape);
    if (dice_.one_in(2) || type.elements() > 256)
      return b_.splat(dice_.pick<Scalar>({int64_t{3}, 0.3, -2.5, -0.0}), type);
    const Tensor contents = dice_.awkward_tensor(type);
    return b_.add_one(op::Constant{std::string(reinterpret_cast<const char*>(contents.data()), type.bytes())},
                      {}, type);
  }

  // An earlier node again, as a tracer would give it.
  ValueId repeat() {
    const ValueId value = pool_.any();
    const Node* node = graph_.producer(value);
    if (!node || node->results.size() != 1 || node->recompute != Recompute::Free) return b_.copy(value);
    return b_.add_one(node->op, node->operands, b_.type(value));
  }

  struct Range {
    int64_t start, size, step;
  };

  Range range_within(int64_t whole) {
    if (whole == 0) return {0, 0, 1};
    const int64_t step = dice_.pick({1, 1, 1, 2, 3}), start = dice_.one_in(2) ? 0 : dice_.below(whole);
    return {start, dice_.between(dice_.one_in(20) ? 0 : 1, ceil_div(whole - start, step)), step};
  }

  Shape regrouped(const Shape& shape) {
    int64_t left = element_count(shape);
    if (left == 0) return {dice_.between(1, 3), 0};
    Shape result;
    for (int64_t tries = dice_.below(4); tries > 0; --tries) {
      const int64_t size = dice_.one_in(2) ? shape[dice_.below(std::ssize(shape))] : dice_.between(1, 8);
      if (left % size != 0) continue;
      result.push_back(size);
      left /= size;
    }
    result.insert(dice_.one_in(2) ? result.begin() : result.end(), left);
    return result;
  }

  ValueId view() {
    const ValueId x = pool_.any(1);
    Shape shape = b_.shape(x);
    const int dim = some_dim(x);
    switch (dice_.below(9)) {
      case 0:
      case 1:
        return b_.reshape(x, regrouped(shape));
      case 2:
      case 3:
        return b_.permute(x, dice_.permutation(b_.rank(x)));
      case 4:
      case 5: {
        const auto [start, size, step] = range_within(shape[dim]);
        return dice_.one_in(4) ? b_.slice(x, dim, shape[dim] - 1 - start, size, -step)
                               : b_.slice(x, dim, start, size, step);
      }
      case 6:
        for (int64_t& size : shape) size = size == 1 ? dice_.pick({1, 3, 8, 17}) : size;
        if (shape.size() < 4 && dice_.one_in(2)) shape.insert(shape.begin(), dice_.between(1, 4));
        return is_small(shape) ? b_.broadcast(x, shape) : b_.alias(x);
      case 7: {
        // Windows that overlap or leave gaps.
        const int64_t count = element_count(shape), width = std::min(count, dice_.between(1, 4));
        const auto [start, size, step] = range_within(count == 0 ? 0 : count - width + 1);
        return is_small({size, width}) ? b_.restride(x, {size, width}, {step, 1}, start) : b_.alias(x);
      }
      default:
        return b_.alias(x);
    }
  }

  DType result_type(Combine combine, ValueId x) {
    const DType dtype = dice_.one_in(6) ? dice_.any_type() : b_.dtype(x);
    return dtype == DType::Bool && combine < Combine::Min ? DType::I64 : dtype;
  }

  ValueId reduce() {
    ValueId x = pool_.any(1);
    std::vector<int> dims = dice_.permutation(b_.rank(x));
    dims.resize(dice_.one_in(3) ? dice_.between(1, b_.rank(x)) : 1);
    Combine combine = dice_.one_in(2) ? Combine::Sum
                                      : static_cast<Combine>(dice_.below(static_cast<int>(Combine::Replace)));
    if (b_.type(x).elements() == 0 && combine >= Combine::Min) combine = Combine::Sum;
    if (combine == Combine::ArgMin || combine == Combine::ArgMax) dims.resize(1);
    if (combine != Combine::MaxSumExp) return b_.reduce(combine, x, dims, result_type(combine, x));
    x = b_.convert(x, b_.dtype(x) == DType::F64 ? DType::F64 : DType::F32);
    const auto [maximum, sum] = b_.max_sum_exp(x, dims);
    return b_.map(Fn::Add, {maximum, b_.map(Fn::Log, {sum})});
  }

  ValueId scan() {
    const ValueId x = pool_.any(1);
    const Combine combine =
        dice_.pick({Combine::Sum, Combine::Sum, Combine::Product, Combine::Min, Combine::Max});
    const int dim = some_dim(x);
    return b_.scan(combine, x, dim, result_type(combine, x));
  }

  ValueId concat() {
    const ValueId x = pool_.any(1);
    const int dim = some_dim(x);
    std::vector<ValueId> parts{x};
    for (int64_t more = b_.type(x).elements() < ValuePool::kMostElements / 3 ? dice_.between(1, 2) : 0;
         more > 0; --more) {
      TensorType type = b_.type(x);
      if (dice_.one_in(2)) type.shape[dim] = dice_.between(0, type.shape[dim]);
      const ValueId part = pool_.of_type(type);
      parts.insert(dice_.one_in(2) ? parts.begin() : parts.end(), part);
    }
    return b_.concat(parts, dim);
  }

  ValueId zeros_or(ValueId value) { return dice_.one_in(3) ? b_.splat(int64_t{0}, b_.type(value)) : value; }

  ValueId insert() {
    const ValueId base = zeros_or(pool_.any(1));
    const int dim = some_dim(base);
    TensorType type = b_.type(base);
    const auto [start, size, step] = range_within(type.shape[dim]);
    type.shape[dim] = size;
    return b_.insert(base, pool_.of_type(type), dim, start, step);
  }

  struct Indexing {
    std::vector<int> from, indexed;
    Shape walked;
    std::vector<ValueId> indices;
  };

  // One or two of the table's dimensions are indexed, by indices that may repeat along any other.
  Indexing indexing_of(const Shape& table) {
    Indexing result{.indexed = dice_.permutation(static_cast<int>(table.size())), .walked = table};
    result.indexed.resize(table.size() > 1 && dice_.one_in(4) ? 2 : 1);
    std::erase_if(result.indexed, [&](int dim) { return table[dim] == 0; });
    std::ranges::sort(result.indexed);
    for (int dim = 0; dim < std::ssize(table); ++dim) result.from.push_back(dim);
    for (const int dim : result.indexed) {
      result.from[dim] = op::kIndexed;
      result.walked[dim] = dice_.pick({1, 1, 2, 5, 9, 40});
      if (!is_small(result.walked)) result.walked[dim] = 1;
    }
    for (const int dim : result.indexed) {
      Shape shape = result.walked;
      for (int other = 0; other < std::ssize(shape); ++other)
        shape[other] = other != dim && dice_.one_in(2) ? 1 : shape[other];
      result.indices.push_back(pool_.index(shape, table[dim]));
    }
    return result;
  }

  ValueId gather() {
    const ValueId source = pool_.any(1);
    const Indexing indexing = indexing_of(b_.shape(source));
    return indexing.indices.empty() ? b_.copy(source)
                                    : b_.gather(source, indexing.from, indexing.indices, indexing.walked);
  }

  ValueId scatter() {
    const ValueId base = zeros_or(pool_.any(1));
    const Indexing indexing = indexing_of(b_.shape(base));
    if (indexing.indices.empty()) return b_.copy(base);
    Combine combine = dice_.pick({Combine::Sum, Combine::Sum, Combine::Replace, Combine::Replace,
                                  Combine::Product, Combine::Min, Combine::Max});
    if (b_.dtype(base) == DType::Bool && combine < Combine::Min) combine = Combine::Max;
    return b_.scatter(combine, base, pool_.of_type({b_.dtype(base), indexing.walked}), indexing.from,
                      indexing.indices);
  }

  ValueId matmul() {
    const ValueId lhs = pool_.any_float(2);
    TensorType type = b_.type(lhs);
    Shape product = type.shape;
    type.shape.end()[-2] = type.shape.back();
    type.shape.back() = product.back() = dice_.pick({1, 2, 5, 8, 16});
    if (!is_small(product) || !is_small(type.shape)) type.shape.back() = 1;
    if (dice_.one_in(2)) type.shape.erase(type.shape.begin(), type.shape.end() - 2);
    const ValueId rhs = pool_.of_type(type);
    const DType dtype = dice_.one_in(4) ? arithmetic_type(type.dtype) : type.dtype;
    if (dice_.one_in(4)) return b_.matmul(b_.transpose(rhs), b_.transpose(lhs), kNone, dtype);
    return b_.matmul(lhs, rhs, dice_.one_in(3) ? pool_.of_type({dtype, {type.shape.back()}}) : kNone, dtype);
  }

  ValueId dropout() {
    const ValueId x = pool_.any_float(), draw = b_.random(streams_++, b_.iota(b_.shape(x)));
    if (dice_.one_in(4)) return draw;
    return b_.map(Fn::Select,
                  {b_.map(Fn::Ge, {draw, b_.real(0.3)}), b_.map(Fn::Mul, {x, b_.real(1 / 0.7)}, b_.dtype(x)),
                   b_.real(0)},
                  b_.dtype(x));
  }

  ValueId softmax() {
    const ValueId narrow = pool_.any_float(1), x = b_.convert(narrow, arithmetic_type(b_.dtype(narrow)));
    const int dim = dice_.one_in(3) ? some_dim(x) : b_.rank(x) - 1;
    if (b_.shape(x)[dim] == 0) return x;
    const ValueId shifted = b_.map(Fn::Sub, {x, b_.reduce(Combine::Max, x, {dim})}, b_.dtype(x));
    const ValueId weights = b_.map(Fn::Exp, {shifted}), total = b_.reduce(Combine::Sum, weights, {dim});
    if (dice_.one_in(2)) return b_.map(Fn::Div, {weights, total}, b_.dtype(narrow));
    return b_.map(Fn::Sub, {shifted, b_.map(Fn::Log, {total})}, b_.dtype(narrow));
  }

  // As in the gradient of a cross-entropy, but the index may lie outside the row.
  ValueId one_hot_sum() {
    const ValueId x = pool_.any_float(1);
    const int dim = some_dim(x);
    TensorType column = b_.type(x);
    const int64_t length = std::exchange(column.shape[dim], 1);
    const ValueId index =
        pool_.input(dice_.tensor({DType::I64, column.shape}, -1, static_cast<double>(length)));
    const Fn compare = dice_.pick({Fn::Eq, Fn::Eq, Fn::Ne});
    const ValueId mask = b_.map(compare, {b_.iota_along(dim, length, column.rank()), index}, DType::I64);
    const ValueId one_hot =
        b_.map(Fn::Select, {mask, b_.real(-1), b_.real(dice_.pick({0.0, 0.125}))}, column.dtype);
    const ValueId scaled = b_.map(Fn::Mul, {one_hot, pool_.of_type(column)}, column.dtype);
    return b_.map(Fn::Mul, {x, b_.reduce(Combine::Sum, scaled, {dim})}, column.dtype);
  }

  // Scales each chunk of x by a factor that is passed whole, and sums the chunks' totals.
  ValueId loop() {
    const ValueId x = pool_.any_float(1);
    const int dim = some_dim(x);
    const TensorType whole = b_.type(x);
    TensorType slab = whole;
    const int64_t extent = std::exchange(slab.shape[dim], 1);
    if (extent == 0) return b_.copy(x);
    const TensorType total{arithmetic_type(whole.dtype), slab.shape};
    const auto body_for = [&](int64_t size) {
      auto body = std::make_shared<Graph>();
      Builder b(*body);
      TensorType piece = whole;
      piece.shape[dim] = size;
      const ValueId scaled = b.map(Fn::Mul, {b.input("piece", piece), b.input("factor", slab)}, whole.dtype);
      body->outputs = {{"scaled", scaled}, {"total", b.reduce(Combine::Sum, scaled, {dim}, total.dtype)}};
      return body;
    };
    const int64_t chunk = dice_.between(ceil_div(extent, 4), extent);
    const op::Loop loop{body_for(chunk),
                        extent % chunk == 0 ? nullptr : body_for(extent % chunk),
                        extent,
                        chunk,
                        {dim, op::kWhole},
                        {dim, op::kWhole}};
    return b_.map(Fn::Sub, b_.add(loop, {x, pool_.of_type(slab)}, {whole, total}), whole.dtype);
  }

  ValueId attention() {
    const DType dtype = dice_.float_type();
    const int64_t batch = dice_.between(1, 3), groups = dice_.between(1, 3),
                  heads = groups * dice_.between(1, 2);
    const int64_t rows = dice_.pick({1, 4, 9}), keys = dice_.pick({1, 5, 16}), depth = dice_.pick({3, 8}),
                  width = dice_.pick({depth, int64_t{4}});
    const auto operand = [&](int64_t count, int64_t length, int64_t size) {
      return b_.permute(pool_.of_type({dtype, {batch, length, count, size}}), {0, 2, 1, 3});
    };
    std::vector<ValueId> operands{operand(heads, rows, depth), operand(groups, keys, depth),
                                  operand(groups, keys, width)};
    if (dice_.one_in(2))
      operands.push_back(
          b_.broadcast(pool_.of_type({dtype, {batch, 1, rows, keys}}), {batch, heads, rows, keys}));
    const op::AttentionOptions options{0.25, dice_.one_in(2), dice_.pick({0.0, 0.0, 0.25}), streams_++};
    const TensorType output{dtype, {batch, heads, rows, width}};
    const auto results =
        b_.add(op::Attention{options}, operands, {output, {arithmetic_type(dtype), {batch, heads, rows}}});
    if (dice_.one_in(2)) return results[0];

    std::vector<TensorType> types;
    types.reserve(operands.size());
    for (const ValueId value : operands) types.push_back(b_.type(value));
    types.resize(dice_.between(3, std::ssize(types)));
    operands.insert(operands.begin() + 3, results.begin(), results.end());
    operands.insert(operands.begin(), operand(heads, rows, width));
    std::vector<ValueId> gradients = b_.add(op::AttentionBackward{options}, operands, types);
    for (ValueId& gradient : gradients) gradient = b_.reshape(gradient, {b_.type(gradient).elements()});
    return b_.concat(gradients, 0);
  }

  const RandomGraphOptions& options_;
  Dice dice_;
  RandomCase case_;
  Graph& graph_ = case_.graph;
  ValuePool pool_{case_, dice_};
  Builder& b_ = pool_.builder();
  int64_t streams_ = 0;
};

}  // namespace

RandomCase random_graph(uint64_t seed, const RandomGraphOptions& options) {
  return Generator(seed, options).run();
}

}  // namespace cutline::testing
