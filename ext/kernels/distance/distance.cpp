#include "kernels/distance/distance.h"

#include "kernels/distance/direct.h"
#include "kernels/distance/normalize.h"
#include "kernels/distance/packed.h"
#include "kernels/distance/select.h"

namespace ow::OW_ISA {
namespace distance {

template <class T>
constexpr DistanceKernels<T> kTable{
    .lanes = Vec<T>::lanes,
    .tile_rows = kTileRows,
    .tile_columns = kTileColumns<T>,
    .group = kGroup<T>,
    .pack = pack<T>,
    .packed = {packed<Term::square, T>, packed<Term::absolute, T>, packed<Term::power, T>,
               packed<Term::largest, T>},
    .direct = {direct<Term::square, T>, direct<Term::absolute, T>, direct<Term::power, T>,
               direct<Term::largest, T>},
    .measure = measure<T>,
    .normalize = normalize<T>,
    .bound_smallest = bound_smallest<T>,
    .find_below = find_below<T>,
};

}  // namespace distance

constinit const DistanceKernels<float> distance_f32 = distance::kTable<float>;
constinit const DistanceKernels<double> distance_f64 = distance::kTable<double>;

}  // namespace ow::OW_ISA
