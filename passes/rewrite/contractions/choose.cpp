#include "passes/rewrite/contractions/choose.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "compiler/ir/rewriter.h"
#include "passes/rewrite/contractions/forms.h"

namespace cutline::contractions {
namespace {

// The bound on a tensor's elements, which holds for a product that is never stored too.
constexpr double kMostProducts = 0x1p44;

struct Decision {
  Contraction contraction;
  // Nothing, to leave the nodes as they are.
  std::variant<std::monostate, LibraryForm, FusedForm> form;
  std::string note;
};

// A view that the caller wants row-major takes a copy, unless the contraction under it writes that order.
std::vector<bool> find_row_major_results(const Graph& graph) {
  std::vector<bool> wanted(graph.values.size());
  for (const auto* results : {&graph.outputs, &graph.gradients}) {
    for (const NamedValue& result : *results)
      wanted[result.value] =
          result.strides.empty() || is_row_major(graph.type(result.value).shape, result.strides);
  }
  return wanted;
}

double multiply_adds(const LibraryForm& form) {
  return count_of(joined({form.batch, form.rows, form.columns, form.depth}));
}

std::string sizes_in_words(const LibraryForm& form) {
  const std::string batch = form.batch.empty() ? "" : fmt::format("{:.0f} of ", count_of(form.batch));
  return fmt::format("{0}[{1:.0f}, {2:.0f}] x [{2:.0f}, {3:.0f}]", batch, count_of(form.rows),
                     count_of(form.depth), count_of(form.columns));
}

std::string library_note(const LibraryForm& form, std::string_view other, double other_seconds) {
  return fmt::format("{} is {} matmul: predicted {}, against {} {}", sizes_in_words(form),
                     form.batch.empty() ? "one" : "a batched", format_seconds(form.seconds),
                     format_seconds(other_seconds), other);
}

std::string fused_note(const FusedForm& form, const LibraryForm& library) {
  return fmt::format("{} is a fused multiply and sum{}: predicted {}, against {} as a matmul",
                     sizes_in_words(library),
                     form.repacked[0] || form.repacked[1] ? " of repacked operands" : "",
                     format_seconds(form.seconds), format_seconds(library.seconds));
}

class Chooser {
 public:
  Chooser(const Graph& graph, const Device& device) : graph_(graph), device_(device) {}

  Decision decide(const Node& node, Contraction contraction) const {
    Decision decision{std::move(contraction)};
    const Contraction& found = decision.contraction;
    const LibraryForm library = best_library_form(graph_, found, device_);
    const FusedForm fused = best_fused_form(found, device_);
    if (found.product->is_matmul()) {
      decide_for_matmul(node, library, fused, decision);
    } else {
      decide_for_product(node, library, fused, decision);
    }
    widen(node, decision);
    return decision;
  }

  // The user left the form to us, and so is told of it even if nothing changes here.
  bool is_einsum(const Node& node) const {
    if (node.origin == kNone) return false;
    const std::string& op = graph_.origins[node.origin].op;
    return op.starts_with("einsum") || op.starts_with("bilinear") || op.starts_with("tensordot");
  }

 private:
  void widen(const Node& node, Decision& decision) const {
    std::optional<LibraryForm> form;
    if (const auto* chosen = std::get_if<LibraryForm>(&decision.form)) form = *chosen;
    if (decision.form.index() == 0 && node.is_matmul())
      form = written_form(graph_, decision.contraction, device_);
    const std::optional<LibraryForm> wide = form ? widened(*form, device_) : std::nullopt;
    if (!wide) return;
    decision.form = *wide;
    decision.note =
        sizes_in_words(*form) + " is a matmul made transposed, since its rows are shorter than a vector";
  }

  // A few matrices stay with the library unless more is at stake than the launches of a call and its copies.
  double least_gain(const LibraryForm& written) const {
    constexpr double kManyMatrices = 16, kLaunches = 4;
    return count_of(written.batch) < kManyMatrices ? CostModel(device_).launching(kLaunches) : 0;
  }

  void decide_for_matmul(const Node& node, const LibraryForm& library, const FusedForm& fused,
                         Decision& decision) const {
    const LibraryForm written = written_form(graph_, decision.contraction, device_);
    const bool fuses = fused.seconds < std::min(library.seconds, written.seconds - least_gain(written)) &&
                       count_of(decision.contraction.indices) <= kMostProducts;
    // Any other regrouping could only spare a copy, which other matmuls may need anyway.
    const bool folds =
        count_of(library.batch) < count_of(written.batch) || multiply_adds(library) < multiply_adds(written);
    if (fuses) {
      decision.form = fused;
      decision.note = fused_note(fused, library);
    } else if (folds && library.seconds <= written.seconds) {
      decision.form = library;
      decision.note = library_note(library, "as " + sizes_in_words(written), written.seconds);
    } else if (is_einsum(node)) {
      decision.note = library_note(written, "as a fused multiply and sum", fused.seconds);
    }
  }

