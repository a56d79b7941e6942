#pragma once

namespace ow {

struct BuildInfo {
  const char* compiler;
  const char* flags;
  const char* revision;  // empty when built outside a git checkout
};

extern const BuildInfo kBuildInfo;

}  // namespace ow
