#include "runtime/build_info.h"

namespace ow {

const BuildInfo kBuildInfo{OW_COMPILER, OW_FLAGS, OW_REVISION};

}  // namespace ow
