#include "passes/analysis/varying_sizes.h"

#include <algorithm>
#include <numeric>
#include <ranges>

namespace cutline {
namespace {

// Gives the varying factor of `whole` to those of its parts that are not known yet: to one that is that
// factor, or else to the outermost that can take it.
void share_out(Size whole, std::span<const int64_t> dims, std::span<Size> parts) {
  int64_t left = whole.varying;
  for (const Size part : parts) left /= std::gcd(left, part.varying);
  const auto give = [&](auto&& suits) {
    for (size_t dim = 0; dim < dims.size(); ++dim) {
      if (parts[dim] != kUnknownSize || !suits(dims[dim])) continue;
      const int64_t factor = std::gcd(left, dims[dim]);
      parts[dim] = {dims[dim] / factor, factor};
      left /= factor;
    }
  };
  give([&](int64_t size) { return size == left; });
  give([&](int64_t size) { return size % left == 0; });
  give([](int64_t) { return true; });
}

// `result` is what is known of `to` already.
Sizes reshaped(const Sizes& from, const Shape& to, Sizes result) {
  if (std::ranges::count(from, kUnknownSize) > 0 || std::ranges::count(to, 0) > 0) return result;
  // From the inside, in the smallest runs of dimensions that have equally many elements.
  for (size_t next = from.size(), end = to.size(); end > 0;) {
    size_t begin = end;
    Size taken = 1;
    for (int64_t wanted = to[--begin]; taken.value() != wanted;) {
      if (taken.value() < wanted) {
        taken = taken * from[--next];
      } else {
        wanted *= to[--begin];
      }
    }
    share_out(taken, std::span(to).subspan(begin, end - begin),
              std::span(result).subspan(begin, end - begin));
    end = begin;
  }
  return result;
}

class Inference {
 public:
  Inference(const Graph& graph, std::span<const Sizes> inputs) : graph_(graph), shapes_(graph.values.size()) {
    for (ValueId value = 0; value < std::ssize(shapes_); ++value) {
      for (const int64_t size : graph.type(value).shape)
        shapes_[value].push_back(size <= 1 ? size : kUnknownSize);
      if (const SharedSizes& stated = graph.values[value].sizes) learn(value, *stated);
    }
    for (size_t i = 0; i < inputs.size(); ++i) learn(graph.inputs[i].value, inputs[i]);
  }

  std::vector<Sizes> run() {
    for (const Node& node : graph_.nodes) from_operands(node);
    for (const Node& node : std::views::reverse(graph_.nodes)) from_result(node);
    for (const GraphInput& input : graph_.inputs) settle(input.value);
    for (const Node& node : graph_.nodes) {
      from_operands(node);
      for (const ValueId result : node.results) settle(result);
    }
    return std::move(shapes_);
  }

 private:
  bool is_known(ValueId value) const { return std::ranges::count(shapes_[value], kUnknownSize) == 0; }

  // The first to speak is believed, unless it is plainly wrong.
  void learn(ValueId value, int dim, Size size) {
    if (shapes_[value][dim] == kUnknownSize && size.value() == graph_.type(value).shape[dim])
      shapes_[value][dim] = size;
  }

  // Dimensions align at the right.
  void learn(ValueId value, const Sizes& sizes) {
    const int rank = graph_.type(value).rank();
    for (int back = 1; back <= std::min<int>(rank, std::ssize(sizes)); ++back)
      learn(value, rank - back, sizes[sizes.size() - back]);
  }

  void settle(ValueId value) {
    for (int dim = 0; dim < graph_.type(value).rank(); ++dim)
      learn(value, dim, graph_.type(value).shape[dim]);
  }

