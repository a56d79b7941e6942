// Facts about the build and the machine.

#include "runtime/machine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdio>
#include <cstdlib>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "kernels/peak.h"
#include "ort/kernel.h"
#include "python/bindings.h"
#include "runtime/buffer.h"
#include "runtime/build_info.h"
#include "runtime/usage.h"

namespace ow::python {
namespace {

template <class Predicate>
std::vector<std::string> isas_where(Predicate holds) {
  std::vector<std::string> names;
  for (Isa isa : kIsas) {
    if (holds(isa)) names.push_back(name_of(isa));
  }
  return names;
}

}  // namespace

void bind_machine(nb::module_& module) {
  using namespace nb::literals;
  module.attr("FORMAT_VERSION") = ort::kFormatVersion;
  module.attr("MOST_THREADS") = kMostThreads;
  module.attr("SCRATCH_BYTES") = kScratchBytes;
  module.attr("BUFFER_CACHE_BYTES") = kBufferCacheBytes;
  module.attr("COMPILER") = kBuildInfo.compiler;
  module.attr("FLAGS") = kBuildInfo.flags;
  module.attr("REVISION") = kBuildInfo.revision;

  module.def("built_isas", [] { return isas_where(is_built); });
  module.def("cpu_isas", [] { return isas_where(cpu_supports); });
  module.def("usable_isas", [] {
    return isas_where([](Isa isa) { return std::ranges::count(usable_isas(), isa) > 0; });
  });
  module.def(
      "resolve_isa", [](const std::string& name) { return name_of(resolve_isa(name)); }, "name"_a);
  module.def("default_threads", default_threads);
  module.def("memory_limit", memory_limit);
  module.def("buffer_cache_bytes", buffer_cache_bytes);
  module.def("usage", UsageCounter::snapshot);
  module.def(
      "multiply_add",
      [](const std::string& isa, bool wide, int64_t rounds) {
        const PeakKernels& kernels = peak_kernels_for(resolve_isa(isa));
        return (wide ? kernels.f64 : kernels.f32)(rounds);
      },
      "isa"_a, "wide"_a, "rounds"_a, nb::call_guard<nb::gil_scoped_release>(),
      "Run a bare multiply-add loop (float64 if wide) and return the operations done.");
  module.def(
      "exit_without_destructors",
      [] {
#ifdef __GLIBC__
        const auto leave = [](int status, void*) {
          std::fflush(nullptr);
          std::_Exit(status);
        };
        on_exit(leave, nullptr);
#endif
      },
      "Once Python has finished, end the process without the C exit handlers registered so far.");
  module.def(
      "trim_heap",
      [] {
#ifdef __GLIBC__
        malloc_trim(0);
#endif
      },
      "Return freed heap pages to the system.");
}

}  // namespace ow::python
