#pragma once

#include <nanobind/nanobind.h>

#include "runtime/pool.h"

namespace ow::python {

namespace nb = nanobind;

void bind_index(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_node(nb::module_& module);
void bind_node_types(nb::module_& module);
void bind_plan(nb::module_& module);

// Needs the GIL. Sets Python's error, in ONNX Runtime's words, if RunOptions.terminate is set.
inline bool terminated(nb::handle run_options) {
  if (run_options.is_none() || !nb::bool_(run_options.attr("terminate"))) return false;
  PyErr_SetString(PyExc_ValueError, "Exiting due to terminate flag being set to true.");
  return true;
}

// Runs work(parallel) without the GIL. Ctrl-C, another signal's handler or the options can stop it.
template <class Work>
void compute(int threads, const Work& work, nb::handle run_options = nb::none()) {
  if (terminated(run_options)) throw nb::python_error();
  const auto interrupted = [run_options] {
    const nb::gil_scoped_acquire acquired;
    return PyErr_CheckSignals() != 0 || terminated(run_options);
  };
  try {
    const nb::gil_scoped_release released;
    work(PoolParallel(threads, interrupted));
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
}

}  // namespace ow::python
