// Which instruction sets this build has, this CPU runs, and this process may use.
#pragma once

#include <string_view>
#include <vector>

namespace ow {

enum class Isa { scalar, neon, avx2, avx512, avx512_bf16 };
inline constexpr Isa kIsas[] = {Isa::scalar, Isa::neon, Isa::avx2, Isa::avx512, Isa::avx512_bf16};

const char* name_of(Isa isa);
bool is_built(Isa isa);
bool cpu_supports(Isa isa);  // the operating system must save its registers too

// Built, supported and not above OPWRIGHT_ISA; best last.
const std::vector<Isa>& usable_isas();

// The named ISA, or the best for an empty name. Throws ValueError if it is not usable.
Isa resolve_isa(std::string_view name);

// avx512_bf16 has kernels of its own only for bfloat16 products; all else runs as avx512.
Isa base_isa(Isa isa);

}  // namespace ow
