// The users' kernels that this process has loaded.
#pragma once

#include <string>

#include "compiled/abi.h"
#include "runtime/usage.h"

namespace ow::compiled {

struct Loaded {
  Entry entry;
  std::string family;
  KernelId kernel;
  int outputs;
};

// A node names its kernel by this number, never by an address or a path, so a model from anywhere
// else can run no code. Kernels stay loaded for as long as the process lives.
int64_t add_entry(Loaded loaded);
const Loaded& find_entry(int64_t id);  // throws ValueError

}  // namespace ow::compiled
