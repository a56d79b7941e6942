// NumPy arrays as tensors, and back. This uses NumPy's own C API: it is the quickest way in,
// and the only one that carries bfloat16.
#pragma once

#include <nanobind/nanobind.h>

#include <array>
#include <optional>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/tensor.h"

namespace ow::python {

namespace nb = nanobind;

void import_numpy();

// Throws TypeError unless the array is C-contiguous, aligned and of a type that kernels take.
void view(nb::handle array, Tensor& tensor);

// An array that owns the buffer, and hands it back to the cache when it is freed.
nb::object to_array(const Tensor& tensor, CachedBuffer buffer);

bool is_writable(nb::handle array);

// -1 allows any size, and so does a symbol, counted down from -2. No entries at all allow any rank.
using DeclaredShape = std::optional<std::vector<int64_t>>;

// The size that each symbol has had so far, or -1.
using SharedSizes = std::array<int64_t, 16>;

// Is this exactly an ndarray, ready to be read as it is, of that type and shape?
bool conforms(nb::handle object, nb::handle dtype, const DeclaredShape& shape, SharedSizes& shared);

}  // namespace ow::python
