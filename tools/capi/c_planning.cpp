#include "c_boundary.h"
#include "passes/report/call_order.h"
#include "runtime/files.h"

using namespace cutline;
using namespace cutline::capi;

// NOLINTBEGIN(readability-identifier-naming): the C header names these.
struct cutline_error {
  int32_t kind;
  std::string message;
};

struct cutline_graph {
  std::shared_ptr<const Trace> trace;
};
// NOLINTEND(readability-identifier-naming)

namespace {

// For when not even an error can be allocated. Its message is short enough to need no memory.
cutline_error* no_memory() {
  static cutline_error error{CUTLINE_SYSTEM_ERROR, "out of memory"};
  return &error;
}

CutOptions parse_options(std::span<const char* const> texts) {
  CutOptions options;
  for (const char* given : texts) set_option(options, required(given, "options[i]"));
  return options;
}

void list_names(cutline_plan& handle) {
  const Plan& plan = handle.plan;
  const CutSummary summary = summarize(plan);
  for (const SavedValue& value : summary.saved) handle.lists[CUTLINE_SAVED].texts.push_back(value.name);
  for (const std::string& view : summary.saved_views) handle.lists[CUTLINE_SAVED].texts.push_back(view);
  for (const RecomputedNode& node : summary.recomputed)
    handle.lists[CUTLINE_RECOMPUTED].texts.push_back(node.origin.name);
  handle.lists[CUTLINE_FORWARD_ORDER].texts = call_order(plan.graph, plan.schedule.forward);
  handle.lists[CUTLINE_BACKWARD_ORDER].texts = call_order(plan.graph, plan.schedule.backward);
  for (auto& [texts, pointers] : handle.lists) {
    for (const std::string& text : texts) pointers.push_back(text.c_str());
  }
}

}  // namespace

cutline_error* cutline::capi::current_error(const char* function) noexcept {
  const auto make = [function](int32_t kind, const char* message) {
    return std::make_unique<cutline_error>(cutline_error{kind, fmt::format("{}: {}", function, message)})
        .release();
  };
  try {
    try {
      throw;
    } catch (const UserError& error) {
      return make(CUTLINE_USER_ERROR, error.what());
    } catch (const BudgetError& error) {
      return make(CUTLINE_BUDGET_ERROR, error.what());
    } catch (const SystemError& error) {
      return make(CUTLINE_SYSTEM_ERROR, error.what());
    } catch (const std::bad_alloc&) {
      return no_memory();
    } catch (const std::exception& error) {
      return make(CUTLINE_INTERNAL_ERROR, error.what());
    }
  } catch (...) {
    return no_memory();
  }
}

const char* cutline_version() { return version(); }

int32_t cutline_error_kind(const cutline_error* error) { return error ? error->kind : 0; }

const char* cutline_error_message(const cutline_error* error) { return error ? error->message.c_str() : ""; }

void cutline_error_free(cutline_error* error) {
  if (error != no_memory()) delete error;
}

cutline_error* cutline_graph_load(const char* path, cutline_graph** graph) {
  return guarded(__func__, [&] {
    required(graph, "graph");
    *graph = new cutline_graph{std::make_shared<Trace>(read_trace(required(path, "path")))};
  });
}

cutline_error* cutline_graph_parse(const char* text, size_t length, cutline_graph** graph) {
  return guarded(__func__, [&] {
    required(graph, "graph");
    *graph =
        new cutline_graph{std::make_shared<Trace>(parse_trace({required(text, "text"), length}, "graph"))};
  });
}

cutline_error* cutline_graph_save(const cutline_graph* graph, const char* path) {
  return guarded(__func__,
                 [&] { write_file(required(path, "path"), write_trace(*required(graph, "graph")->trace)); });
}

void cutline_graph_free(cutline_graph* graph) { delete graph; }

cutline_error* cutline_partition(const cutline_graph* graph, const char* const* options, size_t count,
                                 cutline_plan** plan) {
  return guarded(__func__, [&] {
    required(plan, "plan");
    auto handle = std::make_unique<cutline_plan>();
    handle->trace = required(graph, "graph")->trace;
    handle->plan = plan_step(*handle->trace, parse_options(span_of(options, count, "options")));
    handle->json = plan_json(handle->plan);
    list_names(*handle);
    *plan = handle.release();
  });
}

int64_t cutline_plan_saved_bytes(const cutline_plan* plan) {
  return plan ? plan->plan.totals.saved_bytes : 0;
}

int64_t cutline_plan_peak_bytes(const cutline_plan* plan) { return plan ? plan->plan.totals.peak_bytes : 0; }

const char* cutline_plan_json(const cutline_plan* plan) { return plan ? plan->json.c_str() : ""; }

const char* const* cutline_plan_names(const cutline_plan* plan, int32_t list, size_t* count) {
  const bool exists = plan && list >= 0 && list < std::ssize(plan->lists);
  return lend(exists ? &plan->lists[list].pointers : nullptr, count);
}

void cutline_plan_free(cutline_plan* plan) { delete plan; }
