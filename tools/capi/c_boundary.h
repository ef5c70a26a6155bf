// What the files of the C API share: the handles that cross between them, and the way out for exceptions.
#pragma once

#include <array>
#include <memory>

#include "tools/capi/include/cutline/c_api.h"
#include "tools/capi/include/cutline/cutline.h"

// NOLINTBEGIN(readability-identifier-naming): the C header names these.
struct cutline_plan {
  struct Names {
    std::vector<std::string> texts;
    std::vector<const char*> pointers;
  };

  std::shared_ptr<const cutline::Trace> trace;
  cutline::Plan plan;
  std::string json;
  std::array<Names, 4> lists;
};
// NOLINTEND(readability-identifier-naming)

namespace cutline::capi {

// The exception in flight, with the name of the function before its message.
cutline_error* current_error(const char* function) noexcept;

template <typename Action>
cutline_error* guarded(const char* function, Action action) noexcept {
  try {
    action();
    return nullptr;
  } catch (...) {
    return current_error(function);
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (!pointer) throw UserError("'{}' is NULL", name);
  return pointer;
}

template <typename T>
std::span<const T> span_of(const T* items, size_t count, const char* name) {
  return {count > 0 ? required(items, name) : items, count};
}

// `items` may be null.
template <typename T>
const T* lend(const std::vector<T>* items, size_t* count) {
  if (count) *count = items ? items->size() : 0;
  return items ? items->data() : nullptr;
}

}  // namespace cutline::capi
