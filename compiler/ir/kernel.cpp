#include "compiler/ir/kernel.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace cutline::kernel {
namespace {

std::string to_text(const Access& access) {
  return fmt::format("{}{} align={}", access.source, access.contiguous ? " contiguous" : "",
                     access.alignment);
}

std::string to_text(const Action& action) {
  return std::visit(
      Overloaded{
          [](const Variable& it) -> std::string {
            return it.axis == Group    ? "group"
                   : it.axis == Row    ? "row"
                   : it.axis == Vector ? "vector"
                                       : "lane";
          },
          [](const Literal& it) {
            return std::visit([](auto value) { return fmt::format("{}", value); }, it.value);
          },
          [](const Parameter& it) { return fmt::format("parameter {}", it.index); },
          [](const Apply& it) { return std::string(info_of(it.fn).name); },
          [](const Convert&) { return std::string("convert"); },
          [](const Divide& it) {
            return fmt::format("{} by {}", it.remainder ? "remainder" : "quotient", it.divisor);
          },
          [](const DivideByParameter&) { return std::string("quotient"); },
          [](const Load& it) {
            return fmt::format("load {} {}{}{}{}{}", it.from_table ? "table" : "argument", to_text(it.access),
                               it.transposed ? " transposed" : "", it.in_runs ? " in runs" : "",
                               it.offsets.empty() ? "" : " lanes at ", fmt::join(it.offsets, ","));
          },
          [](const Random&) { return std::string("random"); },
          [](const CheckIndex& it) { return fmt::format("check_index{}", it.wraps ? " wraps" : ""); },
          [](const RowReduce& it) { return fmt::format("row_{}", name_of(it.combine)); },
          [](const SumOfExps&) { return std::string("sum_of_exps"); },
          [](const Accumulate& it) { return fmt::format("running_{}", name_of(it.combine)); },
      },
      action);
}

}  // namespace

std::string to_text(const Instr& instr) {
  std::string text = fmt::format("{} = {}", name_of(instr.type), to_text(instr.action));
  for (const InstrId operand : instr.operands) text += fmt::format(" %{}", operand);
  return text;
}

std::string to_text(const Kernel& kernel) {
  constexpr std::string_view kSkeletons[] = {"map", "transpose", "rows", "columns", "scatter"};
  constexpr std::string_view kWhens[] = {"each element", "each row", "at group end"};
  const Geometry& geometry = kernel.geometry;
  std::string text =
      fmt::format("{} {} x {} lanes={}{} groups={} of {}{} index={} arguments={} parameters={}\n",
                  kSkeletons[static_cast<int>(geometry.skeleton)], to_string(geometry.rows),
                  to_string(geometry.columns), geometry.lanes, geometry.skewed ? " skewed" : "",
                  to_string(geometry.groups), to_string(geometry.rows_per_group),
                  geometry.row_stride > 1 ? fmt::format(" stride={}", geometry.row_stride) : "",
                  name_of(geometry.index_type), kernel.arguments, kernel.parameters);
  for (const std::string& table : kernel.tables) {
    text += "  table ";
    for (const unsigned char byte : table) text += fmt::format("{:02x}", byte);
    text += '\n';
  }
  for (size_t id = 0; id < kernel.instrs.size(); ++id)
    text += fmt::format("  %{}: {}\n", id, to_text(kernel.instrs[id]));
  if (kernel.guard != kNoInstr) text += fmt::format("  guard %{}\n", kernel.guard);
  for (const Store& store : kernel.stores) {
    text += fmt::format("  {}: {} %{} into argument {} at %{}{}\n", kWhens[static_cast<int>(store.when)],
                        name_of(store.combine), store.value, to_text(store.access), store.index,
                        store.mask == kNoInstr ? "" : fmt::format(" if %{}", store.mask));
  }
  return text;
}

std::vector<InstrId> Sweep::needs(const Kernel& kernel) const {
  std::vector<InstrId> needs = operands_of(stores);
  for (const InstrId reduction : reductions) needs.push_back(kernel.instrs[reduction].operands[0]);
  needs.insert(needs.end(), accumulations.begin(), accumulations.end());
  return needs;
}

std::vector<Sweep> sweeps_of(const Kernel& kernel) {
  std::vector<Sweep> sweeps(1);
  const auto reach = [&](int sweep) -> Sweep& {
    sweeps.resize(std::max<size_t>(sweeps.size(), sweep + 1));
    return sweeps[sweep];
  };
  std::vector<InstrId> accumulations;
  for (InstrId id = 0; id < std::ssize(kernel.instrs); ++id) {
    const Instr& instr = kernel.instrs[id];
    if (instr.as<RowReduce>()) reach(instr.sweep - 1).reductions.push_back(id);
    if (instr.as<Accumulate>()) accumulations.push_back(id);
  }
  std::vector<Store> stores = stores_at(kernel, When::EachElement);
  for (const InstrId id : accumulations) reach(kernel.instrs[id].sweep);
  for (const InstrId id : operands_of(stores)) reach(kernel.instrs[id].sweep);
  sweeps.back().accumulations = std::move(accumulations);
  sweeps.back().stores = std::move(stores);
  return sweeps;
}

std::vector<Store> stores_at(const Kernel& kernel, When when) {
  std::vector<Store> stores = kernel.stores;
  std::erase_if(stores, [&](const Store& store) { return store.when != when; });
  return stores;
}

std::vector<InstrId> transposed_loads(const Kernel& kernel) {
  std::vector<InstrId> loads;
  for (InstrId id = 0; id < std::ssize(kernel.instrs); ++id) {
    if (const auto* load = kernel.instrs[id].as<Load>(); load && load->transposed) loads.push_back(id);
  }
  return loads;
}

std::vector<InstrId> operands_of(const std::vector<Store>& stores) {
  std::vector<InstrId> operands;
  for (const Store& store : stores) {
    operands.insert(operands.end(), {store.index, store.value});
    if (store.mask != kNoInstr) operands.push_back(store.mask);
  }
  return operands;
}

}  // namespace cutline::kernel
