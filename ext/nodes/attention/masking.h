// The mask inputs and their attributes, which Attention and AttendedTokens share.
#pragma once

#include <cmath>

#include "kernels/attention/attention.h"
#include "runtime/broadcast.h"
#include "runtime/errors.h"
#include "runtime/node.h"

namespace ow::attention {

class Masking {
 public:
  static std::vector<Port> ports() {
    return {{"Bias", "added to the scaled scores", true},
            {"Keep", "then, where it is false, a score becomes `fill`", true},
            {"Mask", "and then this is added", true}};
  }
  static std::vector<AttributeSpec> attributes() {
    return {{"fill", -double{INFINITY}, "the score that Keep puts in"},
            {"inverted", int64_t{0}, "1 if Keep marks the scores to replace"},
            {"causal",
             "",
             "which query sees which key last: the first ones, or the last ones",
             {"", "first", "last"}}};
  }

  explicit Masking(const Attributes& attributes)
      : fill_(*attributes.number("fill")),
        inverted_(*attributes.integer("inverted") != 0),
        causal_(*attributes.text("causal")) {}

  // Throws unless the masks broadcast to the scores' [batch, heads, queries, keys].
  static void fit(Inputs planes, Shape& scores, bool may_widen) {
    for (const Tensor& plane : planes) {
      if (!plane.present()) continue;
      const Shape before = scores;
      bool fits = plane.shape.rank() <= 4;
      for (size_t back = 1; back <= 4; ++back) {
        fits &= broadcast_with(scores[4 - back], dim_from_end(plane.shape, back));
      }
      if (!fits || !(may_widen || scores == before)) {
        throw ValueError("the mask has shape " + plane.shape.text() +
                         ", which does not broadcast to the scores' " + before.text());
      }
    }
  }

  Masks of_head(Inputs planes, int64_t batch, int64_t head, int64_t queries, int64_t keys) const {
    const int64_t diagonal = causal_.empty() ? keys : causal_ == "last" ? keys - queries : 0;
    Masks masks{{}, fill_, inverted_, nullptr, diagonal};
    for (int i = 0; i < kPlanes; ++i) {
      const Tensor& plane = planes[i];
      if (!plane.present()) continue;
      const Shape strides = broadcast_strides(plane.shape, 4);
      const int64_t offset = (batch * strides[0] + head * strides[1]) * size_of(plane.dtype);
      masks.planes[i] = {plane.as<char>() + offset, plane.dtype, strides[2], strides[3]};
    }
    return masks;
  }

  // The same for a lone query's heads from that one on, which stand in for queries.
  Masks of_heads(Inputs planes, int64_t batch, int64_t head, int64_t keys) const {
    Masks masks = of_head(planes, batch, head, 1, keys);
    for (int i = 0; i < kPlanes; ++i) {
      if (planes[i].present())
        masks.planes[i].query_stride = broadcast_strides(planes[i].shape, 4)[1];
    }
    return masks;
  }
  bool hides_keys_from_a_lone_query() const { return causal_ == "first"; }

 private:
  float fill_;
  bool inverted_;
  std::string causal_;
};

}  // namespace ow::attention
