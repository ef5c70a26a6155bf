// All that describe_task() reads of a task, other than where its tensors lie. It is far cheaper to make.
#pragma once

#include "passes/kernels/elements.h"

namespace cutline {

struct TaskSignature {
  // Tasks with equal bytes can use the same kernels and scalars.
  std::string bytes;
  // Distinct, in the order in which the task meets them.
  std::vector<Address> addresses;

  // One past the last, if it is not among them.
  int32_t place_of(const Address& address) const;
};

TaskSignature signature_of(const TaskContext& context, TaskId task);

}  // namespace cutline
