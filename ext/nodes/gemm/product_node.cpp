#include "nodes/gemm/product_node.h"

#include <cstring>

#include "nodes/activation/names.h"
#include "nodes/gemm/halved.h"
#include "runtime/broadcast.h"
#include "runtime/cpu.h"
#include "runtime/errors.h"
#include "runtime/pool.h"
#include "runtime/shared_buffer.h"

namespace ow::gemm {
namespace {

constexpr DType kTypes[] = {DType::f32, DType::f16, DType::bf16};
constexpr int64_t kFewestHalved = 1 << 14;  // weights; fewer stay in the cache as they are

// A dense matrix as an Operand.
Operand lines_of(const void* data, DType dtype, int64_t lines, int64_t depth,
                 bool contiguous_lines) {
  if (depth == 0) return {data, dtype, 0, 1};  // data may be null
  return {data, dtype, contiguous_lines ? depth : 1, contiguous_lines ? 1 : lines};
}

// Batches that share their B are more rows of one product, as long as C keeps one row stride.
void merge_into_rows(Product& product, Batch& batch) {
  int64_t& c_stride = product.epilogue.c_row_stride;
  for (size_t axis = batch.shape.rank(); axis-- > 0; batch.shape.resize(axis)) {
    if (batch.shape[axis] == 1) continue;
    if (batch.b[axis] != 0) return;
    if (product.rows == 1) c_stride = batch.c[axis];
    if (batch.c[axis] != product.rows * c_stride) return;
    product.rows *= batch.shape[axis];
  }
}

}  // namespace

NodeType ProductNode::type(const std::string& name, std::vector<AttributeSpec> attributes,
                           std::unique_ptr<Node> (*create)(const Attributes&)) {
  attributes.push_back(epilogue_attribute());
  attributes.push_back(slope_attribute());
  attributes.push_back(gated_attribute());
  attributes.push_back(
      {"precision", "exact", "bf16 lets A and B round to bfloat16", {"exact", "bf16"}});
  NodeType type{.name = name,
                .family = "gemm",
                .inputs = {{"A"},
                           {"B"},
                           {"C", "broadcasts to the result", true},
                           {"R", "a residual, shaped like the result", true}},
                .outputs = {{"Y"}},
                .signatures = {},
                .attributes = std::move(attributes),
                .worker_bytes = kScratchBytes,
                .alias = "Packed" + name,
                .narrow_inputs = {0},
                .create = create};
  for (DType dtype : kTypes) {
    type.signatures.push_back({{dtype, dtype, dtype, dtype}, {dtype}});
    for (const TuningParameter& parameter : tuning_of(dtype)) type.tuning.push_back(parameter);
  }
  for (DType half : {DType::f16, DType::bf16}) {
    type.signatures.push_back({{DType::f32, half, DType::f32, DType::f32}, {DType::f32}});
  }
  return type;
}

ProductNode::ProductNode(const Attributes& attributes, const Formula& formula)
    : target_(attributes.target()),
      kernels_(gemm_kernels_for(target_.isa)),
      may_round_(attributes.text("precision") == "bf16"),
      methods_(target_, may_round_),
      widens_weights_(target_.isa == Isa::scalar && attributes.text("isa").value_or("").empty()),
      activation_(activation_of(attributes)),
      slope_(*attributes.number("slope")),
      gated_(*attributes.integer("gated")),
      formula_(formula) {
  for (size_t i = 0; i < std::size(kTypes); ++i) tuning_[i] = tuned(attributes, kTypes[i]);
}

const Method& ProductNode::method_for(Inputs inputs) const {
  return methods_.find(inputs[0].dtype, weights_ ? weights_->dtype : inputs[1].dtype);
}

KernelId ProductNode::kernel(Inputs inputs) const {
  const Method& method = method_for(inputs);
  return {method.named, {target_.isa, method.needs}};
}

Features ProductNode::features(Inputs inputs) const {
  const Method &plain = method_for(inputs), *pieces = methods_.in_pieces(plain);
  return (pieces ? *pieces : plain).needs;
}

// Where that changes no bit of a weight, and widening takes no time from the multiply-adds.
bool ProductNode::may_halve(const Tensor& weights) const {
  return weights.dtype == DType::f32 && weights.shape.elements() >= kFewestHalved && !may_round_ &&
         target_.isa != Isa::scalar && this_cpu().has_spare_pipes &&
         !methods_.in_pieces(methods_.find(DType::f32, DType::f32));
}

std::vector<size_t> ProductNode::absorb(Inputs constants) {
  const Tensor& constant = constants[1];
  const Shape& shape = constant.shape;
  if (!constant.present() || shape.rank() != 2) return {};
  const int64_t columns = shape[formula_.transposed_b ? 0 : 1],
                depth = shape[formula_.transposed_b ? 1 : 0];
  Operand b = lines_of(constant.data, constant.dtype, columns, depth, formula_.transposed_b);

  if (shape.elements() == 0 || (!widens_weights_ && suits_dots(columns, depth))) {
    Buffer buffer(constant.bytes());
    const size_t size = size_of(b.dtype);
    for (int64_t i = 0; i < shape.elements(); ++i) {
      std::memcpy(static_cast<char*>(buffer.data()) + i * size, from(b, i / depth, i % depth).data,
                  size);
    }
    weights_ = {shape, b.dtype, b.dtype, share_equal(std::move(buffer)), 0};
    return {1};
  }

  const std::optional<Halved> halved =
      may_halve(constant) ? halved_exactly(constant, target_.isa) : std::nullopt;
  if (halved) b.data = halved->values.data(), b.dtype = halved->dtype;

  const Method& method = methods_.find(constant.dtype, b.dtype);
  const PanelFormat& format = widens_weights_ ? method.transient : method.kept;
  const int64_t bytes = panel_bytes(kernels_, format, depth);
  const int64_t width = kernels_.panel_columns, strip = kStripPanels * width;
  Buffer buffer(divide_up(columns, width) * bytes, /*lasting=*/true);
  for (int64_t at = 0; at < columns; at += strip) {
    format.pack(from(b, at, 0), std::min(strip, columns - at), depth,
                static_cast<char*>(buffer.data()) + at / width * bytes, bytes);
  }
  const Method* crossed = methods_.crossed(methods_.find(DType::f32, format.dtype));
  if (crossed && Findings::may_pay(*crossed, columns, depth)) {
    findings_ = Findings::of(kernels_, *crossed, b,
                             {static_cast<const char*>(buffer.data()), bytes}, columns, depth);
  }
  weights_ = {shape, halved ? constant.dtype : format.dtype, format.dtype,
              share_equal(std::move(buffer)), bytes};
  return {1};
}

void ProductNode::check_addends(Inputs inputs, const Shape& result) {
  const Tensor &c = inputs[2], &residual = inputs[3];
  if (residual.present() && !(residual.shape == result)) {
    throw ValueError("R has shape " + residual.shape.text() + " but the result has shape " +
                     result.text() + "; it is not broadcast");
  }
  if (!c.present()) return;
  bool fits = c.shape.rank() <= result.rank();
  for (size_t back = 1; fits && back <= c.shape.rank(); ++back) {
    const int64_t dim = c.shape[c.shape.rank() - back];
    fits = dim == 1 || dim == result[result.rank() - back];
  }
  if (!fits) {
    throw ValueError("C has shape " + c.shape.text() +
                     ", which does not broadcast to the result's shape " + result.text() +
                     "; from the last, each dimension must be 1 or the result's");
  }
}

Product ProductNode::product_of(Inputs inputs, const Tensor& y, Batch& batch) const {
  const Tensor &a = inputs[0], &c = inputs[2];
  const Shape& b = shape_of_b(inputs);
  const size_t rank = std::max(batch_rank(a.shape), batch_rank(b));
  const bool has_rows = a.shape.rank() > 1, has_columns = b.rank() > 1;
  const bool transposed_a = has_rows && formula_.transposed_a;
  Product product{};
  product.rows = has_rows ? y.shape[rank] : 1;
  product.columns = has_columns ? y.shape.back() : 1;
  const bool slides = formula_.window_stride != 0;
  product.depth = slides ? b[0] : a.shape[a.shape.rank() - 1 - transposed_a];
  const Tensor& addend = c.present() ? c : inputs[3];
  product.epilogue = {.dtype = addend.present() ? addend.dtype : y.dtype,
                      .result = y.dtype,
                      .activation = activation_,
                      .slope = slope_,
                      .alpha = formula_.alpha,
                      .beta = formula_.beta,
                      .c = c.present() && formula_.beta != 0 ? c.data : nullptr,
                      .c_row_stride = 0,
                      .c_column_stride = 0,
                      .residual = inputs[3].data,
                      .y = y.data,
                      .y_stride = product.columns,
                      .gated = gated_};
  if (y.shape.elements() > 0) {
    batch.shape.assign(y.shape.begin(), rank);
    batch.a = broadcast_strides(a.shape, rank + 2);
    batch.b = broadcast_strides(b, rank + 2);
    batch.c = broadcast_strides(c.present() ? c.shape : Shape(), y.shape.rank());
    if (has_rows) product.epilogue.c_row_stride = batch.c[rank];
    if (has_columns) product.epilogue.c_column_stride = batch.c.back();
    if (!transposed_a && !slides) merge_into_rows(product, batch);
  }
  product.a = lines_of(a.data, a.dtype, product.rows, product.depth, !transposed_a);
  if (slides) product.a.line_stride = std::min(formula_.window_stride, a.shape[1]) * a.shape[2];
  if (!weights_) {
    product.b = lines_of(inputs[1].data, inputs[1].dtype, product.columns, product.depth,
                         formula_.transposed_b);
  } else if (weights_->panel_bytes == 0) {
    product.b =
        lines_of(weights_->buffer->data(), weights_->dtype, product.columns, product.depth, true);
  } else {
    product.b = {nullptr, weights_->stored, 0, 0};
    product.panels = {static_cast<const char*>(weights_->buffer->data()), weights_->panel_bytes,
                      is_followed(*weights_->buffer)};
  }
  return product;
}

void ProductNode::run(const Call& call) const {
  const Tensor& y = call.outputs[0];
  Batch batch;
  Product product = product_of(call.inputs, y, batch);
  const Tuning& tuning = tuning_[std::ranges::find(kTypes, method_for(call.inputs).named) - kTypes];
  if (y.shape.elements() == 0) return;

  // A matrix times a vector is that vector times the transposed matrix, which needs no packing.
  if (product.columns == 1 && !product.panels.data) {
    std::swap(product.a, product.b);
    std::swap(batch.a, batch.b);
    std::swap(product.rows, product.columns);
    std::swap(product.epilogue.c_row_stride, product.epilogue.c_column_stride);
  }
  const Method& plain = methods_.find(product.a.dtype, product.b.dtype);
  if (const Method* pieces = suits_pieces(product) ? methods_.in_pieces(plain) : nullptr) {
    bool overflowed = false;
    product.epilogue.overflowed = &overflowed;
    multiply(kernels_, *pieces, product, batch, tuning, call.parallel);
    if (!overflowed) return;
  }
  const Method* crossed = findings_ ? methods_.crossed(plain) : nullptr;
  const bool crosses =
      crossed && product.a.depth_stride == 1 && findings_->pay_for(*crossed, product.rows);
  if (crosses) findings_->add_to(product.panels);
  multiply(kernels_, crosses ? *crossed : plain, product, batch, tuning, call.parallel);
}

}  // namespace ow::gemm
