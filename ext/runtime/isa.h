// Which instructions this build has, this CPU runs, and this process may use.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ow {

// The vector types. Every kernel is compiled once for each.
enum class Isa { scalar, neon, avx2, avx512 };

// Further instructions, which a CPU has or lacks in any combination, and a few kernels can use.
// The last is no instruction, but vector adders that work beside the multipliers.
enum class Feature { avx512_bf16, avx512_vnni, avx_vnni, neon_dot, amx, spare_adders };
inline constexpr Feature kFeatures[] = {Feature::avx512_bf16, Feature::avx512_vnni,
                                        Feature::avx_vnni,    Feature::neon_dot,
                                        Feature::amx,         Feature::spare_adders};

class Features {
 public:
  constexpr Features() = default;
  constexpr Features(std::initializer_list<Feature> features) {
    for (Feature feature : features) add(feature);
  }

  constexpr void add(Feature feature) { bits_ |= 1u << static_cast<int>(feature); }
  constexpr void remove(Features other) { bits_ &= ~other.bits_; }
  constexpr bool contains(Features other) const { return (other.bits_ & ~bits_) == 0; }

 private:
  uint32_t bits_ = 0;
};

// What a node may use, or what a kernel needs.
struct Target {
  Isa isa;
  Features features{};
};

// A value of `isa=`. Where one name promises a feature, the others for that ISA leave it out.
struct NamedTarget {
  const char* name;
  Target promised;
};
inline constexpr NamedTarget kNamedTargets[] = {
    {"scalar", {Isa::scalar}},
    {"neon", {Isa::neon}},
    {"avx2", {Isa::avx2}},
    {"avx512", {Isa::avx512}},
    {"avx512_bf16", {Isa::avx512, {Feature::avx512_bf16}}},
};

// The last of kNamedTargets whose promise the target keeps.
size_t name_index(Target target);
inline const char* name_of(Target target) { return kNamedTargets[name_index(target)].name; }
inline const char* name_of(Isa isa) { return name_of(Target{isa}); }
const char* name_of(Feature feature);
std::vector<std::string> names_of(Features features);

bool is_built(Target target);
bool cpu_supports(Target target);  // the operating system must save its registers too
Features cpu_features();

// Built, supported and not after OPWRIGHT_ISA, each with all the features that it may use here.
// The best is last.
const std::vector<Target>& usable_targets();
std::vector<Isa> usable_isas();

// The named target, or the best for an empty name, less the features in a list such as "a,b".
// Throws ValueError if it is not usable.
Target resolve_target(std::string_view name, std::string_view without = "");

}  // namespace ow
