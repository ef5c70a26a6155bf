// PyTorch's stable C ABI, looked up in the copy that the process has loaded. So the package links no PyTorch,
// and one build serves every release from 2.11 on.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <stdexcept>

#include "runtime/shape.h"
#include "runtime/shared_library.h"

namespace cutline::torch {

using Handle = struct OpaqueTensor*;
// 0 is success.
using Status = int32_t;

struct Device {
  int32_t type = 0, index = 0;
  bool operator==(const Device&) const = default;
};

// Each writes into its first tensor.
struct MatmulFunctions {
  using Product = Status(Handle out, Handle lhs, Handle rhs);
  using Sum = Status(Handle out, Handle addend, Handle lhs, Handle rhs, double beta, double alpha);

  MatmulFunctions(const SharedLibrary& library, const std::string& prefix);

  Product *mm, *bmm;
  Sum *addmm, *baddbmm;
};

// Each gives nine results, of which the fifth and sixth are integers. Null stands for an absent argument.
struct AttentionFunctions {
  explicit AttentionFunctions(const SharedLibrary& library);

  template <typename... Options>
  using Forward = Status(Handle query, Handle key, Handle value, Options..., double dropout,
                         int32_t is_causal, int32_t gives_debug_mask, double* scale, Handle*, Handle*,
                         Handle*, Handle*, int64_t*, int64_t*, Handle*, Handle*, Handle*);
  Forward<>* flash;
  // With a bias, and whether to give the log-sum-exp.
  Forward<Handle*, int32_t>* cudnn;
};

struct Abi {
  Abi();

  int32_t code_of(DType dtype) const { return dtype_codes[static_cast<int>(dtype)]; }

  using Sizes = const int64_t*;
  using Deleter = void (*)(void* data, void* context);
  using Range = void (*)(int64_t begin, int64_t end, void* context);

  // Converts to whatever function it is assigned to, so that each signature is written once.
  struct Symbol {
    template <typename Function>
    operator Function*() const {  // NOLINT(google-explicit-constructor)
      return library.function<Function>(name);
    }
    const SharedLibrary& library;
    const char* name;
  };
  Symbol symbol(const char* name) const { return {library, name}; }

  SharedLibrary library;
  Status (*delete_tensor)(Handle) = symbol("aoti_torch_delete_tensor_object");
  Status (*share_tensor)(Handle, Handle*) = symbol("aoti_torch_new_tensor_handle");
  Status (*get_data)(Handle, void**) = symbol("aoti_torch_get_data_ptr");
  Status (*get_rank)(Handle, int64_t*) = symbol("aoti_torch_get_dim");
  Status (*get_sizes)(Handle, int64_t**) = symbol("aoti_torch_get_sizes");
  Status (*get_strides)(Handle, int64_t**) = symbol("aoti_torch_get_strides");
  Status (*get_dtype)(Handle, int32_t*) = symbol("aoti_torch_get_dtype");
  size_t (*element_size)(int32_t dtype) = symbol("aoti_torch_dtype_element_size");
  Status (*get_device_type)(Handle, int32_t*) = symbol("aoti_torch_get_device_type");
  Status (*get_device_index)(Handle, int32_t*) = symbol("aoti_torch_get_device_index");
  Status (*empty_strided)(int64_t rank, Sizes sizes, Sizes strides, int32_t dtype, int32_t device_type,
                          int32_t device_index, Handle*) = symbol("aoti_torch_empty_strided");
  Status (*from_blob)(void* data, int64_t rank, Sizes sizes, Sizes strides, int64_t offset, int32_t dtype,
                      int32_t device_type, int32_t device_index, Handle*, int32_t layout,
                      const uint8_t* metadata, int64_t metadata_size, Deleter,
                      void* context) = symbol("torch_from_blob");
  Status (*reinterpret)(Handle, int64_t rank, Sizes sizes, Sizes strides, int64_t further_offset,
                        Handle*) = symbol("aoti_torch__reinterpret_tensor");
  Status (*copy)(Handle to, Handle from, int32_t non_blocking) = symbol("aoti_torch_copy_");
  Status (*parallel_for)(int64_t begin, int64_t end, int64_t grain, Range,
                         void* context) = symbol("torch_parallel_for");
  Status (*get_threads)(uint32_t*) = symbol("torch_get_num_threads");
  Status (*begin_record)(const char* name, void* keywords, const void* inputs, uint64_t count,
                         void** record) = symbol("aoti_record_function_start");
  Status (*end_record)(void* record) = symbol("aoti_record_function_end");

  Status (*undefined_tensor)(Handle*) = symbol("aoti_torch_new_uninitialized_tensor");
  // Each argument and result is one word. It takes what the arguments own.
  Status (*call_dispatcher)(const char* op, const char* overload, uint64_t* stack,
                            uint64_t version) = symbol("torch_call_dispatcher");
  Status (*new_list)(size_t room, void** list) = symbol("torch_new_list_reserve_size");
  Status (*append)(void* list, uint64_t word) = symbol("torch_list_push_back");
  // For an optional argument. Null in releases that take one from `new`.
  Status (*new_word)(uint64_t**) = library.optional_function<Status(uint64_t**)>("torch_new_stable_ivalue");

  // Of the thread's last failure. Null before 2.13, when PyTorch logs it instead.
  const char* (*last_error)() =
      library.optional_function<const char*()>("torch_exception_get_what_without_backtrace");

  std::array<int32_t, static_cast<int>(DType::F8E5M2) + 1> dtype_codes{};
  int32_t cpu = 0, cuda = 0, strided_layout = 0, unsigned_64 = 0;
};

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  // Which copies without throwing.
  std::runtime_error message_;
};

// A SystemError if PyTorch is absent or too old.
const Abi& abi();
const MatmulFunctions& matmul_functions(Device device);
const AttentionFunctions& gpu_attention_functions();

// On failure a std::bad_alloc or a SystemError, with PyTorch's message.
void check(Status status, const char* action);

}  // namespace cutline::torch
