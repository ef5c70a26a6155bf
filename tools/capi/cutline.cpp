#include "tools/capi/include/cutline/cutline.h"

#include "runtime/kernel_cache.h"

namespace cutline {

const char* version() { return CUTLINE_VERSION; }

Program compile(const Plan& plan, const std::string& arch) {
  return compile(plan.graph, plan.schedule,
                 {.hardware = plan.hardware(), .arch = arch, .cache = default_cache_directory()});
}

}  // namespace cutline
