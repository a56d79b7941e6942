#include "python/arrays.h"
#include "python/bindings.h"
#include "runtime/errors.h"

NB_MODULE(_core, module) {
  using namespace ow::python;
  import_numpy();
  // Notebooks and caches keep sessions until the interpreter ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const ow::TypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    }
  });
  bind_machine(module);
  bind_node_types(module);
  bind_node(module);
  bind_plan(module);
  bind_index(module);
}
