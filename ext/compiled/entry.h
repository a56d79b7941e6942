// Follows the user's own code, and defines the one name that their library exports.
#pragma once

#ifdef _WIN32
#define OW_EXPORTED __declspec(dllexport)
#else
#define OW_EXPORTED __attribute__((visibility("default")))
#endif

extern "C" OW_EXPORTED void opwright_kernel(const Host* host, bool computing) {
  guarded(*host, [&](const Call& call) {
    if (computing) {
      run(call);  // a kernel must define void run(const Call& call)
    } else {
      shapes(call);
    }
  });
}
