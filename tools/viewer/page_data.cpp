#include "tools/viewer/page_data.h"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "compiler/format/json_file.h"
#include "passes/compile/task_code.h"
#include "passes/cut/costs.h"
#include "passes/report/chunk_report.h"
#include "passes/report/explain.h"

namespace cutline::viewer {
namespace {

// A JSON string with no "<", so that it cannot end the script element that holds it.
std::string literal(std::string_view text) {
  std::string safe;
  for (const char letter : json_quoted(text))
    safe += letter == '<' ? std::string_view("\\u003c") : std::string_view(&letter, 1);
  return safe;
}

template <typename Range>
std::string list(const Range& items) {
  return fmt::format("[{}]", fmt::join(items, ","));
}

template <typename T>
int add_once(std::vector<T>& items, const T& item) {
  const auto index = std::ranges::find(items, item) - items.begin();
  if (index == std::ssize(items)) items.push_back(item);
  return static_cast<int>(index);
}

std::string json_of(const Totals& totals) {
  return fmt::format(
      R"({{"peak":{},"saved":{},"forwardFlops":{},"recomputedFlops":{},"traffic":{},"launches":{},"seconds":{},)"
      R"("host":{},"stalled":{}}})",
      totals.peak_bytes, totals.saved_bytes, totals.forward_flops, totals.recomputed_flops,
      totals.traffic_bytes, totals.launches, totals.seconds, totals.memory.host, totals.stalled_seconds);
}

// Those that differ from the defaults, by their command-line names.
std::string json_of(const CutOptions& options) {
  std::vector<std::string> members;
  const auto add = [&](std::string_view name, const auto& value) {
    members.push_back(fmt::format(R"("{}":{})", name, value));
  };
  if (options.peak_memory == kSmallestPeak) {
    add("peak-memory", literal("min"));
  } else if (options.peak_memory) {
    add("peak-memory", *options.peak_memory);
  }
  if (options.saved_bytes) add("saved-bytes", *options.saved_bytes);
  if (options.host_memory > 0) add("host-memory", options.host_memory);
  if (options.model == CutModel::Pytorch) add("model", literal("pytorch"));
  if (options.objective == Objective::Flops) add("objective", literal("flops"));
  if (options.distance_base) add("distance-base", *options.distance_base);
  if (!options.device.empty()) add("device", literal(options.device));
  if (options.target) add("target", literal(name_of(*options.target)));
  if (!options.rewrite) add("no-rewrite", true);
  if (!options.chunk) add("no-chunk", true);
  return fmt::format("{{{}}}", fmt::join(members, ","));
}

std::string json_of(const std::vector<Transfer>& transfers) {
  std::vector<std::string> rows;
  rows.reserve(transfers.size());
  for (const Transfer& transfer : transfers) {
    rows.push_back(fmt::format("[{},{},{},{},{},{:.7g},{:.7g},{:.7g}]", transfer.lifetime,
                               int{transfer.pass == Pass::Forward}, transfer.freed, transfer.issued,
                               transfer.awaited, transfer.begins, transfer.ends, transfer.stall));
  }
  return list(rows);
}

// Adds one plan's rows to the tables.
class PlanWriter {
 public:
  PlanWriter(const Plan& plan, Tables& tables, bool with_code)
      : plan_(plan),
        graph_(plan.graph),
        reasons_(plan),
        problem_(reasons_.problem()),
        tables_(tables),
        with_code_(with_code),
        node_rows_(graph_.nodes.size(), kNone),
        tensor_rows_(graph_.values.size(), kNone),
        in_forward_(graph_.nodes.size()) {
    for (const NodeId id : plan.schedule.forward) in_forward_[id] = true;
  }

  std::string schedule() {
    std::vector<int64_t> buffers;
    std::vector<std::vector<int>> writes(plan_.step.tasks.size());
    for (const Lifetime& lifetime : plan_.step.lifetimes) {
      const bool named = lifetime.value != kNone;
      const int row = named ? tensor(lifetime.value) : kNone;
      const bool explained = lifetime.use == BufferUse::Recomputed;
      buffers.insert(buffers.end(),
                     {row, lifetime.bytes - (named ? problem_.bytes[lifetime.value] : 0), lifetime.first,
                      lifetime.last - lifetime.first, static_cast<int>(lifetime.use), lifetime.overwrites,
                      explained ? note(lifetime.value) : kNone});
      const bool in_place = lifetime.overwrites != kNone;
      if (named) {
        writes[lifetime.first].insert(
            writes[lifetime.first].end(),
            {row, in_place ? tensor(plan_.step.lifetimes[lifetime.overwrites].value) : kNone});
      }
    }
    std::vector<int> kernels;
    kernels.reserve(writes.size());
    for (TaskId task = 0; task < std::ssize(writes); ++task) kernels.push_back(kernel(task, writes[task]));
    return fmt::format(R"({{"kernels":{},"buffers":{},"saved":{},"copies":{}}})", list(kernels),
                       list(buffers), list(saved()), json_of(plan_.step.transfers));
  }

 private:
  int node(NodeId id) {
    if (node_rows_[id] != kNone) return node_rows_[id];
    const Node& node = graph_.nodes[id];
    const std::string name = graph_.origin_name(node);
    const Origin origin = node.origin == kNone ? Origin{.op = name} : graph_.origins[node.origin];
    return node_rows_[id] = tables_.nodes.add(fmt::format("[{},{},{},{}]", literal(name), literal(origin.op),
                                                          literal(origin.scope), literal(origin.source)));
  }

