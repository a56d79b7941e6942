#pragma once

#define OW_INLINE [[gnu::always_inline]] inline
#define OW_INLINE_LAMBDA __attribute__((always_inline))
#define OW_UNROLLED _Pragma("GCC unroll 32")
#define OW_NOT_UNROLLED _Pragma("GCC unroll 1")
