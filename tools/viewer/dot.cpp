#include "tools/viewer/dot.h"

#include <set>

#include <fmt/core.h>

#include "compiler/format/words.h"
#include "passes/report/summary.h"

namespace cutline::viewer {
namespace {

// Graphviz refuses a string of more than 16 kB.
constexpr size_t kLongestName = 500;

// For use between quotes. Graphviz reads backslash escapes and HTML entities there.
std::string escaped(std::string_view text) {
  size_t end = std::min(text.size(), kLongestName);
  while (end > 0 && end < text.size() && (text[end] & 0xc0) == 0x80) --end;
  std::string safe;
  for (const char letter : printable(text.substr(0, end))) {
    if (letter == '"' || letter == '\\') safe += '\\';
    safe += letter;
    if (letter == '&') safe += "amp;";
  }
  return end < text.size() ? safe + "..." : safe;
}

// How a value that crosses the cut is drawn. Its box's name starts with the word.
struct Crossing {
  std::string_view word, fill, line;
};

constexpr Crossing kSaved{"saved", "#fbe3ad", "#e69f00"}, kOffloaded{"offloaded", "#e2dcfc", "#785ef0"};

std::string style_of_edge(std::string_view from, std::string_view to) {
  for (const Crossing& crossing : {kSaved, kOffloaded}) {
    if (from.starts_with(crossing.word) || to.starts_with(crossing.word))
      return fmt::format(" [color=\"{}\", penwidth=2]", crossing.line);
  }
  return "";
}

class DotWriter {
 public:
  explicit DotWriter(const Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        problem_(graph_, !plan.options.rewrites()),
        sources_(graph_.values.size()),
        in_forward_(graph_.nodes.size()) {}

  std::string write() {
    text_ = fmt::format(
        "digraph step {{\n  label=\"{}\"; labelloc=t; fontname=Helvetica; newrank=true;\n"
        "  node [shape=box, style=\"rounded,filled\", fontname=Helvetica, fontsize=11];\n"
        "  edge [color=\"#7b8494\"];\n",
        escaped(graph_.name));
    write_pass(Pass::Forward, "forward");
    write_cut();
    write_pass(Pass::Backward, "backward");
    for (const auto& [from, to] : edges_)
      text_ += fmt::format("  {} -> {}{};\n", from, to, style_of_edge(from, to));
    if (!plan_.step.transfers.empty()) {
      text_ += fmt::format(
          "  legend [label=\"offloaded values wait in host memory\", shape=note, style=filled, "
          "fillcolor=\"{}\", color=\"{}\"];\n",
          kOffloaded.fill, kOffloaded.line);
    }
    return text_ + "}\n";
  }

 private:
  void write_pass(Pass pass, std::string_view name) {
    text_ += fmt::format("  subgraph cluster_{0} {{\n    label={0}; color=\"#c5cad3\";\n", name);
    for (TaskId id = 0; id < std::ssize(plan_.step.tasks); ++id) {
      const Task& task = plan_.step.tasks[id];
      if (task.pass != pass) continue;
      const bool fused = task.kind == TaskKind::Fused;
      if (fused) {
        text_ +=
            fmt::format("    subgraph cluster_kernel{} {{ label=\"reads {}, writes {}\"; style=rounded;\n",
                        id, format_size(task.bytes_read), format_size(task.bytes_written));
      }
      write_nodes(id, task);
      if (fused) text_ += "    }\n";
    }
    text_ += "  }\n";
  }

  // One box for each of the user's nodes that has a part in the task.
  void write_nodes(TaskId id, const Task& task) {
    std::set<std::string> boxes;
    for (const NodeId member : task.nodes) {
      const Node& node = graph_.nodes[member];
      const bool again = task.pass == Pass::Backward && in_forward_[member];
      if (task.pass == Pass::Forward) in_forward_[member] = true;
      const std::string box = fmt::format("k{}_{}{}", id, node.origin + 1, again ? "_again" : "");
      if (boxes.insert(box).second) {
        text_ += fmt::format(
            "      {} [label=\"{}\\n{}{}\", fillcolor=\"{}\"];\n", box, escaped(graph_.origin_name(node)),
            escaped(node.origin == kNone ? name_of(node.op) : graph_.origins[node.origin].op),
            again ? ", recomputed" : "",
            again                        ? "#f3d9e8"
            : task.pass == Pass::Forward ? "#d9ecf9"
                                         : "#d2efe4");
      }
      for (const ValueId operand : problem_.reads[member]) {
        if (!sources_[operand].empty() && sources_[operand] != box) edges_.emplace(sources_[operand], box);
      }
      for (const ValueId result : node.results) sources_[result] = box;
    }
  }

  void write_cut() {
    for (const SavedValue& saved : summarize(problem_, plan_).saved) {
      const auto& [word, fill, line] = saved.is_offloaded ? kOffloaded : kSaved;
      const std::string box = fmt::format("{}{}", word, saved.value);
      text_ += fmt::format("  {} [label=\"{}: {}\\n{}, {}\", fillcolor=\"{}\", color=\"{}\"];\n", box, word,
                           escaped(saved.name), to_string(saved.type), format_size(saved.bytes), fill, line);
      if (!sources_[saved.value].empty()) edges_.emplace(sources_[saved.value], box);
      sources_[saved.value] = box;
    }
  }

  const Plan& plan_;
  const Graph& graph_;
  const CutProblem problem_;
  // For each value, the box that last gave it.
  std::vector<std::string> sources_;
  std::vector<bool> in_forward_;
  std::set<std::pair<std::string, std::string>> edges_;
  std::string text_;
};

}  // namespace

std::string to_dot(const Plan& plan) { return DotWriter(plan).write(); }

}  // namespace cutline::viewer
