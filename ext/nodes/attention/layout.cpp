#include "nodes/attention/layout.h"

#include <cctype>

#include "runtime/broadcast.h"
#include "runtime/errors.h"

namespace ow::attention {
namespace {

constexpr std::string_view kLetters = "bhld";

bool is_layout(const std::string& letters) {
  const auto count = [&](char letter) { return std::ranges::count(letters, letter); };
  if (letters.empty() || (letters.back() != 'd' && letters.back() != 'w')) return false;
  return count('l') == 1 && count('b') <= 1 && count('h') <= (letters.back() == 'd') &&
         2 + count('b') + count('h') == std::ssize(letters);
}

}  // namespace

std::vector<AttributeSpec> Layout::attributes(const std::string& operand, bool is_input) {
  std::vector<AttributeSpec> specs{
      {operand + "_axes", "bhld", "batch, heads, length, and size or a width of whole heads"}};
  if (is_input) {
    specs.push_back({operand + "_heads", int64_t{1}, "how many lie in a width"});
    specs.push_back({operand + "_size", int64_t{0}, "of a head; 0 if they fill the last axis"});
    specs.push_back({operand + "_start", int64_t{0}, "the column at which they start"});
  }
  return specs;
}

Layout::Layout(const Attributes& attributes, const std::string& operand)
    : operand_(1, static_cast<char>(std::toupper(operand[0]))),
      letters_(*attributes.text(operand + "_axes")),
      heads_(attributes.integer(operand + "_heads").value_or(1)),
      size_(attributes.integer(operand + "_size").value_or(0)),
      start_(attributes.integer(operand + "_start").value_or(0)) {
  if (!is_layout(letters_)) {
    throw ValueError(operand + "_axes is '" + letters_ +
                     "', but must have l, may have b and h, and must end in d, or in w without h");
  }
  if (heads_ < 1 || size_ < 0 || start_ < 0) {
    throw ValueError(operand + "_heads must be positive, and its size and start not negative");
  }
}

View Layout::view(const Shape& shape) const {
  if (shape.rank() != letters_.size()) {
    const bool usual = letters_ == kLetters;
    throw ValueError(operand_ + " has shape " + shape.text() + " but must have " +
                     std::to_string(letters_.size()) + " axes" +
                     (usual ? ": batch, heads, length and size" : ""));
  }
  const int64_t heads = letters_.back() == 'w' ? heads_ : 1, room = shape.back() - start_;
  if (room < 0 || (size_ ? room / heads < size_ : room % heads != 0)) {
    throw ValueError("the last axis of " + operand_ + " " + shape.text() + " does not hold " +
                     (heads == 1 ? "a whole head" : std::to_string(heads) + " whole heads"));
  }
  View view = strided(shape, heads, size_ ? size_ : room / heads);
  view.start = start_;
  return view;
}

View Layout::strided(const Shape& shape, int64_t heads, int64_t size) const {
  const Shape strides = broadcast_strides(shape, shape.rank());
  View view{{1, heads, 1, size}, {0, heads > 1 ? size : 0, 0, 1}};
  for (size_t i = 0; i + 1 < letters_.size(); ++i) {
    view.dims[kLetters.find(letters_[i])] = shape[i];
    view.strides[kLetters.find(letters_[i])] = strides[i];
  }
  return view;
}

Shape Layout::shape_of(const int64_t (&dims)[4]) const {
  Shape shape;
  for (char letter : letters_) {
    shape.push_back(letter == 'w' ? Shape{dims[kHeads], dims[kSize]}.elements()
                                  : dims[kLetters.find(letter)]);
  }
  const auto lacks = [&](const char* any) { return letters_.find_first_of(any) == letters_.npos; };
  if ((lacks("b") && dims[kBatch] != 1) || (lacks("hw") && dims[kHeads] != 1)) {
    throw ValueError("y_axes '" + letters_ + "' has no place for the batch or the heads");
  }
  return shape;
}

View Layout::dense_view(const int64_t (&dims)[4]) const {
  return strided(shape_of(dims), letters_.back() == 'w' ? dims[kHeads] : 1, dims[kSize]);
}

}  // namespace ow::attention
