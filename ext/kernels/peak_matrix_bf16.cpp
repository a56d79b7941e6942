#include "kernels/peak.h"
#include "simd/matrix.h"

namespace ow::OW_ISA {
namespace {

template <bool kCodes>
double multiply_add_matrices(int64_t rounds) {
  using Sums = matrix::Sums<true, kCodes>;
  constexpr int kSide = matrix::kSide, kWords = 4 * kSide * kSide;
  alignas(64) float words[kWords];
  for (float& word : words) word = 0.7f;
  // A round of the other loops takes a quarter of this one's time.
  rounds = (rounds + 3) / 4;
  matrix::claim();
  Sums::start();
  Sums::add(words, kSide, words);
  for (int64_t round = 1; round < rounds; ++round)
    Sums::template add<false, false>(words, 0, words);
  Sums::finish(words);
  matrix::release();
  return 2.0 * (kCodes ? 4 : 2) * kSide * kWords * rounds;
}

}  // namespace

double multiply_add_pair_matrices(int64_t rounds) { return multiply_add_matrices<false>(rounds); }
double multiply_add_code_matrices(int64_t rounds) { return multiply_add_matrices<true>(rounds); }
double multiply_add_pieces(int64_t rounds) { return multiply_add_matrices<false>(rounds) / 6; }

}  // namespace ow::OW_ISA
