// RelativeScores: each query times a row of a table, which an index picks for each key; and the
// same for each key and query. That is the bias of DeBERTa's attention.
#include <cstring>

#include "nodes/attention/layout.h"
#include "nodes/attention/packing.h"
#include "nodes/gemm/blocks.h"
#include "nodes/gemm/methods.h"
#include "runtime/buffer.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow::relative {
namespace {

using attention::kBatch, attention::kHeads, attention::kLength, attention::kSize;
using attention::Layout, attention::Packing, attention::View;

// Each side has these three inputs.
enum Input { kTokens, kTable, kIndex, kOfSide, kLive = 2 * kOfSide };
constexpr const char* kSides[] = {"Q", "K"};

// Tokens that are multiplied together, by all the rows that any of them picks.
constexpr int64_t kBlockTokens = 42;

// The elements are scores.
RowSchedule::Parameters tuning() {
  return RowSchedule::parameters("relative_scores", DType::f32, 4096, 16384);
}

// The positions of one sequence's tokens.
struct Consecutive {
  int64_t first, count;
  int64_t operator[](int64_t token) const { return first + token; }
};
struct Listed {
  const int32_t* positions;
  int64_t count;
  int64_t operator[](int64_t token) const { return positions[token]; }
};

// The queries or the keys, with what one call has made of their table and index.
struct Side {
  const float* tokens;
  View view;
  float scale;
  int32_t* picks;  // [own position][the other's], from the first row that any picks
  int64_t others;
  int64_t first_row = 0, rows = 0;
  char* panels;  // of those rows, head after head
  int64_t head_bytes;
};

class RelativeScores final : public Node {
 public:
  explicit RelativeScores(const Attributes& attributes)
      : isa_(attributes.target().isa),
        kernels_(gemm::gemm_kernels_for(isa_)),
        method_(gemm::Methods(attributes.target(), false).find(DType::f32, DType::f32)),
        layouts_{{attributes, "q"}, {attributes, "k"}},
        scales_{*attributes.number("q_scale"), *attributes.number("k_scale")},
        schedule_(attributes, tuning()) {}

