// The AVX-512 intrinsics: the compiler's, or SIMDe's emulation in a test build.
#pragma once

#ifdef OW_EMULATE_AVX512
#include "tests/emulated_avx512.h"
#else
// GCC 12 warns about the deliberately undefined registers in its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif
