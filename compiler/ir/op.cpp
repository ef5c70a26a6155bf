#include "compiler/ir/op.h"

#include <array>
#include <bit>

#include "compiler/ir/library_calls.h"

namespace cutline {
namespace {

template <typename... Ops>
constexpr auto table_of(const std::variant<Ops...>* /*any*/) {
  return std::array{Ops::kInfo...};
}

constexpr auto kOps = table_of(static_cast<Op*>(nullptr));

}  // namespace

bool op::Splat::operator==(const Splat& other) const {
  const auto bits = [](auto number) { return std::bit_cast<uint64_t>(number); };
  return value.index() == other.value.index() && std::visit(bits, value) == std::visit(bits, other.value);
}

const OpInfo& info_of(const Op& op) { return kOps[op.index()]; }

std::string_view name_of(const Op& op) {
  if (const auto* elementwise = std::get_if<op::Elementwise>(&op)) return info_of(elementwise->fn).name;
  if (const auto* call = std::get_if<op::LibraryCall>(&op))
    return call->name.empty() ? info_of(call->routine).name : call->name;
  return info_of(op).name;
}

}  // namespace cutline