  KernelId kernel(Inputs) const override { return {DType::f32, {isa_}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    outputs[0].shape = scores_of(inputs);
  }

  size_t workspace(Inputs inputs, const Parallel&) const override {
    size_t bytes = inputs[kLive].present() ? Packing::bytes(inputs[kLive].shape) : 0;
    for (int side = 0; side < sides_of(inputs); ++side) {
      const Inputs own = inputs.subspan(side * kOfSide);
      bytes += picks_bytes(own) + own[kTable].shape[0] * head_bytes(own[kTable].shape);
    }
    return bytes;
  }

  void run(const Call& call) const override {
    const Tensor& y = call.outputs[0];
    if (y.shape.elements() == 0) return;
    const Inputs inputs = call.inputs;
    const int64_t heads = y.shape[kHeads], queries = y.shape[2], keys = y.shape[3];
    const int count = sides_of(inputs);
    char* space = static_cast<char*>(call.workspace);
    Side sides[2];
    for (int side = 0; side < count; ++side) sides[side] = prepared(inputs, side, space);
    std::optional<Packing> packing;
    if (inputs[kLive].present()) {
      packing.emplace(inputs[kLive], space);
      if (packing->starts[y.shape[kBatch]] != sides[0].view.dims[kLength]) {
        throw ValueError("RelativeScores: Q does not have one row for each token that Live marks");
      }
    }
    schedule_.run(count * heads, sides[0].rows * 8, call.parallel, [&](Range tasks) {
      for (int64_t task = tasks.first; task < tasks.end(); ++task)
        pack_head(inputs[task / heads * kOfSide + kTable], sides[task / heads], task % heads);
    });

    const int64_t widest = std::max(sides[0].rows, sides[count - 1].rows);
    schedule_.run(y.shape[kBatch] * heads, queries * keys, call.parallel, [&](Range tasks) {
      const CachedBuffer products(kBlockTokens * widest * sizeof(float));
      for (int64_t task = tasks.first; task < tasks.end(); ++task) {
        const int64_t batch = task / heads, first = packing ? packing->starts[batch] : 0;
        const Plane plane{y.as<float>() + task * queries * keys, keys, batch, task % heads, first,
                          static_cast<float*>(products.data())};
        const auto fill = [&](auto of_queries, auto of_keys) {
          write<false>(plane, sides[0], of_queries, of_keys);
          if (count == 2) write<true>(plane, sides[1], of_keys, of_queries);
        };
        const int64_t live = packing ? packing->starts[batch + 1] - first : keys;
        if (live == keys) {
          fill(Consecutive{0, queries}, Consecutive{0, keys});
          continue;
        }
        std::memset(plane.scores, 0, queries * keys * sizeof(float));
        if (live == 0) continue;
        const Listed listed{packing->positions + first, live};
        const Consecutive run{listed[0], live};
        listed[live - 1] == run[live - 1] ? fill(run, run) : fill(listed, listed);
      }
    });
  }

 private:
  // One head's scores for one sequence.
  struct Plane {
    float* scores;
    int64_t keys, batch, head;
    int64_t first_token;  // among packed ones
    float* products;      // room for those of one block
  };

  static int sides_of(Inputs inputs) { return inputs[kOfSide + kTokens].present() ? 2 : 1; }
  static size_t picks_bytes(Inputs side) {
    return divide_up(side[kIndex].shape.elements() * sizeof(int32_t), 64) * 64;
  }
  int64_t panel_bytes(int64_t size) const {
    return gemm::panel_bytes(kernels_, method_.kept, size);
  }
  int64_t head_bytes(const Shape& table) const {
    return divide_up(divide_up(table[1], kernels_.panel_columns) * panel_bytes(table[2]), 64) * 64;
  }

  // [batch, heads, queries, keys]; for packed tokens, as if they were not.
  Shape scores_of(Inputs inputs) const {
    const Tensor& live = inputs[kLive];
    const bool has_keys = inputs[kOfSide + kTokens].present();
    if (inputs[kOfSide + kTable].present() != has_keys ||
        inputs[kOfSide + kIndex].present() != has_keys) {
      throw ValueError("K, KTable and KIndex must be given together");
    }
    const View q = layouts_[0].view(inputs[kTokens].shape);
    const Shape& index = inputs[kIndex].shape;
    Shape scores{q.dims[kBatch], q.dims[kHeads], q.dims[kLength], index.rank() ? index.back() : 0};
    if (live.present()) {
      if (live.shape.rank() != 2 || live.shape[1] > INT32_MAX || q.dims[kBatch] != 1)
        throw ValueError("packed tokens are a batch of one, and Live is a matrix");
      scores = {live.shape[0], q.dims[kHeads], live.shape[1], live.shape[1]};
    }
    for (int side = 0; side < sides_of(inputs); ++side) {
      const Inputs own = inputs.subspan(side * kOfSide);
      const auto refuse = [&](const char* part, Input input, const std::string& wanted) {
        throw ValueError(kSides[side] + (part + (" has shape " + own[input].shape.text())) +
                         " but must " + wanted);
      };
      const View x = layouts_[side].view(own[kTokens].shape);
      const int64_t length = scores[2 + side], others = scores[3 - side];
      const Shape wanted{q.dims[kBatch], q.dims[kHeads], live.present() ? q.dims[kLength] : length};
      if (!std::equal(wanted.begin(), wanted.end(), x.dims))
        refuse("", kTokens, "have this batch, heads and length: " + wanted.text());
      const Shape &table = own[kTable].shape, &picks = own[kIndex].shape;
      if (table.rank() != 3 || table[0] != x.dims[kHeads] || table[1] > INT32_MAX ||
          table[2] != x.dims[kSize]) {
        refuse("Table", kTable,
               "be [" + std::to_string(x.dims[kHeads]) + " heads, rows, " +
                   std::to_string(x.dims[kSize]) + "]");
      }
      const bool is_matrix = picks.rank() >= 2 && std::all_of(picks.begin(), picks.end() - 2,
                                                              [](int64_t dim) { return dim == 1; });
      if (!is_matrix || picks[picks.rank() - 2] != length || picks.back() != others)
        refuse("Index", kIndex, "be " + Shape{length, others}.text() + ", after any axes of 1");
    }
    return scores;
  }

  // Takes its room from `space`.
  Side prepared(Inputs inputs, int which, char*& space) const {
    const Inputs own = inputs.subspan(which * kOfSide);
    const Shape &table = own[kTable].shape, &index = own[kIndex].shape;
    Side side{.tokens = own[kTokens].as<float>(),
              .view = layouts_[which].view(own[kTokens].shape),
              .scale = static_cast<float>(scales_[which]),
              .picks = reinterpret_cast<int32_t*>(space),
              .others = index.back(),
              .panels = space + picks_bytes(own),
              .head_bytes = head_bytes(table)};
    space = side.panels + table[0] * side.head_bytes;

    const int64_t* given = own[kIndex].as<int64_t>();
    const int64_t count = index.elements(), rows = table[1];
    int32_t least = INT32_MAX, greatest = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (given[i] < -rows || given[i] >= rows) {
        throw ValueError(std::string("RelativeScores: ") + kSides[which] + "Index holds " +
                         std::to_string(given[i]) + ", but its table has " + std::to_string(rows) +
                         " rows");
      }
      const int32_t pick = side.picks[i] = given[i] < 0 ? given[i] + rows : given[i];
      least = std::min(least, pick), greatest = std::max(greatest, pick);
    }
    for (int64_t i = 0; i < count; ++i) side.picks[i] -= least;
    side.first_row = least, side.rows = greatest - least + 1;
    return side;
  }

  void pack_head(const Tensor& table, const Side& side, int64_t head) const {
    const int64_t size = table.shape[2];
    if (size == 0) return;
    const float* rows = table.as<float>() + (head * table.shape[1] + side.first_row) * size;
    method_.kept.pack({rows, DType::f32, size, 1}, side.rows, size,
                      side.panels + head * side.head_bytes, panel_bytes(size));
  }

