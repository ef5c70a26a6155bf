#include "compiler/format/words.h"
#include "passes/report/json_report.h"
#include "passes/report/text_report.h"
#include "runtime/error.h"
#include "tests/support/catch.h"
#include "tests/support/step_writer.h"

namespace cutline {
namespace {

using testing::mentions;
using testing::message_of;

const Trace& shifted_loss() {
  static const Trace trace = testing::trace_in("tests/data/traced/linear_ce_shifted.json");
  return trace;
}

TEST_CASE("The table lists what is saved, largest first, beside the baselines") {
  const std::string table = plan_table(plan_step(shifted_loss(), {}));
  CHECK_THAT(table, mentions("Saved: 4 values, 3.29 GB\n  3.29 GB  mm  "));
  CHECK_THAT(table, mentions("sub, sub_1"));
  CHECK_THAT(table, mentions("saving everything") && !mentions("default cut"));
  CHECK_THAT(plan_table(plan_step(shifted_loss(), {.distance_base = 1.5})),
             mentions("default cut") && mentions("+6.58 GB"));
  CHECK_THAT(plan_table(plan_step(shifted_loss(), {.saved_bytes = 1'000'000})), mentions("a gap of"));
}

TEST_CASE("A long table is cut short unless all of it is asked for") {
  const Plan plan = plan_step(testing::trace_in("tests/data/golden/gpt2.json"), {});
  CHECK_THAT(plan_table(plan), mentions(" more)"));
  CHECK_THAT(plan_table(plan, true), !mentions(" more"));
}

TEST_CASE("An explanation prices the other choice") {
  const Plan plan = plan_step(shifted_loss(), {});
  const Explanation logits = explain(plan, "view_1");
  CHECK(logits.reason.fate == Fate::Saved);
  CHECK_THAT(logits.reason.text, mentions("a view of 'mm'") && mentions("2.53 TFLOP"));

  const Explanation softmax = explain(plan, "convert_element_type_3");
  CHECK(softmax.reason.fate == Fate::Recomputed);
  REQUIRE(softmax.otherwise);
  CHECK(softmax.otherwise->saved_by_first.at(0).name == "mm");
  CHECK(softmax.otherwise->saved_by_second.at(0).name == "convert_element_type_3");
  CHECK(softmax.otherwise->second.seconds > plan.totals.seconds);
  CHECK_THAT(explanation_text(softmax), mentions("bf16[32736, 50257], 3.29 GB, is recomputed."));

  CHECK_THAT(explain(plan, "primals_1").reason.text, mentions("It is an input"));
  CHECK_THAT(explain(plan, "mm_2").reason.text, mentions("depends on a tangent"));
  CHECK_THAT(message_of<UserError>([&] { explain(plan, "logits"); }), mentions("no value named 'logits'"));
  CHECK_THAT(message_of<UserError>([&] { explain(plan, "exp", &shifted_loss()); }),
             mentions("a rewrite replaced it"));

  SECTION("or says that the budget rules it out") {
    CHECK_THAT(explain(plan_step(shifted_loss(), {.saved_bytes = 1'000'000}), "mm").obstacle,
               mentions("no cut saves at most"));
  }
}

TEST_CASE("Two cuts are compared value by value") {
  const Comparison comparison = compare(summarize(plan_step(shifted_loss(), {})),
                                        summarize(plan_step(shifted_loss(), {.model = CutModel::Pytorch})));
  CHECK(comparison.saved_by_both == 1);
  CHECK(comparison.saved_by_first.at(0).name == "mm");
  CHECK(comparison.saved_by_second.at(0).name == "convert_element_type_3");
  CHECK_THAT(comparison_table(comparison), mentions("Saved only by the other: 3 values, 3.29 GB"));
}

TEST_CASE("Names stay text in every report") {
  const Plan plan = plan_step(testing::joint_trace(R"(
      {"name": "h\"\u001b[2Jé", "op": "mm", "args": ["%x", "%w"]},
      {"name": "y", "op": "sin", "args": ["%h\"\u001b[2Jé"]},
      {"name": "dx", "op": "mul", "args": ["%dy", "%h\"\u001b[2Jé"]})"),
                              {});
  CHECK_THAT(plan_table(plan), mentions(R"(h"\x1b[2Jé)"));
  const std::string json = plan_json(plan);
  CHECK_THAT(json, mentions(R"("saved":["h\"\u001b[2Jé"],"recomputed":[])"));
  CHECK_THAT(json, mentions(R"("saved_bytes":262144,"peak_bytes":)"));
}

TEST_CASE("Figures have three digits and a unit") {
  CHECK(format_seconds(0.01068) == "10.7 ms");
  CHECK(format_seconds(-7.51e-4) == "-751 us");
  CHECK(format_seconds(1234) == "1234 s");
  CHECK(format_flops(2529517633536) == "2.53 TFLOP");
}

}  // namespace
}  // namespace cutline
