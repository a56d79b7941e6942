// A node's attributes, and the tuning parameters that travel among them.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/isa.h"

namespace ow {

struct TuningParameter {
  const char* family;
  DType dtype;
  const char* name;
  int64_t default_value;
  int64_t minimum;
  int64_t maximum;
  const char* meaning;

  std::string key() const;  // "cdist.f32.parallel_threshold", which is its attribute's name too
};

using AttributeValue = std::variant<int64_t, double, std::string>;

struct AttributeSpec {
  std::string name;
  AttributeValue usual;  // the default, which also gives the kind
  std::string meaning{};
  std::vector<std::string> allowed{};  // for text; empty if any will do
  bool is_required = false;

  static AttributeSpec required(std::string name, AttributeValue example, std::string meaning) {
    return {std::move(name), std::move(example), std::move(meaning), {}, true};
  }
};

// Those that every node takes: the name of a target, and a list of features to do without.
inline constexpr const char* kTargetAttributes[] = {"isa", "without"};

class Attributes {
 public:
  using Value = AttributeValue;

  Attributes() = default;
  Attributes(std::initializer_list<std::pair<const std::string, Value>> values) : values_(values) {}

  void set(const std::string& name, Value value) { values_[name] = std::move(value); }

  // Each throws TypeError for an attribute of another kind. An integer serves as a number.
  std::optional<int64_t> integer(const std::string& name) const;
  std::optional<double> number(const std::string& name) const;
  std::optional<std::string> text(const std::string& name) const;

  // With the defaults filled in. Throws for one that is missing, or that its spec does not allow.
  Attributes completed(const std::vector<AttributeSpec>& specs) const;

  Target target() const;                                  // the best usable one by default
  int64_t tuned(const TuningParameter& parameter) const;  // throws ValueError outside its range

 private:
  template <class T>
  std::optional<T> find(const std::string& name, const char* kind) const;

  std::map<std::string, Value> values_;
};

}  // namespace ow