  // ATen sums products in a cascade, whereas a library runs down a small result's whole depth in one chain.
  bool would_lose_accuracy(const Node& node, const LibraryForm& library, const Decision& decision) const {
    constexpr double kLongestChain = 256, kSmallResult = 256;
    return !is_einsum(node) && !is_half(decision.contraction.operand_type) &&
           count_of(library.depth) > kLongestChain &&
           count_of(library.rows) * count_of(library.columns) <= kSmallResult;
  }

  void decide_for_product(const Node& node, const LibraryForm& library, const FusedForm& fused,
                          Decision& decision) const {
    // Scaled sums and row-wise dots are no matmuls, and gain from fusing with their neighbours.
    const auto in_both = [](const Index& index) { return index.is_in(0) && index.is_in(1); };
    const bool is_matmul = !(library.rows.empty() && library.columns.empty()) && !library.depth.empty() &&
                           std::ranges::all_of(library.depth, in_both);
    if (is_matmul && library.seconds < fused.seconds && !would_lose_accuracy(node, library, decision)) {
      decision.form = library;
      decision.note = library_note(library, "as a fused multiply and sum", fused.seconds);
      return;
    }
    const bool rearranges = is_matmul && !library.rows.empty() && !library.columns.empty();
    if (rearranges || (is_matmul && (fused.repacked[0] || fused.repacked[1]))) decision.form = fused;
    if (decision.form.index() != 0 || is_einsum(node)) decision.note = fused_note(fused, library);
  }

  const Graph& graph_;
  const Device& device_;
};

// All that the choice for a plain matmul goes by.
std::vector<int64_t> signature_of(const Contraction& contraction) {
  std::vector<int64_t> numbers = contraction.result.shape;
  numbers.insert(numbers.end(), {static_cast<int64_t>(contraction.operand_type),
                                 static_cast<int64_t>(contraction.result.dtype), contraction.result.rank()});
  for (const Index& index : contraction.indices) {
    const auto& [left, right] = index.runs;
    numbers.insert(numbers.end(), {index.size(), left.stride, left.step, right.stride, right.step,
                                   index.place, static_cast<int64_t>(index.written)});
  }
  return numbers;
}

// Last to first, so that a sum can take the matmul under it along.
std::map<NodeId, Decision> decide_all(const Graph& graph, const Device& device, OriginId first_origin) {
  const std::vector<int> uses = count_uses(graph);
  const std::vector<bool> row_major = find_row_major_results(graph);
  const Chooser chooser(graph, device);
  std::map<NodeId, Decision> decisions;
  std::vector<bool> absorbed(graph.nodes.size());
  // Equal layers have equal matmuls, and nearly all stay as they are.
  std::set<std::vector<int64_t>> unremarkable;
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const Node& node = graph.nodes[id];
    if (absorbed[id] || (node.kind() == OpKind::View && !row_major[node.result()])) continue;
    std::optional<Contraction> contraction = contraction_ending_at(graph, node, uses);
    if (!contraction || contraction->product->origin < first_origin) continue;
    const bool is_plain = node.is_matmul() && !chooser.is_einsum(node);
    std::vector<int64_t> signature = signature_of(*contraction);
    if (is_plain && unremarkable.contains(signature)) continue;
    Decision decision = chooser.decide(node, *std::move(contraction));
    if (is_plain && decision.note.empty()) unremarkable.insert(std::move(signature));
    const Node* product = decision.contraction.product;
    const bool changes = decision.form.index() != 0;
    if (changes) absorbed[product - graph.nodes.data()] = true;
    const bool is_judged_later = !changes && product != &node && product->is_matmul();
    if (!decision.note.empty() && !is_judged_later) decisions.emplace(id, std::move(decision));
  }
  return decisions;
}

Graph with_forms(const Graph& graph, const std::map<NodeId, Decision>& decisions) {
  Rewriter rewriter(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const auto entry = decisions.find(id);
    if (entry == decisions.end() || entry->second.form.index() == 0) {
      rewriter.keep(node);
      continue;
    }
    Contraction contraction = entry->second.contraction;
    for (ValueId& base : contraction.bases) base = rewriter[base];
    const ValueId bias = node.operands.size() > 2 ? rewriter[node.operands[2]] : kNone;
    Builder& builder = rewriter.at(node);
    const auto* library = std::get_if<LibraryForm>(&entry->second.form);
    rewriter.replace(node.result(),
                     library ? build(builder, contraction, *library, bias)
                             : build(builder, contraction, std::get<FusedForm>(entry->second.form), bias));
  }
  return without_dead_nodes(rewriter.finish());
}

}  // namespace

Graph choose_forms(Graph graph, const Device& device, ContractionNotes& notes, OriginId first_origin) {
  const std::map<NodeId, Decision> decisions = decide_all(graph, device, first_origin);
  if (decisions.empty()) return graph;
  const std::vector<bool> late = depends_on_tangent(graph);
  for (const auto& [id, decision] : decisions) {
    const Node& node = graph.nodes[id];
    notes.push_back({graph.origin_name(node), (late[node.result()] ? "in backward, " : "") + decision.note});
  }
  const auto changes = [](const auto& entry) { return entry.second.form.index() != 0; };
  if (std::ranges::none_of(decisions, changes)) return graph;
  return with_forms(graph, decisions);
}

}  // namespace cutline::contractions
