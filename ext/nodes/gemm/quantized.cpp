// MatMulInteger: Y = (A - AZero) @ (B - BZero), in 32 bits.
// QuantizedMatMul: Y = activation(that * AScale * BScale + C) + R. It quantises a float32 A itself.
#include "nodes/activation/names.h"
#include "nodes/gemm/integer_weights.h"
#include "nodes/gemm/methods.h"
#include "nodes/gemm/tasks.h"
#include "nodes/quantise/rows.h"
#include "runtime/errors.h"
#include "runtime/node.h"

namespace ow::gemm {
namespace {

enum Input { kA, kB, kAZero, kBZero, kAScale, kBScale, kC, kR, kARange };
constexpr const char* kNames[] = {"A",      "B", "AZero", "BZero", "AScale",
                                  "BScale", "C", "R",     "ARange"};

int32_t code_at(const Tensor& codes, int64_t index) {
  if (!codes.present()) return 0;
  return codes.dtype == DType::u8 ? codes.as<uint8_t>()[index] : codes.as<int8_t>()[index];
}

// Where the parts of a call's workspace start.
struct Places {
  size_t facts, scales, zeros, end;

  Places(int64_t rows, int64_t depth, int64_t columns) {
    const size_t per_column = padded_columns(columns) * sizeof(float);
    facts = rows * CodedRows::stride_for(depth);
    scales = facts + divide_up(rows * sizeof(RowFacts), 64) * 64;
    zeros = scales + per_column;
    end = zeros + per_column;
  }
};

Operand operand_of(const CodedRows& rows) { return {rows.codes, DType::u8, rows.stride(), 1}; }

// Quantising a tile's rows as it begins saves a pass: the tile before it has fetched them.
class TileCoder final : public LateCoder {
 public:
  TileCoder(const RowCoder& coder, const float* a, const Scaling* scaling, const CodedRows& rows)
      : coder_(coder), a_(a), scaling_(scaling), rows_(rows) {}

  Operand code(Range rows, uint8_t* room) const override {
    CodedRows part = rows_.part(rows);
    part.codes = room;
    coder_.quantise(a_ + rows.first * part.depth, scaling_, part);
    return operand_of(part);
  }

  void code_packed(Range rows, float* packed) const override {
    static_assert(kCodeRoom == kChunkWords * sizeof(float));
    CodedRows part = rows_.part(rows);
    part.codes = reinterpret_cast<uint8_t*>(packed), part.in_chunks = true;
    coder_.quantise(a_ + rows.first * part.depth, scaling_, part);
  }

 private:
  const RowCoder& coder_;
  const float* a_;
  const Scaling* scaling_;
  const CodedRows& rows_;
};

template <bool kScales>
class IntegerProduct final : public Node {
 public:
  explicit IntegerProduct(const Attributes& attributes)
      : target_(attributes.target()),
        tuning_(tuned(attributes, DType::i8)),
        coder_(target_.isa, integer_method_for(target_).a == DType::i8, tuning_.max_workers) {
    if constexpr (kScales) {
      activation_ = activation_of(attributes);
      slope_ = *attributes.number("slope");
      gated_ = *attributes.integer("gated");
      by_row_ = attributes.text("ranges") == "row";
    }
  }

  KernelId kernel(Inputs) const override { return {DType::i8, {target_.isa}}; }
  Features features(Inputs) const override { return integer_method_for(target_).needs; }

  std::vector<size_t> absorb(Inputs constants) override {
    const Tensor& b = constants[kB];
    if (!b.present() || b.shape.rank() != 2) return {};
    packed_.emplace(target_, b, /*lasting=*/true);
    kept_ = {b.dtype, b.shape, nullptr};
    return {kB};
  }

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &a = inputs[kA].shape, &b = b_of(inputs).shape;
    if (a.rank() == 0 || b.rank() != 2 || a.back() != b[0]) {
      throw ValueError(
          "A " + a.text() + " and B " + b.text() +
          " do not go together: B must be a matrix, with a row for each of A's columns");
    }
    Shape& y = outputs[0].shape = a;
    y[y.rank() - 1] = b[1];
    for (size_t index = kAZero; index < inputs.size(); ++index) {
      if (inputs[index].present()) check(index, inputs[index].shape, y);
    }
    if constexpr (kScales) {
      const bool codes = inputs[kA].dtype != DType::f32;
      if (inputs[kAScale].present() != codes || (inputs[kAZero].present() && !codes)) {
        throw ValueError("codes in A need AScale, and floats take neither that nor AZero");
      }
      outputs[1].shape = {2};
    }
  }

