#include "passes/rewrite/contractions/contraction.h"

#include <algorithm>

namespace cutline::contractions {
namespace {

// `lists` are the two operands' runs and the result's, over the same positions.
bool add_indices(Contraction& contraction, std::array<Runs, 3> lists, Axis written) {
  if (!align(lists)) return false;
  for (size_t i = 0; i < lists[0].size(); ++i)
    contraction.indices.push_back({{lists[0][i], lists[1][i]}, lists[2][i].stride, written});
  return true;
}

bool add_matmul_indices(const Graph& graph, Contraction& contraction, const std::array<IndexMap, 2>& maps,
                        const Runs& places) {
  const TensorType& type = graph.type(contraction.product->result());
  const int64_t rows = type.shape[type.rank() - 2], columns = type.shape.back();
  const int64_t batch = type.elements() / (rows * columns);
  const int64_t depth = graph.type(contraction.product->operands[0]).shape.back();
  const auto lhs = by_dimension(maps[0].runs, {batch, rows, depth});
  const auto rhs = by_dimension(maps[1].runs, {batch, depth, columns});
  const auto result = by_dimension(places, {batch, rows, columns});
  const auto absent = [](int64_t size) { return Runs{{.size = size}}; };
  return lhs && rhs && result &&
         add_indices(contraction, {(*lhs)[0], (*rhs)[0], (*result)[0]}, Axis::Batch) &&
         add_indices(contraction, {(*lhs)[1], absent(rows), (*result)[1]}, Axis::Rows) &&
         add_indices(contraction, {absent(columns), (*rhs)[2], (*result)[2]}, Axis::Columns) &&
         add_indices(contraction, {(*lhs)[2], (*rhs)[1], absent(depth)}, Axis::Depth);
}

bool add_product_indices(const Graph& graph, Contraction& contraction, const std::array<IndexMap, 2>& maps,
                         const Runs& places) {
  const Node& product = *contraction.product;
  const Shape& shape = graph.type(product.result()).shape;
  const auto lhs = broadcast_runs(maps[0].runs, graph.type(product.operands[0]).shape, shape);
  const auto rhs = broadcast_runs(maps[1].runs, graph.type(product.operands[1]).shape, shape);
  return lhs && rhs && add_indices(contraction, {*lhs, *rhs, places}, Axis::Batch);
}

// `places` lead from the product's positions to the result's.
std::optional<Contraction> describe(const Graph& graph, const Node& product, const Runs& places,
                                    const TensorType& result) {
  const TensorType &lhs = graph.type(product.operands[0]), &rhs = graph.type(product.operands[1]);
  if (lhs.dtype != rhs.dtype || !is_float(lhs.dtype) || is_float8(lhs.dtype) || lhs.elements() == 0 ||
      rhs.elements() == 0 || (result.dtype != lhs.dtype && result.dtype != arithmetic_type(lhs.dtype)))
    return std::nullopt;
  const std::array maps{map_of(graph, product.operands[0]), map_of(graph, product.operands[1])};
  Contraction contraction{.product = &product,
                          .bases = {maps[0].base, maps[1].base},
                          .offsets = {maps[0].offset, maps[1].offset},
                          .operand_type = lhs.dtype,
                          .result = result};
  const auto add = product.is_matmul() ? add_matmul_indices : add_product_indices;
  return add(graph, contraction, maps, places) ? std::optional(std::move(contraction)) : std::nullopt;
}

// Summing products unrounded only brings the result closer to the exact one. An f16 product may overflow,
// though, and that must show.
bool may_skip_rounding(const Graph& graph, const Node& product) {
  const DType operands = graph.type(product.operands[0]).dtype, result = graph.type(product.result()).dtype;
  if (result != arithmetic_type(operands) && (result != operands || result == DType::F16)) return false;
  if (product.is_matmul()) return product.operands.size() == 2;
  const auto* elementwise = product.as<op::Elementwise>();
  return elementwise && *elementwise == op::Elementwise{Fn::Mul, arithmetic_type(operands)};
}

// The product under the sum's views, if nothing else reads it and all carry the sum's mark.
const Node* product_under(const Graph& graph, const Node& sum, const std::vector<int>& uses) {
  for (const Node* node = &sum;;) {
    const ValueId value = node->operands[0];
    node = graph.producer(value);
    if (!node || uses[value] != 1 || node->recompute != sum.recompute) return nullptr;
    if (node->kind() == OpKind::View) continue;
    const bool multiplies = node->is_matmul() || node->as<op::Elementwise>();
    return multiplies && may_skip_rounding(graph, *node) ? node : nullptr;
  }
}

// A view counts as a sum over nothing.
std::optional<Contraction> summed_product(const Graph& graph, const Node& sum, const std::vector<int>& uses) {
  const Node* product = product_under(graph, sum, uses);
  const ValueId summed = sum.kind() == OpKind::View ? sum.result() : sum.operands[0];
  const TensorType &terms = graph.type(summed), &result = graph.type(sum.result());
  if (!product || terms.elements() == 0 || terms.elements() != graph.type(product->result()).elements())
    return std::nullopt;
  const IndexMap map = map_of(graph, summed);
  const std::optional<Runs> spread = broadcast_runs({{result.elements(), 1, 1}}, result.shape, terms.shape);
  if (map.base != product->result() || !spread) return std::nullopt;
  std::array lists{map.runs, *spread};
  if (!align(lists)) return std::nullopt;

  // The views must only reorder the product. Its runs, innermost first, then give each position's place.
  Runs places;
  for (int64_t inner = 1; inner < terms.elements(); inner *= places.front().size) {
    const auto next = std::ranges::find(lists[0], inner, &Run::stride);
    if (next == lists[0].end()) return std::nullopt;
    places.insert(places.begin(), lists[1][next - lists[0].begin()]);
  }
  return describe(graph, *product, places, result);
}

}  // namespace

std::optional<Contraction> contraction_ending_at(const Graph& graph, const Node& node,
                                                 const std::vector<int>& uses) {
  if (node.is_matmul()) {
    const TensorType& type = graph.type(node.result());
    return describe(graph, node, {{type.elements(), 1, 1}}, type);
  }
  const auto* reduce = node.as<op::Reduce>();
  return node.kind() == OpKind::View || (reduce && reduce->combine == Combine::Sum)
             ? summed_product(graph, node, uses)
             : std::nullopt;
}

double count_of(const Indices& indices) {
  double count = 1;
  for (const Index& index : indices) count *= static_cast<double>(index.size());
  return count;
}

Runs runs_of(const Indices& indices, int side) {
  Runs runs;
  for (const Index& index : indices) runs.push_back(index.runs[side]);
  return runs;
}

Indices joined(std::initializer_list<Indices> parts) {
  Indices all;
  for (const Indices& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace cutline::contractions
