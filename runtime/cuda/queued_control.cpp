#include "runtime/cuda/queued_control.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "runtime/cuda/control.h"
#include "runtime/error.h"
#include "runtime/kernels.h"

namespace cutline {
namespace {

// A copy would do, but that of a later pass would wipe out a fault that the CPU has not seen yet.
constexpr const char* kPostFault = R"(.version 7.0
.target sm_70
.address_size 64
.visible .entry cutline_post_fault(.param .u64 fault, .param .u64 shift, .param .u64 mailbox)
{
  .reg .pred %p<2>;
  .reg .b64 %rd<5>;
  ld.param.u64 %rd1, [fault];
  ld.param.u64 %rd2, [shift];
  ld.param.u64 %rd3, [mailbox];
  ld.global.u64 %rd4, [%rd1];
  setp.eq.u64 %p1, %rd4, 0;
  @%p1 bra DONE;
  add.s64 %rd4, %rd4, %rd2;
  st.global.u64 [%rd3], %rd4;
DONE:
  ret;
}
)";

// One word of pinned memory. It lasts, since a captured graph may write there after its step has gone.
class Mailbox {
 public:
  explicit Mailbox(int /*ordinal*/) {}

  // Gives the number of the first.
  uint64_t enrol(const Gpu& gpu, const std::vector<IndexCheck>& checks) {
    const std::scoped_lock lock(mutex_);
    if (!word_) open(gpu);
    const auto alike = [](const IndexCheck& a, const IndexCheck& b) {
      return a.node == b.node && a.size == b.size && a.cause == b.cause;
    };
    const auto first =
        static_cast<uint64_t>(std::ranges::search(checks_, checks, alike).begin() - checks_.begin());
    if (first == checks_.size()) checks_.insert(checks_.end(), checks.begin(), checks.end());
    ensure(checks_.size() < uint64_t{1} << (64 - kFaultValueBits), "the process has too many index checks");
    return first;
  }

  void post(const Memory& control, uint64_t first_check, CUstream stream) const {
    uint64_t fault = device_pointer(control.get()) + offsetof(Control, fault);
    uint64_t shift = first_check << kFaultValueBits, mailbox = device_pointer(word_);
    std::array<void*, 3> parameters{&fault, &shift, &mailbox};
    check_cuda(driver().cuLaunchKernel(kernel_, 1, 1, 1, 1, 1, 1, 0, stream, parameters.data(), nullptr),
               "queue the report of the index checks");
  }

  void check() {
    const std::scoped_lock lock(mutex_);
    if (word_ && std::atomic_ref(*word_).load() != 0)
      check_fault(checks_, std::atomic_ref(*word_).exchange(0));
  }

 private:
  void open(const Gpu& gpu) {
    const ContextScope scope(gpu);
    CUmodule module = nullptr;
    check_cuda(driver().cuModuleLoadDataEx(&module, kPostFault, 0, nullptr, nullptr), "load a kernel");
    check_cuda(driver().cuModuleGetFunction(&kernel_, module, "cutline_post_fault"), "find a kernel");
    // With unified addressing, which every 64-bit system has, the GPU uses the same address.
    void* memory = nullptr;
    check_cuda(driver().cuMemHostAlloc(&memory, sizeof *word_, CU_MEMHOSTALLOC_DEVICEMAP), "pin memory");
    word_ = new (memory) uint64_t(0);
  }

  std::mutex mutex_;
  std::vector<IndexCheck> checks_;
  CUfunction kernel_ = nullptr;
  uint64_t* word_ = nullptr;
};

}  // namespace

QueuedControl::QueuedControl(const Program& program, int ordinal) : gpu_(ordinal), ordinal_(ordinal) {
  if (!program.checks.empty()) first_check_ = lasting<Mailbox>(ordinal).enrol(gpu_, program.checks);
}

void QueuedControl::begin_pass(const Memory& control, const void* seed, void* stream) const {
  const ContextScope scope(gpu_);
  if (seed) {
    check_cuda(
        driver().cuMemcpyDtoDAsync(device_pointer(control.get()) + offsetof(Control, seed),
                                   device_pointer(seed), sizeof Control::seed, static_cast<CUstream>(stream)),
        "prepare a pass");
  }
  if (first_check_) clear_fault(control, static_cast<CUstream>(stream));
}

void QueuedControl::end_pass(const Memory& control, void* stream) const {
  if (!first_check_) return;
  const ContextScope scope(gpu_);
  lasting<Mailbox>(ordinal_).post(control, *first_check_, static_cast<CUstream>(stream));
}

void check_queued_faults(int ordinal) { lasting<Mailbox>(ordinal).check(); }

}  // namespace cutline
