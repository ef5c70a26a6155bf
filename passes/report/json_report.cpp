#include "passes/report/json_report.h"

#include <nlohmann/json.hpp>

#include "passes/report/chunk_report.h"
#include "passes/report/link_report.h"

namespace cutline {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const Totals& totals) {
  return {{"saved_bytes", totals.saved_bytes},     {"peak_bytes", totals.peak_bytes},
          {"forward_flops", totals.forward_flops}, {"recomputed_flops", totals.recomputed_flops},
          {"traffic_bytes", totals.traffic_bytes}, {"launches", totals.launches},
          {"predicted_seconds", totals.seconds},   {"forward_peak_bytes", totals.memory.forward_peak},
          {"held_bytes", totals.memory.held},      {"backward_peak_bytes", totals.memory.backward_peak},
          {"host_bytes", totals.memory.host},      {"unhidden_seconds", totals.stalled_seconds}};
}

Json json_of(const std::vector<SavedValue>& values) {
  Json list = Json::array();
  for (const SavedValue& value : values) {
    Json& item = list.emplace_back();
    item["name"] = value.name;
    item["dtype"] = name_of(value.type.dtype);
    item["shape"] = value.type.shape;
    item["bytes"] = value.bytes;
    item["op"] = value.origin.op;
    if (!value.origin.scope.empty()) item["scope"] = value.origin.scope;
    if (!value.origin.source.empty()) item["source"] = value.origin.source;
  }
  return list;
}

Json json_of(const std::vector<RecomputedNode>& nodes) {
  Json names = Json::array();
  for (const RecomputedNode& node : nodes) names.push_back(node.origin.name);
  return names;
}

Json json_of(const std::vector<LinkCopy>& copies) {
  Json list = Json::array();
  for (const auto& [value, name, bytes, transfer] : copies) {
    list.push_back({{"name", name},
                    {"to", transfer.pass == Pass::Forward ? "host" : "device"},
                    {"bytes", bytes},
                    {"start_seconds", transfer.begins},
                    {"end_seconds", transfer.ends},
                    {"unhidden_seconds", transfer.stall}});
  }
  return list;
}

Json json_of(const ChunkNotes& notes) {
  Json json = {{"chunked", Json::array()}, {"kept_whole", Json::array()}};
  for (const Chunked& each : notes.chunked) {
    json["chunked"].push_back({{"name", each.value},
                               {"bytes", each.type.bytes()},
                               {"rows", each.rows},
                               {"chunk_rows", each.chunk_rows},
                               {"backward", name_of(each.backward)}});
  }
  for (const KeptWhole& each : notes.kept_whole) {
    json["kept_whole"].push_back(
        {{"name", each.value},
         {"bytes", each.type.bytes()},
         {each.cause == KeptWhole::Cause::Output ? "output" : "mark", each.culprit}});
  }
  return json;
}

Json json_of(const Comparison& comparison) {
  return {{"other", json_of(comparison.second)},
          {"saved_only_here", json_of(comparison.saved_by_first)},
          {"saved_only_by_other", json_of(comparison.saved_by_second)},
          {"recomputed_only_here", json_of(comparison.recomputed_by_first)},
          {"recomputed_only_by_other", json_of(comparison.recomputed_by_second)}};
}

Json json_of(const Explanation& explanation) {
  Json json = {{"name", explanation.name},
               {"fate", name_of(explanation.reason.fate)},
               {"reason", explanation.reason.text},
               {"backward_readers", explanation.reason.backward_readers}};
  if (explanation.otherwise) json["otherwise"] = json_of(*explanation.otherwise);
  if (!explanation.obstacle.empty()) json["obstacle"] = explanation.obstacle;
  return json;
}

}  // namespace

std::string plan_json(const Plan& plan, const ReportExtras& extras) {
  const CutSummary summary = summarize(plan);
  const bool counts_flops = plan.options.objective == Objective::Flops;
  Json json = {{"name", plan.graph.name},
               {"model", plan.options.model == CutModel::Pytorch ? "pytorch" : "traffic"},
               {"distance_base", plan.options.base()},
               {"objective", counts_flops ? "flops" : "time"},
               {"device", plan.device.name},
               {"target", name_of(plan.target)}};
  json.update(json_of(plan.totals));
  json["saving_everything"] = json_of(plan.saving_everything);
  if (plan.default_cut) json["default_cut"] = json_of(*plan.default_cut);
  if (plan.gap) {
    json["gap"] = {{"unit", counts_flops ? "flops" : "seconds"},
                   {"cost", plan.gap->cost},
                   {"lower_bound", plan.gap->lower_bound}};
  }
  Json saved = Json::array();
  for (const SavedValue& value : summary.saved) saved.push_back(value.name);
  for (const std::string& view : summary.saved_views) saved.push_back(view);
  json["saved"] = std::move(saved);
  json["recomputed"] = json_of(summary.recomputed);
  Json& offloaded = json["offloaded"] = Json::array();
  for (const SavedValue& value : summary.saved) {
    if (value.is_offloaded) offloaded.push_back(value.name);
  }
  json["link"] = json_of(link_copies(plan));
  json["saved_values"] = json_of(summary.saved);
  json.update(json_of(plan.chunks));
  json["in_pieces"] = summary.in_pieces;
  Json& contractions = json["contractions"] = Json::array();
  for (const auto& [node, choice] : plan.contractions)
    contractions.push_back({{"node", node}, {"choice", choice}});
  if (extras.explanation) json["explanation"] = json_of(*extras.explanation);
  if (extras.comparison) json["comparison"] = json_of(*extras.comparison);
  if (extras.frontier) {
    Json& plans = json["frontier"] = Json::array();
    for (const Totals& totals : *extras.frontier) plans.push_back(json_of(totals));
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace cutline
