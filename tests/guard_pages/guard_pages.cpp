// Preloaded, this puts each of PyTorch's CPU tensors between pages that cannot be touched, and never reuses
// an address. A sanitizer would not see inside generated kernels or PyTorch's own libraries.
#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include <sys/mman.h>

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): glibc's own names.
extern "C" void __libc_free(void* memory);
extern "C" void* __libc_memalign(size_t alignment, size_t bytes);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace {

constexpr size_t kPage = 4096, kArenaBytes = size_t{1} << 42;
// What PyTorch asks for, and the least that Cutline's kernels need.
constexpr size_t kTensorAlignment = 64, kAlignment = 16;
// A NaN in every float type, so that a result made from memory that nobody wrote shows.
constexpr unsigned char kFiller = 0xff;

std::atomic<unsigned char*> arena = nullptr;
// For each page, the size of the block that starts in it.
size_t* sizes = nullptr;
std::atomic<size_t> used = 0, blocks = 0;

void* reserve(size_t bytes, int access) {
  void* const start = mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) std::abort();
  return start;
}

[[gnu::constructor]] void start() {
  sizes = static_cast<size_t*>(reserve(kArenaBytes / kPage * sizeof(size_t), PROT_READ | PROT_WRITE));
  arena = static_cast<unsigned char*>(reserve(kArenaBytes, PROT_NONE));
}

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

extern "C" int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  if (alignment != kTensorAlignment || bytes == 0 || bytes > kArenaBytes || !arena) {
    *memory = __libc_memalign(alignment, bytes);
    return *memory ? 0 : ENOMEM;
  }
  const size_t span = round_up(bytes, kPage), first = used.fetch_add(span + kPage) + kPage;
  if (first + span > kArenaBytes || mprotect(arena + first, span, PROT_READ | PROT_WRITE) != 0) return ENOMEM;
  std::memset(arena + first, kFiller, span);
  sizes[first / kPage] = bytes;
  // Only one end can touch a guard, and it is mostly the far one that kernels pass.
  *memory = arena + first + (++blocks % 5 == 0 ? 0 : span - round_up(bytes, kAlignment));
  return 0;
}

extern "C" void free(void* memory) noexcept {
  const size_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(arena.load());
  if (!arena || offset >= kArenaBytes) return __libc_free(memory);
  unsigned char *const block = arena + offset, *const first = block - offset % kPage;
  const size_t bytes = sizes[offset / kPage], span = round_up(bytes, kPage);
  const auto is_filler = [](unsigned char byte) { return byte == kFiller; };
  if (!std::all_of(first, block, is_filler) || !std::all_of(block + bytes, first + span, is_filler)) {
    std::fprintf(stderr, "guard pages: something wrote beside a block of %zu bytes\n", bytes);
    std::abort();
  }
  if (mmap(first, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != first)
    std::abort();
}
