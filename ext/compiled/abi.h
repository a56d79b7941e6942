// What passes between the library and a kernel that a user has compiled. It is plain data, so the
// two need not share a compiler, and no exception crosses.
#pragma once

#include <cstdint>

namespace ow::compiled {

inline constexpr int kMostInputs = 8, kMostOutputs = 4;

struct View {
  void* data;
  const int64_t* dims;
  int64_t rank;  // -1 for one that is absent
};

// A function that returns false has failed, and the kernel must then return too.
struct Host {
  void* self;
  View inputs[kMostInputs];
  View outputs[kMostOutputs];
  bool (*set_shape)(void* self, int output, const int64_t* dims, int64_t rank);
  bool (*number)(void* self, const char* name, double* value);
  bool (*text)(void* self, const char* name, const char** value);
  bool (*for_rows)(void* self, int64_t rows, int64_t width,
                   void (*body)(void* context, int64_t first, int64_t end), void* context);
  void (*fail)(void* self, const char* message);
};

// Called twice for each run: for the outputs' shapes, and then to fill them.
using Entry = void (*)(const Host* host, bool computing);

}  // namespace ow::compiled
