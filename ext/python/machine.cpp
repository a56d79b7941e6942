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

#include "ort/kernel.h"
#include "python/bindings.h"
#include "runtime/buffer.h"
#include "runtime/build_info.h"
#include "runtime/contention.h"
#include "runtime/peak.h"
#include "runtime/usage.h"

namespace ow::python {
namespace {

template <class Predicate>
std::vector<std::string> isas_where(Predicate holds) {
  std::vector<std::string> names;
  for (const auto& [name, target] : kNamedTargets) {
    if (holds(target)) names.push_back(name);
  }
  return names;
}

}  // namespace

void bind_machine(nb::module_& module) {
  using namespace nb::literals;
  module.attr("FORMAT_VERSION") = ort::kFormatVersion;
  module.attr("MOST_THREADS") = kMostThreads;
  module.attr("BUFFER_CACHE_BYTES") = kBufferCacheBytes;
  module.attr("COMPILER") = kBuildInfo.compiler;
  module.attr("FLAGS") = kBuildInfo.flags;
  module.attr("REVISION") = kBuildInfo.revision;

  module.def("built_isas", [] { return isas_where(is_built); });
  module.def("cpu_isas", [] { return isas_where(cpu_supports); });
  module.def("known_isas", [] { return isas_where([](Target) { return true; }); });
  module.def("usable_isas", [] {
    std::vector<std::string> names;
    for (Target target : usable_targets()) names.push_back(name_of(target));
    return names;
  });
  module.def(
      "resolve_isa", [](const std::string& name) { return name_of(resolve_target(name)); },
      "name"_a);
  module.def("known_features", [] {
    Features all;
    for (Feature feature : kFeatures) all.add(feature);
    return names_of(all);
  });
  module.def("cpu_features", [] { return names_of(cpu_features()); });
  module.def("default_threads", default_threads);
  module.def("memory_limit", memory_limit);
  module.def("buffer_cache_bytes", buffer_cache_bytes);
  module.def("usage", UsageCounter::snapshot);
  module.def(
      "multiply_add",
      [](const std::string& isa, const std::string& dtype, int64_t rounds, bool with_weights,
         const std::string& without) {
        return peak_loop_for(resolve_target(isa, without), dtype_named(dtype),
                             with_weights)(rounds);
      },
      "isa"_a, "dtype"_a, "rounds"_a, "with_weights"_a = false, "without"_a = "",
      nb::call_guard<nb::gil_scoped_release>(),
      "Run a bare multiply-add loop, as products of that type do, and return the operations done.");
  module.def("contention", contention, "A number that rises while another thread shares the core.");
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
