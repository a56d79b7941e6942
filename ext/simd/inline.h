#pragma once

#define OW_NOT_UNROLLED _Pragma("GCC unroll 1")

// Tiles that are inlined and unrolled in full are most of the compiler's work. Builds that only
// check the kernels can leave that to its own judgement.
#if defined(OW_QUICK_BUILD) || defined(OW_EMULATE_AVX512)
#define OW_INLINE inline
#define OW_INLINE_LAMBDA
#define OW_UNROLLED
#else
#define OW_INLINE [[gnu::always_inline]] inline
#define OW_INLINE_LAMBDA __attribute__((always_inline))
#define OW_UNROLLED _Pragma("GCC unroll 32")
#endif
