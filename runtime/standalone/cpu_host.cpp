#include "runtime/standalone/cpu_host.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include <omp.h>
#include <sys/mman.h>

#include "runtime/error.h"
#include "runtime/shares.h"
#include "runtime/standalone/cpu_matmul.h"
#include "runtime/strided.h"

namespace cutline {
namespace {

constexpr int64_t kAlignment = 64;
// malloc keeps freed blocks of up to 32 MiB for itself, and the process would then outgrow the plan's peak.
constexpr int64_t kSmallestMapping = 256 << 10;

// Null if there is no room.
Memory map_pages(int64_t bytes) {
  // Only whole, aligned stretches get huge pages. The slack is never touched, so it takes no memory.
  const bool huge = bytes >= kHugePageBytes;
  const size_t mapped = bytes + (huge ? kHugePageBytes : 0);
  void* const base = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  void* start = base;
  if (size_t room = mapped; huge && std::align(kHugePageBytes, bytes, start, room))
    advise_huge_pages(static_cast<std::byte*>(start), bytes);
  return {static_cast<std::byte*>(start), [base, mapped](std::byte*) { ::munmap(base, mapped); }};
}

}  // namespace

CpuHost::CpuHost(int threads) : threads_(threads) {}

// Asking starts OpenMP, which a GPU's step does not need. LLVM's then writes a file in /dev/shm, and if that
// fails, leaves an empty one that crashes the next process with the same id.
int CpuHost::threads() const { return threads_ > 0 ? threads_ : omp_get_max_threads(); }

Memory CpuHost::allocate(int64_t bytes) {
  const int64_t size = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  Memory memory = size >= kSmallestMapping
                      ? map_pages(size)
                      : Memory(static_cast<std::byte*>(std::aligned_alloc(kAlignment, size)), std::free);
  if (!memory) throw SystemError("out of memory for a buffer of {} bytes", bytes);
  return memory;
}

Memory CpuHost::lay_out(const Program& program, const Input& input, const Tensor& tensor) {
  const auto& [address, type, strides] = input.tensor;
  const int64_t bytes = address.buffer < 0 ? 0 : program.buffer_bytes[address.buffer];
  Memory memory = allocate(bytes);
  std::memset(memory.get(), 0, bytes);
  std::byte* const first = memory.get() + address.offset;
  write_strided(tensor, strides, first);
  if (may_overlap(type.shape, strides) &&
      std::memcmp(read_strided(type, strides, first).data(), tensor.data(), type.bytes()) != 0) {
    throw UserError(
        "input '{}' has strides {}, so some of its elements share memory, but they differ in value",
        input.name, to_string(strides));
  }
  return memory;
}

void CpuHost::matmul(const MatmulCall& call) { cpu_matmul(call, threads()); }

void CpuHost::parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  const int team = threads();
  Shares shares(count, range_length(count, grain, team), team);
#pragma omp parallel num_threads(team) if (shares.workers() > 1)
  shares.work(omp_get_thread_num(), body);
}

}  // namespace cutline
