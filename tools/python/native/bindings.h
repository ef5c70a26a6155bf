// The parts of the module cutline._core. Each lets go of the interpreter's lock for any long work.
#pragma once

#include <nanobind/nanobind.h>

#include "tools/capi/include/cutline/cutline.h"

namespace cutline::python {

namespace nb = nanobind;

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

void bind_planning(nb::module_& module);
void bind_running(nb::module_& module);
void bind_torch(nb::module_& module);

}  // namespace cutline::python
