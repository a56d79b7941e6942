#include "runtime/cpu.h"

#include "runtime/system.h"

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

#ifdef OW_EMULATE_AMX
constexpr bool kEmulatesAmx = true;
#else
constexpr bool kEmulatesAmx = false;
#endif

constexpr unsigned kZen3Or4 = 0x19, kZen5 = 0x1a;

// 0 for other makers.
unsigned amd_family() {
  if (cpuid(0, 0).ebx != signature_AMD_ebx) return 0;
  const unsigned version = cpuid(1, 0).eax;
  return (version >> 8 & 0xf) + (version >> 20 & 0xff);
}

Cpu detect_cpu() {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6, kMatrixState = 3u << 17;
  constexpr unsigned kAmx = 1u << 22 | 3u << 24;  // its registers, bfloat16 and int8
  constexpr unsigned kAvxVnni = 1u << 4, kAvx512Bf16 = 1u << 5, kAvx512Vnni = 1u << 11;
  constexpr unsigned kTellsStateInUse = 1u << 2;
  Cpu cpu;
  if (!has_all(cpuid(1, 0).ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return cpu;
  unsigned saved_state = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(high) : "c"(0));
  const Registers extended = cpuid(7, 0), further = extended.eax >= 1 ? cpuid(7, 1) : Registers();
  if (!has_all(saved_state, kYmmState) || !has_all(extended.ebx, bit_AVX2)) return cpu;
  cpu.isas.push_back(Isa::avx2);
  cpu.streams_unaided = amd_family() == kZen3Or4;
  cpu.fetches_near = amd_family() >= kZen5;
  cpu.has_spare_pipes = amd_family() >= kZen3Or4;
  cpu.prefers_streams = amd_family() == kZen3Or4;
  cpu.renames_x87_with_vectors = amd_family() != 0 && has_all(cpuid(0xd, 1).eax, kTellsStateInUse);
  if (has_all(further.eax, kAvxVnni)) cpu.features.add(Feature::avx_vnni);
#ifdef OW_EMULATE_AVX512
  cpu.isas.push_back(Isa::avx512);
  cpu.features = {Feature::avx512_bf16, Feature::avx512_vnni, Feature::avx_vnni, Feature::amx,
                  Feature::spare_adders};
  return cpu;
#endif
  // Crossing is untimed on Zen 4, which shares its family with Zen 3 and has AVX-512.
  if (amd_family() >= kZen5 || (amd_family() == kZen3Or4 && !has_all(extended.ebx, bit_AVX512F)))
    cpu.features.add(Feature::spare_adders);
  if (!(has_all(saved_state, kZmmState) || system::saves_avx512_on_first_use()) ||
      !has_all(extended.ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL)) {
    return cpu;
  }
  cpu.isas.push_back(Isa::avx512);
  if (has_all(further.eax, kAvx512Bf16)) cpu.features.add(Feature::avx512_bf16);
  if (has_all(extended.ecx, kAvx512Vnni)) cpu.features.add(Feature::avx512_vnni);
  if (kEmulatesAmx ||
      (has_all(extended.edx, kAmx) && has_all(saved_state, kMatrixState) && system::permits_amx()))
    cpu.features.add(Feature::amx);
  return cpu;
}
#else
Cpu detect_cpu() {
  Cpu cpu;
#ifdef __aarch64__
  cpu.isas.push_back(Isa::neon);
  if (system::has_neon_dot()) cpu.features.add(Feature::neon_dot);
#endif
  return cpu;
}
#endif

}  // namespace

const Cpu& this_cpu() {
  static const Cpu cpu = detect_cpu();
  return cpu;
}

}  // namespace ow
