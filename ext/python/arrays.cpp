#include "python/arrays.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <memory>

#include "runtime/errors.h"

namespace ow::python {
namespace {

// Each is looked up on first use, since ml_dtypes is slow to import, and held from then on.
PyArray_Descr* descriptor_of(DType dtype) {
  static PyArray_Descr* known[kDTypeNumbers];
  PyArray_Descr*& descriptor = known[static_cast<int>(dtype)];
  if (!descriptor) {
    if (dtype == DType::bf16) nb::module_::import_("ml_dtypes");  // teaches NumPy the name
    nb::object found = nb::module_::import_("numpy").attr("dtype")(long_name(dtype));
    descriptor = reinterpret_cast<PyArray_Descr*>(found.release().ptr());
  }
  return descriptor;
}

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

bool same_type(PyArray_Descr* a, PyArray_Descr* b) {
  if (a == b) return true;
  // NumPy's own comparison is slow, so it is asked last.
  return a->kind == b->kind && PyDataType_ELSIZE(a) == PyDataType_ELSIZE(b) &&
         a->type_num != NPY_VOID && PyArray_EquivTypes(a, b);
}

}  // namespace

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

void view(nb::handle object, Tensor& tensor) {
  PyArrayObject* array = as_array(object);
  if (PyArray_Check(object.ptr()) && PyArray_ISCARRAY_RO(array)) {
    for (DType dtype : kDTypes) {
      if (!same_type(PyArray_DESCR(array), descriptor_of(dtype))) continue;
      tensor.dtype = dtype;
      tensor.shape.assign(PyArray_DIMS(array), PyArray_NDIM(array));
      tensor.data = PyArray_DATA(array);
      return;
    }
  }
  throw TypeError(
      "expected a C-contiguous, aligned, native-endian array of a type that kernels take");
}

nb::object to_array(const Tensor& tensor, CachedBuffer buffer) {
  npy_intp dims[Shape::kMaxRank];
  std::copy(tensor.shape.begin(), tensor.shape.end(), dims);
  PyArray_Descr* descriptor = descriptor_of(tensor.dtype);
  Py_INCREF(reinterpret_cast<PyObject*>(descriptor));
  nb::object array = nb::steal(
      PyArray_NewFromDescr(&PyArray_Type, descriptor, static_cast<int>(tensor.shape.rank()), dims,
                           nullptr, buffer.data(), NPY_ARRAY_CARRAY, nullptr));
  if (!array.is_valid()) throw nb::python_error();
  auto held = std::make_unique<CachedBuffer>(std::move(buffer));
  nb::capsule owner(held.get(), [](void* p) noexcept { delete static_cast<CachedBuffer*>(p); });
  held.release();
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw nb::python_error();
  return array;
}

bool is_writable(nb::handle array) { return PyArray_ISWRITEABLE(as_array(array)); }

bool conforms(nb::handle object, nb::handle dtype, const DeclaredShape& shape,
              SharedSizes& shared) {
  PyArrayObject* array = as_array(object);
  if (!PyArray_CheckExact(object.ptr()) || !PyArray_ISCARRAY_RO(array) ||
      !PyArray_DescrCheck(dtype.ptr()) ||
      !same_type(PyArray_DESCR(array), reinterpret_cast<PyArray_Descr*>(dtype.ptr()))) {
    return false;
  }
  if (!shape) return true;
  const npy_intp* dims = PyArray_DIMS(array);
  const auto agrees = [&](int64_t declared, npy_intp dim) {
    if (declared >= -1) return declared == -1 || declared == dim;
    const size_t symbol = -2 - declared;
    if (symbol >= shared.size()) return false;
    if (shared[symbol] < 0) shared[symbol] = dim;
    return shared[symbol] == dim;
  };
  return std::equal(shape->begin(), shape->end(), dims, dims + PyArray_NDIM(array), agrees);
}

}  // namespace ow::python
