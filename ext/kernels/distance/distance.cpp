#include "kernels/distance/distance.h"

#include "kernels/distance/direct.h"
#include "kernels/distance/expanded.h"
#include "kernels/distance/normalize.h"
#include "kernels/distance/ordered.h"
#include "kernels/distance/packed.h"
#include "kernels/distance/select.h"
#include "kernels/distance/sift.h"
#if defined(OW_TARGET_AVX2) || defined(OW_TARGET_AVX512)
#include "kernels/distance/paired_panels.h"
#endif

namespace ow::OW_ISA {
namespace distance {

template <class T>
constexpr DistanceKernels<T> kTable{
    .lanes = Vec<T>::lanes,
    .tile_rows = kTileRows,
    .shallow_tile_rows = kShallowTileRows,
    .tile_columns = kTileColumns<T>,
    .group = kGroup<T>,
    .pack = pack<T>,
    .packed = {packed<Term::square, T>, packed<Term::absolute, T>, packed<Term::power, T>,
               packed<Term::largest, T>, packed<Term::product, T>, packed<Term::present, T>},
    .ordered = {ordered<Term::square, T>, ordered<Term::absolute, T>, ordered<Term::power, T>,
                ordered<Term::largest, T>, ordered<Term::product, T>, ordered<Term::present, T>},
    .direct = {direct<Term::square, T>, direct<Term::absolute, T>, direct<Term::power, T>,
               direct<Term::largest, T>, direct<Term::product, T>, direct<Term::present, T>},
    .measure = measure<T>,
    .normalize = normalize<T>,
    .find_centre = find_centre<T>,
    .centre = centre_rows<T>,
    .combine = combine<T>,
#if defined(OW_TARGET_AVX2) || defined(OW_TARGET_AVX512)
    .pack_centred_a = pack_centred<Vec<T>::lanes, T>,
    .pack_centred_b = pack_centred<kTileColumns<T>, T>,
    .paired = paired<T>,
#else
    .pack_centred_a = nullptr,
    .pack_centred_b = nullptr,
    .paired = nullptr,
#endif
    .one_pair = one_pair<T>,
    .bound_smallest = bound_smallest<T>,
    .find_below = find_below<T>,
};

}  // namespace distance

constinit const Sift sift_kernel = distance::sift;
constinit const DistanceKernels<float> distance_f32 = distance::kTable<float>;
constinit const DistanceKernels<double> distance_f64 = distance::kTable<double>;

}  // namespace ow::OW_ISA
