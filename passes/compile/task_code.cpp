#include "passes/compile/task_code.h"

#include <algorithm>

#include <fmt/format.h>

namespace cutline {
namespace {

std::string to_text(const action::Matmul& matmul) {
  std::string text = fmt::format("library matmul{}{}\n", matmul.bias ? ", with bias" : "",
                                 matmul.accumulate ? ", accumulating" : "");
  for (const auto& [name, tensor] :
       {std::pair("lhs", &matmul.lhs), std::pair("rhs", &matmul.rhs), std::pair("result", &matmul.result)})
    text +=
        fmt::format("  {}: {}, strides {}\n", name, to_string(tensor->type), fmt::join(tensor->strides, " "));
  return text;
}

bool uses_float8(const Graph& graph, const Node& node) {
  const auto is_narrow = [&](ValueId value) { return is_float8(graph.type(value).dtype); };
  return std::ranges::any_of(node.operands, is_narrow) || std::ranges::any_of(node.results, is_narrow);
}

}  // namespace

TaskCode::TaskCode(const Graph& graph, const Schedule& schedule, const Hardware& hardware)
    : facts_(graph, hardware),
      step_(fuse_step(facts_, schedule)),
      writer_(facts_, step_, assign_buffers(facts_, step_, buffer_bytes_), tables_) {}

std::vector<std::string> TaskCode::of(TaskId task) {
  for (const NodeId id : step_.plan.tasks[task].nodes) {
    if (uses_float8(facts_.graph, facts_.graph.nodes[id]))
      return {"8-bit floats can be planned for but not compiled\n"};
  }
  std::vector<Action> actions;
  writer_.write(task, actions);
  std::vector<std::string> texts;
  append(actions, texts);
  return texts;
}

void TaskCode::append(const std::vector<Action>& actions, std::vector<std::string>& texts) const {
  for (const Action& each : actions) {
    if (const auto* launch = std::get_if<action::Launch>(&each.what)) {
      texts.push_back(to_text(tables_.kernels()[launch->kernel]));
    } else if (const auto* matmul = std::get_if<action::Matmul>(&each.what)) {
      texts.push_back(to_text(*matmul));
    } else if (const auto* call = std::get_if<action::External>(&each.what)) {
      texts.push_back(fmt::format("the framework's own {}\n", call->op));
    } else if (const auto* loop = std::get_if<action::Loop>(&each.what)) {
      texts.push_back(fmt::format("repeat {} times\n", loop->trips));
      append(loop->body, texts);
      texts.emplace_back("end of repeat\n");
    }
  }
}

}  // namespace cutline
