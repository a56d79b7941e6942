#include "runtime/attributes.h"

#include <algorithm>

#include "runtime/errors.h"

namespace ow {

std::string TuningParameter::key() const {
  return std::string(family) + "." + short_name(dtype) + "." + name;
}

template <class T>
std::optional<T> Attributes::find(const std::string& name, const char* kind) const {
  const auto entry = values_.find(name);
  if (entry == values_.end()) return std::nullopt;
  if (const T* value = std::get_if<T>(&entry->second)) return *value;
  throw TypeError("attribute '" + name + "' must be " + kind);
}

std::optional<int64_t> Attributes::integer(const std::string& name) const {
  return find<int64_t>(name, "an integer");
}

std::optional<double> Attributes::number(const std::string& name) const {
  const auto entry = values_.find(name);
  if (entry != values_.end() && std::holds_alternative<int64_t>(entry->second)) {
    return static_cast<double>(std::get<int64_t>(entry->second));
  }
  return find<double>(name, "a number");
}

std::optional<std::string> Attributes::text(const std::string& name) const {
  return find<std::string>(name, "a string");
}

Attributes Attributes::completed(const std::vector<AttributeSpec>& specs) const {
  Attributes all = *this;
  for (const AttributeSpec& spec : specs) {
    const bool absent = all.values_.try_emplace(spec.name, spec.usual).second;
    if (absent && spec.is_required) {
      throw ValueError("attribute '" + spec.name + "' is missing; set it to " + spec.meaning);
    }
    if (std::holds_alternative<int64_t>(spec.usual)) {
      all.integer(spec.name);
    } else if (std::holds_alternative<double>(spec.usual)) {
      all.number(spec.name);
    } else if (const std::string value = *all.text(spec.name);
               !spec.allowed.empty() && !std::ranges::count(spec.allowed, value)) {
      std::string known;
      for (const std::string& each : spec.allowed) {
        known += (known.empty() ? "" : ", ") + (each.empty() ? "''" : each);
      }
      throw ValueError("unknown " + spec.name + " '" + value + "'; use one of " + known);
    }
  }
  return all;
}

Target Attributes::target() const {
  return resolve_target(text("isa").value_or(""), text("without").value_or(""));
}

int64_t Attributes::tuned(const TuningParameter& parameter) const {
  const int64_t value = integer(parameter.key()).value_or(parameter.default_value);
  if (value < parameter.minimum || value > parameter.maximum) {
    throw ValueError("tuning parameter '" + parameter.key() + "' must be between " +
                     std::to_string(parameter.minimum) + " and " +
                     std::to_string(parameter.maximum) + ", not " + std::to_string(value));
  }
  return value;
}

}  // namespace ow