  size_t workspace(Inputs inputs, const Parallel&) const override { return places(inputs).end; }

  void run(const Call& call) const override {
    const Inputs inputs = call.inputs;
    const Tensor &y = call.outputs[0], &b = b_of(inputs);
    Extremes* extremes = nullptr;
    if (kScales && call.outputs[1].present()) extremes = new (call.outputs[1].data) Extremes;
    if (y.shape.elements() == 0) return;

    char* const space = static_cast<char*>(call.workspace);
    const Places at = places(inputs);
    const int64_t columns = b.shape[1];
    const CodedRows rows{y.shape.elements() / columns, b.shape[0],
                         reinterpret_cast<RowFacts*>(space + at.facts),
                         reinterpret_cast<uint8_t*>(space)};
    std::optional<IntegerWeights> transient;
    const IntegerWeights& weights = packed_ ? *packed_ : transient.emplace(target_, b);
    Dequantising by{};
    by.rows = rows.facts;
    by.scales = scales_of(inputs, columns, space + at.scales);
    by.zeros = zeros_of(inputs, columns, space + at.zeros);
    by.extremes = extremes;
    by.sums = weights.column_sums();

    Product product{.rows = rows.count,
                    .columns = columns,
                    .depth = rows.depth,
                    .a = operand_of(rows),
                    .b = {nullptr, DType::i8, 0, 0},
                    .panels = weights.panels(),
                    .epilogue = {.dtype = y.dtype,
                                 .result = y.dtype,
                                 .activation = activation_,
                                 .slope = slope_,
                                 .alpha = 1,
                                 .beta = 1,
                                 .c = kScales ? inputs[kC].data : nullptr,
                                 .c_row_stride = 0,
                                 .c_column_stride = 1,
                                 .residual = kScales ? inputs[kR].data : nullptr,
                                 .y = y.data,
                                 .y_stride = columns,
                                 .gated = gated_,
                                 .integers = by}};
    const GemmKernels& kernels = gemm_kernels_for(target_.isa);
    const Method& method = weights.method_for(rows.count);
    const Tensor& a = inputs[kA];
    const std::optional<Scaling> shared = shared_scaling(inputs, call.parallel);
    const Scaling* scaling = shared ? &*shared : nullptr;
    product.epilogue.integers.rows_alike = shared.has_value();
    const TileCoder late(coder_, a.as<float>(), scaling, rows);
    if (a.dtype != DType::f32) {
      coder_.copy(a.data, a.dtype, *scaling, rows, call.parallel);
    } else if (packs_rows_once(kernels, method, product, tuning_, call.parallel)) {
      product.a = {a.data, a.dtype, rows.depth, 1}, product.coder = &late;
    } else {
      coder_.quantise(a.as<float>(), scaling, rows, call.parallel);
    }
    multiply(kernels, method, product, {}, tuning_, call.parallel);
  }

 private:
  const Tensor& b_of(Inputs inputs) const { return packed_ ? kept_ : inputs[kB]; }

  Places places(Inputs inputs) const {
    const Shape& b = b_of(inputs).shape;
    Shape rows = inputs[kA].shape;
    rows.resize(rows.rank() - 1);
    return {rows.elements(), b[0], b[1]};
  }

  static void check(size_t index, const Shape& shape, const Shape& y) {
    const bool single = shape.elements() == 1;
    const bool by_column =
        shape.rank() > 0 && shape.back() == y.back() && shape.elements() == y.back();
    const auto require = [&](bool fits, const char* what) {
      if (fits) return;
      throw ValueError(std::string(kNames[index]) + " has shape " + shape.text() +
                       " but must have " + what + "; the result has shape " + y.text());
    };
    if (index == kAZero || index == kAScale) require(single, "one number");
    if (index == kBZero || index == kBScale)
      require(single || by_column, "one number, or one for each column");
    if (index == kC) require(by_column, "one number for each column");
    if (index == kR) require(shape == y, "the result's shape");
    if (index == kARange) require(shape.elements() == 2, "two numbers");
  }

