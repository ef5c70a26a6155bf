#include "runtime/cuda/cuda_host.h"

#include <algorithm>

#include "runtime/cuda/cublas.h"
#include "runtime/cuda/driver.h"
#include "runtime/error.h"
#include "runtime/tensor.h"

namespace cutline {
namespace {

// cuBLASLt's kernels give the batch a dimension of the grid, which has this limit.
constexpr int64_t kMostBatch = 65535;

// The device's own pool hands its free memory back at every synchronisation, so each step would map all of
// its buffers anew. This one can keep them. Its memory may outlive it.
std::shared_ptr<void> make_pool(const Gpu& gpu, int device_ordinal) {
  if (!gpu.has_memory_pools()) return nullptr;
  const ContextScope scope(gpu);
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, device_ordinal}};
  CUmemoryPool pool = nullptr;
  check_cuda(driver().cuMemPoolCreate(&pool, &properties), "make a memory pool");
  return {pool, [&cuda = gpu.cuda()](CUmemoryPool done) {
            warn_on_failure(cuda.cuMemPoolDestroy(done), "destroy a memory pool");
          }};
}

void set_threshold(const Gpu& gpu, void* pool, uint64_t bytes) {
  if (!pool) return;
  const ContextScope scope(gpu);
  check_cuda(driver().cuMemPoolSetAttribute(static_cast<CUmemoryPool>(pool),
                                            CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes),
             "set up a memory pool");
}

}  // namespace

CudaHost::CudaHost(int device_ordinal, void* stream)
    : ordinal_(device_ordinal), gpu_(std::make_shared<Gpu>(device_ordinal)), stream_(stream) {}

CudaHost::~CudaHost() {
  const ContextScope scope(*gpu_, std::nothrow);
  ones_.clear();
  pool_.reset();
}

// Made at first use, since a host that only multiplies may be made during a stream's capture.
void* CudaHost::pool() {
  std::call_once(has_pool_, [&] {
    pool_ = make_pool(*gpu_, ordinal_);
    set_threshold(*gpu_, pool_.get(), UINT64_MAX);
  });
  return pool_.get();
}

void CudaHost::limit_pool(uint64_t bytes) { set_threshold(*gpu_, pool(), bytes); }

Memory CudaHost::allocate(int64_t bytes) {
  const ContextScope scope(*gpu_);
  auto* const stream = static_cast<CUstream>(stream_);
  // The driver refuses a size of zero.
  const size_t size = std::max<int64_t>(bytes, 1);
  CUdeviceptr address = 0;
  const CUresult status =
      pool() ? driver().cuMemAllocFromPoolAsync(&address, size, static_cast<CUmemoryPool>(pool()), stream)
             : driver().cuMemAlloc(&address, size);
  if (status != CUDA_SUCCESS) check_cuda(status, fmt::format("allocate {} bytes", bytes));
  const auto release = [gpu = gpu_, stream](std::byte* memory) {
    const ContextScope scope(*gpu, std::nothrow);
    if (gpu->has_memory_pools()) {
      warn_on_failure(gpu->cuda().cuMemFreeAsync(device_pointer(memory), stream), "free memory");
    } else {
      warn_on_failure(gpu->cuda().cuStreamSynchronize(stream), "finish its work");
      warn_on_failure(gpu->cuda().cuMemFree(device_pointer(memory)), "free memory");
    }
  };
  return {reinterpret_cast<std::byte*>(address), release};  // NOLINT(performance-no-int-to-ptr)
}

Memory CudaHost::upload(std::span<const std::byte> bytes) {
  Memory memory = allocate(std::ssize(bytes));
  if (bytes.empty()) return memory;
  const ContextScope scope(*gpu_);
  check_cuda(driver().cuMemcpyHtoDAsync(device_pointer(memory.get()), bytes.data(), bytes.size(),
                                        static_cast<CUstream>(stream_)),
             "copy to the GPU");
  synchronize();
  return memory;
}

void CudaHost::download(const std::byte* device_memory, std::span<std::byte> destination) {
  if (destination.empty()) return;
  const ContextScope scope(*gpu_);
  check_cuda(driver().cuMemcpyDtoHAsync(destination.data(), device_pointer(device_memory), destination.size(),
                                        static_cast<CUstream>(stream_)),
             "copy from the GPU");
  synchronize();
}

void CudaHost::synchronize() {
  const ContextScope scope(*gpu_);
  check_cuda(driver().cuStreamSynchronize(static_cast<CUstream>(stream_)), "finish its work");
}

Cublas& CudaHost::cublas() const { return lasting<Cublas>(ordinal_); }

Memory CudaHost::ones(DType dtype, int64_t count) {
  const std::scoped_lock lock(mutex_);
  auto& [length, memory] = ones_[dtype];
  if (length >= count) return memory;
  Tensor tensor({dtype, {count}});
  for (int64_t i = 0; i < count; ++i) tensor.set_real(i, 1);
  memory = upload({tensor.data(), static_cast<size_t>(tensor.type().bytes())});
  length = count;
  return memory;
}

void CudaHost::prepare(const action::Matmul& matmul) {
  const ContextScope scope(*gpu_);
  cublas();
  if (matmul.bias) ones(matmul.result.type.dtype, matmul.result.type.shape[1]);
}

void CudaHost::multiply(const MatmulCall& call) {
  const ContextScope scope(*gpu_);
  for (int64_t first = 0; first < call.size.batch; first += kMostBatch) {
    MatmulCall part = call;
    part.size.batch = std::min(kMostBatch, call.size.batch - first);
    part.lhs.data += first * call.lhs.batch_stride * size_of(call.size.operands);
    part.rhs.data += first * call.rhs.batch_stride * size_of(call.size.operands);
    part.result.data += first * call.result.batch_stride * size_of(call.result_type);
    if (cublas().try_matmul(part, stream_)) continue;
    throw SystemError("cuBLASLt has no kernel for a {} x {} x {} matmul from {} to {} on this GPU",
                      call.size.rows, call.size.depth, call.size.columns, name_of(call.size.operands),
                      name_of(call.result_type));
  }
}

void CudaHost::matmul(const MatmulCall& call) {
  if (!call.bias) return multiply(call);
  const ContextScope scope(*gpu_);
  if (!cublas().try_matmul(call, stream_)) matmul_with_separate_bias(call);
}

// A column of ones times the bias puts the bias in every row, exactly. The product is then added to that.
void CudaHost::matmul_with_separate_bias(const MatmulCall& call) {
  const MatmulSize& size = call.size;
  const Memory column = ones(call.result_type, size.rows);
  multiply({.size = {.rows = size.rows, .columns = size.columns, .depth = 1, .operands = call.result_type},
            .result_type = call.result_type,
            .lhs = {{.pitch = 1}, column.get()},
            .rhs = {{.pitch = size.columns}, const_cast<std::byte*>(call.bias)},
            .result = call.result,
            .accumulate = call.accumulate});
  MatmulCall product = call;
  product.bias = nullptr;
  product.accumulate = true;
  multiply(product);
}

}  // namespace cutline
