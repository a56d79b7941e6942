#include "nodes/compiled/entries.h"

#include <atomic>
#include <random>

#include "runtime/errors.h"

namespace ow::compiled {
namespace {

// A list that only grows needs no lock, and so none to hold across a fork.
struct Link {
  int64_t id;
  Loaded loaded;
  const Link* next;
};
std::atomic<const Link*> newest{nullptr};

}  // namespace

int64_t add_entry(Loaded loaded) {
  std::random_device entropy;
  const int64_t id = std::uniform_int_distribution<int64_t>(int64_t{1} << 32)(entropy);
  Link* const link = new Link{id, std::move(loaded), newest};
  while (!newest.compare_exchange_weak(link->next, link)) {
  }
  return id;
}

const Loaded& find_entry(int64_t id) {
  for (const Link* link = newest; link; link = link->next) {
    if (link->id == id) return link->loaded;
  }
  throw ValueError(
      "its kernel was compiled in another process; call compile_kernel, and load the original "
      "model");
}

}  // namespace ow::compiled
