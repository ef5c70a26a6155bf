#include "passes/rewrite/chunk/row_loop.h"

namespace cutline::chunk {

bool gives(const Graph& graph, const Split& made, ValueId value, const Piece& wanted) {
  return made.flow == Flow::ByRows && wanted.rows == made.rows &&
         element_count(wanted.shape) == graph.type(value).elements();
}

bool rows_agree(const Graph& graph, const RowLoop& loop) {
  for (const auto& [id, split] : loop.nodes) {
    for (size_t i = 0; i < split.operands.size(); ++i) {
      const ValueId operand = graph.nodes[id].operands[i];
      const auto made = loop.nodes.find(graph.values[operand].producer);
      if (made != loop.nodes.end() && !gives(graph, made->second, operand, split.operands[i])) return false;
    }
  }
  return true;
}

NodeId take_marks(const Graph& graph, RowLoop& loop) {
  NodeId keeper = kNone;
  for (const auto& [id, split] : loop.nodes) {
    // A loop's results would lose that mark.
    if (graph.offload(graph.nodes[id]) != Offload::Free) return id;
    const Recompute mark = graph.nodes[id].recompute;
    if (mark == Recompute::Never || (mark == Recompute::Avoid && keeper == kNone)) keeper = id;
  }
  for (const ValueId value : loop.exports) {
    if (wants_recomputing(*graph.producer(value)))
      loop.mark = std::max(loop.mark, graph.producer(value)->recompute);
  }
  if (keeper == kNone || loop.mark != Recompute::Free) return keeper;
  loop.mark = graph.nodes[keeper].recompute;
  return kNone;
}

}  // namespace cutline::chunk