  // Those tokens times those rows, of which the first begins a panel.
  void multiply(const Plane& plane, const Side& side, Range tokens, Range rows) const {
    const View& x = side.view;
    const int64_t size = x.dims[kSize];
    if (size == 0) return void(std::fill_n(plane.products, tokens.count * rows.count, 0.0f));
    const float* first = side.tokens + x.start + plane.batch * x.strides[kBatch] +
                         plane.head * x.strides[kHeads] +
                         (plane.first_token + tokens.first) * x.strides[kLength];
    const char* panels = side.panels + plane.head * side.head_bytes +
                         rows.first / kernels_.panel_columns * panel_bytes(size);
    const gemm::Product product{.rows = tokens.count,
                                .columns = rows.count,
                                .depth = size,
                                .a = {first, DType::f32, x.strides[kLength], 1},
                                .b = {nullptr, DType::f32, 0, 0},
                                .panels = {panels, panel_bytes(size)},
                                .epilogue = {.dtype = DType::f32,
                                             .result = DType::f32,
                                             .activation = Activation::none,
                                             .slope = 1,
                                             .alpha = 1,
                                             .beta = 1,
                                             .c = nullptr,
                                             .c_row_stride = 0,
                                             .c_column_stride = 1,
                                             .residual = nullptr,
                                             .y = plane.products,
                                             .y_stride = rows.count}};
    const gemm::Blocks blocks(kernels_, method_, product);
    const int64_t height = std::min(tokens.count, blocks.most_rows());
    const int64_t width = blocks.most_columns(height);
    for (int64_t token = 0; token < tokens.count; token += height) {
      for (int64_t row = 0; row < rows.count; row += width) {
        blocks.compute(product, {token, std::min(height, tokens.count - token)},
                       {row, std::min(width, rows.count - row)},
                       static_cast<char*>(worker_scratch()));
      }
    }
  }

  // The queries' part sets the scores, and the keys' is added to it.
  template <bool kOfKeys, class Positions>
  void write(const Plane& plane, const Side& side, Positions own, Positions others) const {
    for (int64_t first = 0; first < own.count; first += kBlockTokens) {
      const Range block{first, std::min(kBlockTokens, own.count - first)};
      int32_t least = INT32_MAX, greatest = 0;
      for (int64_t token = block.first; token < block.end(); ++token) {
        const int32_t* picks = side.picks + own[token] * side.others;
        for (int64_t at = others[0], last = others[others.count - 1]; at <= last; ++at)
          least = std::min(least, picks[at]), greatest = std::max(greatest, picks[at]);
      }
      least -= least % kernels_.panel_columns;
      const Range rows{least, greatest - least + 1};
      multiply(plane, side, block, rows);

      const float scale = side.scale;
      const auto score = [&](int64_t token, int64_t other) {
        const int32_t pick = side.picks[own[token] * side.others + others[other]];
        return scale * plane.products[(token - first) * rows.count + (pick - least)];
      };
      if constexpr (kOfKeys) {
        for (int64_t query = 0; query < others.count; ++query) {
          float* row = plane.scores + others[query] * plane.keys;
          for (int64_t key = first; key < block.end(); ++key) row[own[key]] += score(key, query);
        }
      } else {
        for (int64_t query = first; query < block.end(); ++query) {
          float* row = plane.scores + own[query] * plane.keys;
          for (int64_t key = 0; key < others.count; ++key) row[others[key]] = score(query, key);
        }
      }
    }
  }

  Isa isa_;
  const gemm::GemmKernels& kernels_;
  const gemm::Method& method_;
  Layout layouts_[2];
  double scales_[2];
  RowSchedule schedule_;
};

NodeType relative_type() {
  constexpr DType f32 = DType::f32, i64 = DType::i64;
  const RowSchedule::Parameters parameters = tuning();
  NodeType type{
      .name = "RelativeScores",
      .family = "relative_scores",
      .inputs = {{"Q", "heads"},
                 {"QTable", "[heads, rows, size]"},
                 {"QIndex", "[queries, keys]: the row that each query takes for each key"},
                 {"K", "heads", true},
                 {"KTable", "[heads, rows, size]", true},
                 {"KIndex", "[keys, queries]", true},
                 {"Live", "[batch, length]: the tokens that Q and K hold, end to end", true}},
      .outputs = {{"Y", "[batch, heads, queries, keys], and 0 where a token is not live"}},
      .signatures = {{{f32, f32, i64, f32, f32, i64, DType::boolean}, {f32}}},
      .attributes = {{"q_scale", 1.0, "multiplies the queries' products"},
                     {"k_scale", 1.0, "multiplies the keys' products"}},
      .tuning = {parameters.begin(), parameters.end()},
      .worker_bytes = kScratchBytes,
      .create = create<RelativeScores>};
  for (const char* operand : {"q", "k"}) {
    for (const AttributeSpec& attribute : Layout::attributes(operand, true))
      type.attributes.push_back(attribute);
  }
  return type;
}

const NodeRegistration relative_node(relative_type());

}  // namespace
}  // namespace ow::relative
