// What attention's masks say of a batch's tokens.
// AttendedTokens adds to those that are Given all on which their results can depend.
// UnmaskedTokens adds those that are not hidden from themselves, and so are no padding.
#include "nodes/attention/masking.h"

namespace ow::attention {
namespace {

class TokenFinder : public Node {
 public:
  explicit TokenFinder(const Attributes& attributes)
      : masking_(attributes), reach_(*attributes.number("reach")) {}

  KernelId kernel(Inputs) const override { return {DType::boolean, {Isa::scalar}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    heads_of(inputs);
    outputs[0].shape = inputs[0].shape;
  }

 protected:
  static int64_t heads_of(Inputs inputs) {
    const Shape& given = inputs[0].shape;
    if (given.rank() != 2) {
      throw ValueError("Given has shape " + given.text() + ", not [batch, length]");
    }
    Shape scores{given[0], 1, given[1], given[1]};
    for (const Tensor& plane : inputs.subspan(1)) {
      if (plane.present()) broadcast_with(scores[1], dim_from_end(plane.shape, 3));
    }
    Masking::fit(inputs.subspan(1), scores, false);
    return scores[1];
  }

  // What the masks make of a score of 0.
  static float level(const Masks& masks, int64_t query, int64_t key) {
    const auto index = [&](int i) {
      return query * masks.planes[i].query_stride + key * masks.planes[i].key_stride;
    };
    const auto number = [&](int i) {
      const float* data = static_cast<const float*>(masks.planes[i].data);
      return data ? data[index(i)] : 0.0f;
    };
    const uint8_t* keep = static_cast<const uint8_t*>(masks.planes[kKeep].data);
    const bool kept = !keep || (keep[index(kKeep)] != 0) != masks.inverted;
    return (kept ? number(kBias) : masks.fill) + number(kMask);
  }

  Masking masking_;
  double reach_;
};

class AttendedTokens final : public TokenFinder {
 public:
  using TokenFinder::TokenFinder;

  size_t workspace(Inputs inputs, const Parallel&) const override {
    return inputs[0].shape[1] * sizeof(int64_t);
  }

  void run(const Call& call) const override {
    const Tensor& result = call.outputs[0];
    if (result.shape.elements() == 0) return;
    const int64_t heads = heads_of(call.inputs), length = result.shape[1];
    int64_t* pending = static_cast<int64_t*>(call.workspace);
    uint8_t* live = result.as<uint8_t>();
    const uint8_t* given = call.inputs[0].as<uint8_t>();
    bool any = false;
    for (int64_t batch = 0; batch < result.shape[0]; ++batch, live += length, given += length) {
      int64_t count = 0;
      for (int64_t at = 0; at < length; ++at) {
        if ((live[at] = given[at] != 0)) pending[count++] = at;
      }
      any |= count > 0;
      bool alike = false;  // whether all queries see the same keys
      for (int64_t next = 0; next < count && count < length && !alike; ++next) {
        const int64_t query = pending[next];
        for (int64_t head = 0; head < heads; ++head) {
          const Masks masks = masking_.of_head(call.inputs.subspan(1), batch, head, length, length);
          const int64_t keys = std::min(length, query + masks.diagonal + 1);
          const double floor = top_level(masks, query, keys) - reach_;
          for (int64_t key = 0; key < keys; ++key) {
            if (live[key] || level(masks, query, key) < floor) continue;
            live[key] = 1;
            pending[count++] = key;
          }
          alike = masks.diagonal == length;
          for (const Plane& plane : masks.planes) alike &= plane.query_stride == 0;
        }
      }
    }
    if (!any) result.as<uint8_t>()[0] = 1;  // spares the other nodes an empty tensor
  }

 private:
  // NaN where it is so large that rounding could level the keys, all of which then matter.
  static double top_level(const Masks& masks, int64_t query, int64_t keys) {
    float top = -INFINITY;
    for (int64_t key = 0; key < keys; ++key) top = std::max(top, level(masks, query, key));
    return std::abs(top) < 1e30f ? top : NAN;
  }
};

class UnmaskedTokens final : public TokenFinder {
 public:
  using TokenFinder::TokenFinder;

  void run(const Call& call) const override {
    const Tensor& result = call.outputs[0];
    if (result.shape.elements() == 0) return;
    const int64_t heads = heads_of(call.inputs), length = result.shape[1];
    std::copy_n(call.inputs[0].as<uint8_t>(), result.shape.elements(), result.as<uint8_t>());
    for (int64_t item = 0; item < result.shape[0] * heads; ++item) {
      const Masks masks =
          masking_.of_head(call.inputs.subspan(1), item / heads, item % heads, length, length);
      uint8_t* flags = result.as<uint8_t>() + item / heads * length;
      for (int64_t at = 0; at < length; ++at) flags[at] |= !(level(masks, at, at) < -reach_);
    }
  }
};

template <class Operator>
NodeType finder_type(const char* name) {
  constexpr DType kFlags = DType::boolean;
  NodeType type{.name = name,
                .family = "",
                .inputs = Masking::ports(),
                .outputs = {{"Found"}},
                .signatures = {{{kFlags, DType::f32, kFlags, DType::f32}, {kFlags}}},
                .attributes = Masking::attributes(),
                .create = create<Operator>};
  type.inputs.insert(type.inputs.begin(), {"Given", "[batch, length]"});
  type.attributes.push_back(
      AttributeSpec::required("reach", 1.0, "a key that the masks lower by more is hidden"));
  return type;
}

const NodeRegistration attended(finder_type<AttendedTokens>("AttendedTokens"));
const NodeRegistration unmasked(finder_type<UnmaskedTokens>("UnmaskedTokens"));

}  // namespace
}  // namespace ow::attention