  int tensor(ValueId value) {
    if (tensor_rows_[value] != kNone) return tensor_rows_[value];
    const TensorType& type = graph_.type(problem_.known_as[value]);
    const int maker = problem_.is_input(value) ? kNone : node(problem_.producer(value));
    return tensor_rows_[value] = tables_.tensors.add(
               fmt::format(R"([{},"{}",{},{},{}])", literal(problem_.name_of(value)), name_of(type.dtype),
                           list(type.shape), problem_.bytes[value], maker));
  }

  int note(ValueId value) {
    const Reason reason = reasons_.of(value);
    std::vector<std::string> readers;
    for (const std::string& reader : reason.backward_readers) add_once(readers, literal(reader));
    return tables_.notes.add(fmt::format("[{},{}]", tables_.texts.add(literal(reason.text)), list(readers)));
  }

  int kernel(TaskId id, const std::vector<int>& writes) {
    const Task& task = plan_.step.tasks[id];
    // A run is twice a node's row, plus one if forward has already run it.
    std::vector<int> runs, reads;
    std::vector<std::string> links;
    std::map<NodeId, int> run_of;
    for (const NodeId member : task.nodes) {
      const int run = add_once(runs, 2 * node(member) + (task.pass == Pass::Backward && in_forward_[member]));
      run_of[member] = run;
      for (const ValueId operand : problem_.reads[member]) {
        const auto source = run_of.find(problem_.producer(operand));
        if (source == run_of.end()) {
          add_once(reads, tensor(operand));
        } else if (source->second != run) {
          add_once(links, fmt::format("[{},{}]", source->second, run));
        }
      }
    }
    const int row = tables_.kernels.add(fmt::format(
        "[{},{},{},{},{},{},{},{},{},{},{:.4g}]", static_cast<int>(task.kind),
        int{task.pass == Pass::Backward}, list(runs), list(links), list(reads), list(writes), task.bytes_read,
        task.bytes_written, task.matrix_flops, task.launches, seconds_of(task, graph_, plan_.device)));
    if (row == std::ssize(tables_.code)) tables_.code.push_back(code(id));
    return row;
  }

  std::string code(TaskId task) {
    if (!with_code_) return "[]";
    if (!code_) code_.emplace(graph_, plan_.schedule, plan_.hardware());
    std::vector<int> texts;
    for (const std::string& text : code_->of(task)) texts.push_back(tables_.texts.add(literal(text)));
    return list(texts);
  }

  // What a chain of type conversions and copies starts from.
  ValueId before_conversions(ValueId value) const {
    while (const auto* elementwise = graph_.produced_by<op::Elementwise>(value)) {
      if (elementwise->fn != Fn::Convert) break;
      const ValueId source = problem_.storage[graph_.producer(value)->operands[0]];
      if (source == kNone || graph_.type(source).elements() != graph_.type(value).elements()) break;
      value = source;
    }
    return value;
  }

  // A tensor, its note, and its twin: another saved tensor that holds the same value in a different type.
  std::vector<int> saved() {
    std::map<ValueId, std::vector<ValueId>> copies;
    for (const ValueId value : plan_.saved) copies[before_conversions(value)].push_back(value);
    std::vector<int> rows;
    for (const ValueId value : plan_.saved) {
      const std::vector<ValueId>& others = copies[before_conversions(value)];
      const auto twin = std::ranges::find_if(
          others, [&](ValueId other) { return graph_.type(other).dtype != graph_.type(value).dtype; });
      rows.insert(rows.end(), {tensor(value), note(value), twin == others.end() ? kNone : tensor(*twin)});
    }
    return rows;
  }

  const Plan& plan_;
  const Graph& graph_;
  const Reasons reasons_;
  const CutProblem& problem_;
  Tables& tables_;
  bool with_code_;
  // Made on demand, since most plans bring few new kernels, and some none.
  std::optional<TaskCode> code_;
  std::vector<int> node_rows_, tensor_rows_;
  std::vector<bool> in_forward_;
};

}  // namespace

int Rows::add(std::string row) {
  const auto [entry, fresh] = numbers_.try_emplace(std::move(row), size());
  if (fresh) rows_.push_back(&entry->first);
  return entry->second;
}

std::string Rows::json() const {
  std::string text = "[";
  for (const std::string* row : rows_) text.append(text.size() > 1 ? "," : "").append(*row);
  return text + "]";
}

PageData::PageData(const Plan& chosen, bool with_code)
    : name_(chosen.graph.name), device_(chosen.device.name), with_code_(with_code) {
  add(PlanRole::Chosen, chosen);
}

void PageData::add(PlanRole role, const Plan& plan) {
  constexpr std::string_view kRoles[] = {"chosen", "everything", "pytorch", "frontier", "base"};
  const int schedule = tables_.schedules.add(PlanWriter(plan, tables_, with_code_).schedule());
  const std::string remarks =
      chunked_section(plan.chunks.chunked, /*all=*/false) + kept_whole_lines(plan.chunks.kept_whole);
  plans_.push_back(
      fmt::format(R"({{"role":"{}","options":{},"base":{},"totals":{},"schedule":{},"remarks":{}}})",
                  kRoles[static_cast<int>(role)], json_of(plan.options), plan.options.base(),
                  json_of(plan.totals), schedule, tables_.texts.add(literal(remarks))));
}

std::string PageData::tables_json() const {
  return fmt::format(
      R"({{"name":{},"device":{},"plans":{},"nodes":{},"tensors":{},"kernels":{},"code":{},"notes":{},"texts":{}}})",
      literal(name_), literal(device_), list(plans_), tables_.nodes.json(), tables_.tensors.json(),
      tables_.kernels.json(), list(tables_.code), tables_.notes.json(), tables_.texts.json());
}

}  // namespace cutline::viewer
