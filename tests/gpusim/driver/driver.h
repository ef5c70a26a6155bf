// The state behind the driver API: one device and its primary context.
#pragma once

#include <bit>
#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/launch.h"
#include "fault.h"
#include "memory/global_memory.h"
#include "ptx/module.h"
#include "streams/scheduler.h"

namespace gpusim {

// A number that no handle of any kind has had. An address could come back.
uintptr_t next_handle();

// Owns the objects behind one kind of handle, so that a stale or made-up handle is noticed.
template <typename Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  template <typename Handle, typename... Args>
  void create(Handle* handle, Args&&... args) {
    if (!handle) fail(CUDA_ERROR_INVALID_VALUE, "the place for the {} is null", kind_);
    auto object = std::make_unique<Object>(std::forward<Args>(args)...);
    const uintptr_t number = next_handle();
    objects_.emplace(number, std::move(object));
    *handle = std::bit_cast<Handle>(number);
  }

  Object& operator[](const void* handle) const {
    const auto found = objects_.find(reinterpret_cast<uintptr_t>(handle));
    if (found == objects_.end())
      fail(CUDA_ERROR_INVALID_HANDLE, "the {} was destroyed or never created", kind_);
    return *found->second;
  }

  void destroy(const void* handle) {
    (*this)[handle];
    objects_.erase(reinterpret_cast<uintptr_t>(handle));
  }

  void clear() { objects_.clear(); }

 private:
  const char* kind_;
  std::unordered_map<uintptr_t, std::unique_ptr<Object>> objects_;
};

using Graph = std::vector<Task>;

// Several streams may record into one, and its work then runs in the order in which it was issued.
struct Capture {
  // It belongs to whoever ends the capture.
  CUgraph graph = nullptr;
  uintptr_t id = next_handle();
  CUstream origin = nullptr;
  bool has_ended = false;
};

struct Stream {
  bool is_capturing() const { return capture && !capture->has_ended; }

  std::shared_ptr<Capture> capture;
  int priority = 0;
  Timeline timeline;
};

struct Event {
  bool timed = true;
  // What a wait for it follows. None until it is recorded.
  std::optional<Clock> recorded;
  // Set when the stream gets there.
  std::shared_ptr<std::chrono::steady_clock::time_point> time;
  // That of the stream in which it was last recorded.
  std::shared_ptr<Capture> capture;
};

// What cuMemCreate makes. It lasts until it is both released and unmapped.
struct PhysicalMemory {
  uint64_t bytes = 0;
  bool was_mapped = false, is_mapped = false, is_released = false;
};

struct MemoryPool {
  uint64_t release_threshold = 0;
};

struct Driver {
  std::mutex mutex;
  bool initialised = false;
  int context_references = 0;
  // The entry point that is running.
  const char* call = "";
  std::string last_fault;
  // Told of each fault.
  std::map<CUlogsCallbackHandle, std::pair<CUlogsCallback, void*>> log_readers;

  GlobalMemory memory;
  // After a fault on the device, every call fails with its status until the context is destroyed.
  Scheduler scheduler{memory};
  Scratch scratch;
  // Those made by cuMemAlloc.
  std::unordered_set<CUdeviceptr> allocations;
  // Those that the context still had when it was destroyed.
  int64_t abandoned_allocations = 0;
  Handles<Module> modules{"module"};
  std::unordered_set<const Kernel*> functions;
  Stream default_stream;
  Handles<Stream> streams{"stream"};
  Handles<MemoryPool> pools{"memory pool"};
  Handles<Event> events{"event"};
  Handles<Graph> graphs{"graph"}, executable_graphs{"executable graph"};
  int capturing_streams = 0;
  Handles<PhysicalMemory> physical{"physical memory"};
  std::map<CUdeviceptr, const void*> mappings;
  // Binaries, which only a dry card takes, and their functions.
  std::unordered_set<const void*> unread_code;
  // See dry_card_counts().
  std::map<std::string, int64_t> counts;

  CUcontext context() { return reinterpret_cast<CUcontext>(this); }
  int64_t live_allocations() const { return allocations.size() + abandoned_allocations; }
  // Runs what is queued first. A fault in that does not save the context.
  void destroy_context();

  // The default streams are one more Stream.
  Stream& stream(CUstream handle);
  // Queues the task, or records it if the stream is capturing. A dry card does only `when_dry`, and at
  // once. Work counts when it is issued or recorded, and not again when a graph replays it.
  void submit(CUstream handle, Task task, Work when_dry = nullptr);
  // Unless the thread's capture mode is relaxed.
  void forbid_capture() const;
  void count_wait() { ++counts["waits"]; }
};

Driver& driver();
// The calling thread's contexts, the current one last.
std::vector<CUcontext>& context_stack();

CUstreamCaptureMode& thread_capture_mode();

enum class Needs : uint8_t { Nothing, Initialisation, Context };

// Runs the body of an entry point under the lock. A Fault is printed and becomes the status.
CUresult enter(const char* name, Needs needs, const std::function<void(Driver&)>& body);

// As gpusim_last_fault(), but it runs no work.
const char* last_fault();

template <typename T>
T& out(T* pointer) {
  if (!pointer) fail(CUDA_ERROR_INVALID_VALUE, "a pointer argument is null");
  return *pointer;
}

}  // namespace gpusim
