#pragma once

#define OW_INLINE [[gnu::always_inline]] inline
