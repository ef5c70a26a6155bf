#include "runtime/allocations.h"

#include <functional>
#include <set>

namespace cutline {
namespace {

void for_each_buffer(const Action& whole, const std::function<void(BufferId)>& visit) {
  for (std::vector pending{&whole}; !pending.empty();) {
    const auto& what = pending.back()->what;
    pending.pop_back();
    if (const auto* launch = std::get_if<action::Launch>(&what)) {
      for (const Address& address : launch->arguments) visit(address.buffer);
    } else if (const auto* matmul = std::get_if<action::Matmul>(&what)) {
      for (const TensorRef* tensor : {&matmul->lhs, &matmul->rhs, &matmul->result})
        visit(tensor->address.buffer);
      if (matmul->bias) visit(matmul->bias->buffer);
    } else if (const auto* call = std::get_if<action::External>(&what)) {
      for (const TensorRef& tensor : call->operands) visit(tensor.address.buffer);
      for (const TensorRef& tensor : call->results) visit(tensor.address.buffer);
    } else if (const auto* loop = std::get_if<action::Loop>(&what)) {
      for (const Action& inner : loop->body) pending.push_back(&inner);
    }
  }
}

}  // namespace

std::vector<std::vector<BufferId>> gradients_completed(const Program& program) {
  std::set<BufferId> open;
  for (const Output& gradient : program.gradients) open.insert(gradient.tensor.address.buffer);
  open.erase(-1);
  std::vector<std::vector<BufferId>> completed(program.backward.size());
  for (size_t i = completed.size(); i-- > 0;) {
    for_each_buffer(program.backward[i], [&](BufferId buffer) {
      if (open.erase(buffer) > 0) completed[i].push_back(buffer);
    });
  }
  return completed;
}

std::vector<BufferId> offloaded_buffers(const Program& program) {
  std::vector<BufferId> buffers;
  for (const Action& each : program.forward) {
    if (const auto* copy = std::get_if<action::ToHost>(&each.what)) buffers.push_back(copy->buffer);
  }
  return buffers;
}

int64_t host_bytes_of(const Program& program) {
  int64_t bytes = 0;
  for (const BufferId buffer : offloaded_buffers(program)) bytes += pinned_size(program.buffer_bytes[buffer]);
  return bytes;
}

std::vector<std::pair<BufferId, int64_t>> allocations_of(const Program& program, Pass pass,
                                                         bool takes_early) {
  const std::vector<Action>& actions = pass == Pass::Forward ? program.forward : program.backward;
  const auto completed = takes_early && pass == Pass::Backward
                             ? gradients_completed(program)
                             : std::vector<std::vector<BufferId>>(actions.size());
  std::vector<std::pair<BufferId, int64_t>> events;
  const auto allocate = [&](BufferId buffer) {
    if (buffer >= 0) events.emplace_back(buffer, program.buffer_bytes[buffer]);
  };
  for (size_t i = 0; i < actions.size(); ++i) {
    if (const auto* born = std::get_if<action::Allocate>(&actions[i].what)) allocate(born->buffer);
    if (const auto* dead = std::get_if<action::Free>(&actions[i].what)) events.emplace_back(dead->buffer, 0);
    if (const auto* call = std::get_if<action::External>(&actions[i].what)) {
      for (const TensorRef& result : call->results) allocate(result.address.buffer);
    }
    for (const BufferId buffer : completed[i]) events.emplace_back(buffer, 0);
  }
  return events;
}

}  // namespace cutline
