// The stand-in for libnvidia-ml, as far as PyTorch asks it: one card, on no fabric, with no NVLink.
// NVIDIA's runtime wheels have no nvml.h, so its few types are spelled out here.
#include <cstdint>

namespace {

enum Status : int { Success = 0, InvalidArgument = 2, NotSupported = 3 };

struct FabricInfo {
  uint32_t version;
  uint8_t cluster_uuid[16];
  Status status;
  uint32_t clique;
  uint8_t state;
};

constexpr uint8_t kNoFabric = 0;
constexpr int kDriverVersion = 13000;
constexpr int kTheCard = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return Success; }
int nvmlInit() { return nvmlInit_v2(); }

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = kDriverVersion;
  return Success;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 1;
  return Success;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus*/, const void** card) {
  *card = &kTheCard;
  return Success;
}

int nvmlDeviceGetGpuFabricInfoV(const void* card, FabricInfo* info) {
  if (card != &kTheCard) return InvalidArgument;
  info->status = Success;
  info->state = kNoFabric;
  return Success;
}

// Each process has a card of its own, so there is no other to report.
int nvmlDeviceGetComputeRunningProcesses(const void* card, unsigned* count, void* /*processes*/) {
  *count = 0;
  return card == &kTheCard ? Success : InvalidArgument;
}

int nvmlDeviceGetNvLinkRemoteDeviceType() { return NotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return NotSupported; }
}
// NOLINTEND(readability-identifier-naming)
