// Finds the table of functions that a kernel family's source defines once per ISA.
#pragma once

#include "runtime/isa.h"

#ifdef OW_BUILT_NEON
#define OW_IF_NEON(...) __VA_ARGS__
#else
#define OW_IF_NEON(...)
#endif
#ifdef OW_BUILT_AVX2
#define OW_IF_AVX2(...) __VA_ARGS__
#else
#define OW_IF_AVX2(...)
#endif
#ifdef OW_BUILT_AVX512
#define OW_IF_AVX512(...) __VA_ARGS__
#else
#define OW_IF_AVX512(...)
#endif

// Use inside namespace ow. Declares ow::<isa>::table for each ISA, and table_for(isa).
// A table must be constant-initialised: no vector code may run before dispatch.
// clang-format off
#define OW_DECLARE_KERNELS(Table, table)                          \
  namespace scalar { extern const Table table; }                  \
  namespace neon { extern const Table table; }                    \
  namespace avx2 { extern const Table table; }                    \
  namespace avx512 { extern const Table table; }                  \
  inline const Table& table##_for(Isa isa) {                      \
    switch (isa) {                                                \
      OW_IF_NEON(case Isa::neon: return neon::table;)             \
      OW_IF_AVX2(case Isa::avx2: return avx2::table;)             \
      OW_IF_AVX512(case Isa::avx512: return avx512::table;)       \
      default: return scalar::table;                              \
    }                                                             \
  }
// clang-format on
