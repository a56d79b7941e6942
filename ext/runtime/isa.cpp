#include "runtime/isa.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>

#include "runtime/errors.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace ow {
namespace {

#if defined(__x86_64__)
struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers r;
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

constexpr bool has_all(unsigned word, unsigned bits) { return (word & bits) == bits; }

Isa best_on_this_cpu() {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6;
  if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return Isa::scalar;
  unsigned saved_state = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(high) : "c"(0));
  const Registers extended = cpuid(7, 0);
  if (!has_all(saved_state, kYmmState) || !has_all(extended.ebx, bit_AVX2)) return Isa::scalar;
#ifdef OW_EMULATE_AVX512
  return Isa::avx512_bf16;
#endif
  if (!has_all(saved_state, kZmmState) ||
      !has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
    return Isa::avx2;
  }
  const bool bf16 = extended.eax >= 1 && has_all(cpuid(7, 1).eax, 1u << 5);
  return bf16 ? Isa::avx512_bf16 : Isa::avx512;
}
#elif defined(__aarch64__)
Isa best_on_this_cpu() { return Isa::neon; }
#else
Isa best_on_this_cpu() { return Isa::scalar; }
#endif

std::string listed(std::span<const Isa> isas) {
  std::string names;
  for (Isa isa : isas) names += std::string(names.empty() ? "" : ", ") + name_of(isa);
  return names;
}

Isa parse(std::string_view name, const char* source) {
  for (Isa isa : kIsas) {
    if (name == name_of(isa)) return isa;
  }
  throw ValueError(std::string("unknown ") + source + " '" + std::string(name) +
                   "'; the known ones are " + listed(kIsas));
}

std::vector<Isa> find_usable() {
  const char* setting = std::getenv("OPWRIGHT_ISA");
  const Isa cap = setting && *setting ? parse(setting, "OPWRIGHT_ISA") : Isa::avx512_bf16;
  std::vector<Isa> isas;
  for (Isa isa : kIsas) {
    if (isa <= cap && is_built(isa) && is_built(base_isa(isa)) && cpu_supports(isa)) {
      isas.push_back(isa);
    }
  }
  return isas;
}

}  // namespace

const char* name_of(Isa isa) {
  constexpr const char* kNames[] = {"scalar", "neon", "avx2", "avx512", "avx512_bf16"};
  return kNames[static_cast<int>(isa)];
}

bool is_built(Isa isa) {
  switch (isa) {
#ifdef OW_BUILT_NEON
    case Isa::neon:
#endif
#ifdef OW_BUILT_AVX2
    case Isa::avx2:
#endif
#ifdef OW_BUILT_AVX512
    case Isa::avx512:
#endif
#ifdef OW_BUILT_AVX512_BF16
    case Isa::avx512_bf16:
#endif
    case Isa::scalar:
      return true;
    default:
      return false;
  }
}

bool cpu_supports(Isa isa) {
  static const Isa best = best_on_this_cpu();
  return isa == Isa::neon ? best == Isa::neon : isa <= best;
}

const std::vector<Isa>& usable_isas() {
  static const std::vector<Isa> isas = find_usable();
  return isas;
}

Isa resolve_isa(std::string_view name) {
  const std::vector<Isa>& usable = usable_isas();
  if (name.empty()) return usable.back();
  const Isa isa = parse(name, "isa");
  if (std::find(usable.begin(), usable.end(), isa) != usable.end()) return isa;
  const char* cause = !cpu_supports(isa) ? "this CPU lacks it"
                      : !is_built(isa)   ? "this build lacks it"
                                         : "OPWRIGHT_ISA rules it out";
  throw ValueError("isa '" + std::string(name) + "' is not usable: " + cause + "; choose from " +
                   listed(usable));
}

Isa base_isa(Isa isa) { return isa == Isa::avx512_bf16 ? Isa::avx512 : isa; }

}  // namespace ow