  void from_operands(const Node& node) {
    if (node.operands.empty() ||
        std::ranges::all_of(node.results, [&](ValueId one) { return is_known(one); }))
      return;
    const ValueId result = node.result();
    const Shape& shape = graph_.type(result).shape;
    const Sizes& first = shapes_[node.operands[0]];
    const auto derived = [&](int dim, Size source) {
      if (source != kUnknownSize) learn(result, dim, Size::opaque(shape[dim], source.varies()));
    };
    std::visit(Overloaded{
                   [&](const op::Reshape&) { learn(result, reshaped(first, shape, shapes_[result])); },
                   [&](const op::Permute& it) {
                     for (int dim = 0; dim < std::ssize(shape); ++dim)
                       learn(result, dim, first[it.order[dim]]);
                   },
                   [&](const op::Slice& it) {
                     learn(result, first);
                     // A short piece is likely to be as short at any size.
                     const bool is_most = 2 * shape[it.dim] * std::abs(it.step) > first[it.dim].value();
                     derived(it.dim, is_most || first[it.dim] == kUnknownSize ? first[it.dim] : Size(1));
                   },
                   [&](const op::Concat& it) {
                     Size total = 0;
                     for (const ValueId part : node.operands)
                       total = is_known(part) && total != kUnknownSize ? total + shapes_[part][it.dim]
                                                                       : kUnknownSize;
                     learn(result, it.dim, total);
                     for (const ValueId part : node.operands) learn(result, shapes_[part]);
                   },
                   [&](const op::Gather& it) {
                     for (const ValueId index : node.operands | std::views::drop(1))
                       learn(result, shapes_[index]);
                     for (size_t dim = 0; dim < it.from.size(); ++dim) {
                       if (it.from[dim] != op::kIndexed) learn(result, it.from[dim], first[dim]);
                     }
                   },
                   [&](const op::Insert& it) {
                     const Sizes& part = shapes_[node.operands[1]];
                     learn(result, first);
                     // A base that is only padding is as long as its part needs.
                     if (graph_.produced_by<op::Splat>(node.operands[0])) derived(it.dim, part[it.dim]);
                     learn(result, part);
                   },
                   [&](const op::Search&) { learn(result, shapes_[node.operands[1]]); },
                   [&](const op::Scatter&) { learn(result, first); },
                   [&](const op::ColumnReduce&) {
                     learn(result, 1, first[1]);
                     derived(0, first[0]);
                   },
                   [&](const op::LibraryCall&) {
                     if (!node.is_matmul()) return;
                     const int rank = static_cast<int>(shape.size());
                     learn(result, rank - 2, first[first.size() - 2]);
                     learn(result, rank - 1, shapes_[node.operands[1]].back());
                     learn(result, first);
                   },
                   [&](const op::Loop& it) { from_loop(node, it); },
                   [](const op::Restride&) {},
                   [&](const auto&) {
                     for (const ValueId each : node.results) {
                       for (const ValueId operand : node.operands) learn(each, shapes_[operand]);
                     }
                   },
               },
               node.op);
  }

  void from_loop(const Node& node, const op::Loop& loop) {
    for (size_t i = 0; i < node.results.size(); ++i) {
      const Shape& shape = graph_.type(node.results[i]).shape;
      for (size_t j = 0; j < node.operands.size() && loop.result_dims[i] != op::kWhole; ++j) {
        if (loop.operand_dims[j] != op::kWhole)
          learn(node.results[i], loop.result_dims[i], shapes_[node.operands[j]][loop.operand_dims[j]]);
      }
      if (!shape.empty()) learn(node.results[i], static_cast<int>(shape.size()) - 1, shape.back());
    }
  }

  // Generators and broadcasts have only their readers to learn from.
  void from_result(const Node& node) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const ValueId operand = node.operands[i];
      if (is_known(operand) || node.results.empty()) continue;
      const Sizes& result = shapes_[node.result()];
      if (node.as<op::Reshape>()) {
        learn(operand, reshaped(result, graph_.type(operand).shape, shapes_[operand]));
      } else if (const auto* permute = node.as<op::Permute>()) {
        for (size_t dim = 0; dim < result.size(); ++dim) learn(operand, permute->order[dim], result[dim]);
      } else if (node.access(i) != Access::Anywhere && node.kind() != OpKind::Call &&
                 !node.as<op::Restride>()) {
        Sizes shared = result;
        // A part is as long as its whole only by chance.
        if (const auto* slice = node.as<op::Slice>()) shared[slice->dim] = kUnknownSize;
        if (const auto* insert = node.as<op::Insert>(); insert && i == 1) shared[insert->dim] = kUnknownSize;
        learn(operand, shared);
      }
    }
  }

  const Graph& graph_;
  std::vector<Sizes> shapes_;
};

}  // namespace

bool has_varying_sizes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [&](const Node& node) { return graph.varies(node) != Varies::Nothing; });
}

VaryingSizes::VaryingSizes(const Graph& graph, std::span<const Sizes> inputs) {
  if (has_varying_sizes(graph)) shapes_ = Inference(graph, inputs).run();
}

Sizes VaryingSizes::of(const Graph& graph, ValueId value) const {
  const Shape& shape = graph.type(value).shape;
  return any() ? shapes_[value] : Sizes(shape.begin(), shape.end());
}

}  // namespace cutline