  // Of all of A, unless each row has its own.
  std::optional<Scaling> shared_scaling(Inputs inputs, const Parallel& parallel) const {
    const Tensor& a = inputs[kA];
    if (a.dtype != DType::f32)
      return Scaling{kScales ? *inputs[kAScale].as<float>() : 1, code_at(inputs[kAZero], 0)};
    if (by_row_) return {};
    return scaling_of_tensor(inputs[kARange].present()
                                 ? *inputs[kARange].as<Extremes>()
                                 : coder_.extremes_of(a.as<float>(), a.shape.elements(), parallel));
  }

  static const float* scales_of(Inputs inputs, int64_t columns, char* space) {
    float* scales = reinterpret_cast<float*>(space);
    if constexpr (kScales) {
      const Tensor& given = inputs[kBScale];
      if (given.shape.elements() == columns && columns % kWidestPanel == 0)
        return given.as<float>();
      std::fill_n(scales, padded_columns(columns), *given.as<float>());
      std::copy_n(given.as<float>(), given.shape.elements(), scales);
    }
    return scales;
  }

  const int32_t* zeros_of(Inputs inputs, int64_t columns, char* space) const {
    const Tensor& given = inputs[kBZero];
    const uint8_t flip = b_of(inputs).dtype == DType::u8 ? 128 : 0, absent = 0;
    const uint8_t* codes = given.present() ? given.as<uint8_t>() : &absent;
    const int64_t count = given.present() ? given.shape.elements() : 1;
    const bool all_alike = std::equal(codes + 1, codes + count, codes);
    if (all_alike && codes[0] == flip) return nullptr;
    int32_t* zeros = reinterpret_cast<int32_t*>(space);
    std::fill_n(zeros, padded_columns(columns), static_cast<int8_t>(codes[0] ^ flip));
    for (int64_t i = 0; i < count; ++i) zeros[i] = static_cast<int8_t>(codes[i] ^ flip);
    return zeros;
  }

  Target target_;
  Tuning tuning_;
  RowCoder coder_;
  Activation activation_ = Activation::none;
  float slope_ = 1;
  bool gated_ = false, by_row_ = false;
  Tensor kept_;  // without its data
  std::optional<IntegerWeights> packed_;
};

NodeType sums_type() {
  const auto tuning = tuning_of(DType::i8);
  NodeType type{.name = "MatMulInteger",
                .family = "gemm",
                .inputs = {{"A"},
                           {"B", "a matrix"},
                           {"AZero", "one number", true},
                           {"BZero", "one number, or one for each column", true}},
                .outputs = {{"Y"}},
                .signatures = {},
                .tuning = {tuning.begin(), tuning.end()},
                .worker_bytes = kScratchBytes,
                .alias = "PackedMatMulInteger",
                .create = create<IntegerProduct<false>>};
  for (DType a : {DType::u8, DType::i8}) {
    for (DType b : {DType::i8, DType::u8}) type.signatures.push_back({{a, b, a, b}, {DType::i32}});
  }
  return type;
}

NodeType scaled_type() {
  constexpr DType f32 = DType::f32;
  NodeType type = sums_type();
  type.name = "QuantizedMatMul";
  type.alias = "";
  type.create = create<IntegerProduct<true>>;
  type.inputs.insert(type.inputs.end(),
                     {{"AScale", "one number, if A holds codes", true},
                      {"BScale", "one number, or one for each column"},
                      {"C", "one number for each column", true},
                      {"R", "a residual, shaped like the result", true},
                      {"ARange", "A's Range, from the node that made it", true}});
  type.outputs.push_back({"Range", "how far Y reaches below and above 0", true});
  type.attributes = {
      epilogue_attribute(),
      slope_attribute(),
      gated_attribute(),
      {"ranges",
       "tensor",
       "of a float32 A: one for all, as DynamicQuantizeLinear has it, or one for each row",
       {"tensor", "row"}}};
  type.signatures.clear();
  for (DType a : {f32, DType::u8, DType::i8}) {
    for (DType b : {DType::i8, DType::u8}) {
      type.signatures.push_back(
          {{a, b, a == f32 ? DType::u8 : a, b, f32, f32, f32, f32, f32}, {f32, f32}});
    }
  }
  return type;
}

const NodeRegistration sums(sums_type());
const NodeRegistration scaled(scaled_type());

}  // namespace
}  // namespace ow::gemm
