#pragma once

#include <nanobind/nanobind.h>

#include "runtime/pool.h"

namespace ow::python {

namespace nb = nanobind;

void bind_machine(nb::module_& module);
void bind_node(nb::module_& module);
void bind_plan(nb::module_& module);

// Runs work(parallel) without the GIL, and lets Ctrl-C or any other signal handler stop it.
template <class Work>
void compute(int threads, const Work& work) {
  const auto interrupted = [] {
    const nb::gil_scoped_acquire acquired;
    return PyErr_CheckSignals() != 0;
  };
  try {
    const nb::gil_scoped_release released;
    work(PoolParallel(threads, interrupted));
  } catch (const Interrupted&) {
    throw nb::python_error();
  }
}

}  // namespace ow::python
