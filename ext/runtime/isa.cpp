#include "runtime/isa.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include "runtime/cpu.h"
#include "runtime/errors.h"

namespace ow {
namespace {

struct FeatureFacts {
  const char* name;
  std::initializer_list<Isa> extends;
  Features needs{};  // since its kernels use them too
};
const FeatureFacts kFacts[] = {{"avx512_bf16", {Isa::avx512}},
                               {"avx512_vnni", {Isa::avx512}},
                               {"avx_vnni", {Isa::avx2, Isa::avx512}},
                               {"neon_dot", {Isa::neon}},
                               {"amx", {Isa::avx512}, {Feature::avx512_bf16}},
                               {"spare_adders", {Isa::avx2, Isa::avx512}}};

Target less_the_unsupported(Target target) {
  for (Feature feature : kFeatures) {
    if (!target.features.contains(kFacts[static_cast<int>(feature)].needs))
      target.features.remove({feature});
  }
  return target;
}

std::string listed(std::span<const Target> targets) {
  std::string names;
  for (Target target : targets) names += std::string(names.empty() ? "" : ", ") + name_of(target);
  return names;
}

size_t parse(std::string_view name, const char* source) {
  std::vector<Target> known;
  for (const NamedTarget& named : kNamedTargets) {
    if (name == named.name) return known.size();
    known.push_back(named.promised);
  }
  throw ValueError(std::string("unknown ") + source + " '" + std::string(name) +
                   "'; the known ones are " + listed(known));
}

Target with_what_the_cpu_adds(Target promised) {
  Target target = promised;
  for (Feature feature : kFeatures) {
    const auto& extends = kFacts[static_cast<int>(feature)].extends;
    Target more = target;
    more.features.add(feature);
    if (std::ranges::count(extends, target.isa) && cpu_supports(more) &&
        name_index(more) == name_index(promised)) {
      target = more;
    }
  }
  return less_the_unsupported(target);
}

std::vector<Target> find_usable() {
  const char* cap = std::getenv("OPWRIGHT_ISA");
  const size_t count = cap && *cap ? parse(cap, "OPWRIGHT_ISA") + 1 : std::size(kNamedTargets);
  std::vector<Target> targets;
  for (const auto& [name, promised] : std::span(kNamedTargets, count)) {
    if (is_built(promised) && cpu_supports(promised)) {
      targets.push_back(with_what_the_cpu_adds(promised));
    }
  }
  return targets;
}

Target find_target(std::string_view name) {
  const std::vector<Target>& usable = usable_targets();
  if (name.empty()) return usable.back();
  const size_t index = parse(name, "isa");
  for (Target target : usable) {
    if (name_index(target) == index) return target;
  }
  const Target promised = kNamedTargets[index].promised;
  const char* cause = !cpu_supports(promised) ? "this CPU lacks it"
                      : !is_built(promised)   ? "this build lacks it"
                                              : "OPWRIGHT_ISA rules it out";
  throw ValueError("isa '" + std::string(name) + "' is not usable: " + cause + "; choose from " +
                   listed(usable));
}

}  // namespace

size_t name_index(Target target) {
  size_t index = std::size(kNamedTargets) - 1;
  while (kNamedTargets[index].promised.isa != target.isa ||
         !target.features.contains(kNamedTargets[index].promised.features)) {
    --index;
  }
  return index;
}

const char* name_of(Feature feature) { return kFacts[static_cast<int>(feature)].name; }

bool is_built(Target target) {
  const auto listed_by_the_build = [](const char* name) {
    return std::string_view("," OW_BUILT_TARGETS ",").find(std::string(",") + name + ",") !=
           std::string_view::npos;
  };
  return listed_by_the_build(name_of(target.isa)) && listed_by_the_build(name_of(target));
}

bool cpu_supports(Target target) {
  return std::ranges::count(this_cpu().isas, target.isa) &&
         this_cpu().features.contains(target.features);
}

Features cpu_features() { return this_cpu().features; }

const std::vector<Target>& usable_targets() {
  static const std::vector<Target> targets = find_usable();
  return targets;
}

std::vector<Isa> usable_isas() {
  std::vector<Isa> isas;
  for (Target target : usable_targets()) {
    if (isas.empty() || isas.back() != target.isa) isas.push_back(target.isa);
  }
  return isas;
}

std::vector<std::string> names_of(Features features) {
  std::vector<std::string> names;
  for (Feature feature : kFeatures) {
    if (features.contains({feature})) names.push_back(name_of(feature));
  }
  return names;
}

Target resolve_target(std::string_view name, std::string_view without) {
  Target target = find_target(name);
  while (!without.empty()) {
    const std::string_view word = without.substr(0, without.find(','));
    without.remove_prefix(std::min(without.size(), word.size() + 1));
    const auto is_it = [&](Feature feature) { return word == name_of(feature); };
    const Feature* found = std::ranges::find_if(kFeatures, is_it);
    if (found == std::end(kFeatures)) {
      throw ValueError("unknown CPU feature '" + std::string(word) + "'");
    }
    target.features.remove({*found});
  }
  return less_the_unsupported(target);
}

}  // namespace ow
