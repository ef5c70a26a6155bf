#include "tools/python/native/bindings.h"

namespace cutline::python {
namespace {

void raise(const char* kind, const std::string& message, const char* node = nullptr) {
  // A message may quote a file that is not UTF-8.
  const nb::object text = nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "replace"));
  const nb::object error = nb::module_::import_("cutline.errors").attr(kind)(text);
  if (node) error.attr("node") = node;
  PyErr_SetObject(error.type().ptr(), error.ptr());
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const LoweringError& error) {
    raise("UserError", error.what(), error.node());
  } catch (const UserError& error) {
    raise("UserError", error.what());
  } catch (const BudgetError& error) {
    raise("BudgetError", error.what());
  } catch (const SystemError& error) {
    raise("MachineError", error.what());
  } catch (const Error& error) {
    raise("InternalError", error.what());
  }
}

}  // namespace
}  // namespace cutline::python

NB_MODULE(_core, module) {
  using namespace cutline::python;
  // Frameworks keep compiled steps in global caches, which outlive the module.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = cutline::version();
  bind_planning(module);
  bind_running(module);
  bind_torch(module);
}
