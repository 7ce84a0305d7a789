// Compiled once for each instruction set, named by MS_OPS_ISA.
//
// Everything here has internal linkage, and uses standard templates only over its own types.
// Otherwise the linker could keep an AVX-512 copy of a function and call it on any CPU.
#include "gathers/loops/rows.h"
#include "relu/loops/mask.h"
#include "searches/loops/brute_force.h"
#include "searches/loops/neighbours.h"
#include "searches/loops/packets.h"
#include "searches/loops/sampling.h"
#include "spectra/loops/stft.h"
#include "windows/loops/add_patches.h"
#include "windows/loops/take_patches.h"
#include "windows/loops/unfold.h"
#include "windows/loops/unfold_grad.h"

#define MS_OPS_QUOTE(name) #name
#define MS_OPS_NAME(name) MS_OPS_QUOTE(name)

namespace ms_ops::MS_OPS_ISA {

// The search for one query at a time runs on loops_up_to_avx2().
template <class T> static constexpr decltype(SearchLoops<T>::nearest) nearest_if_called() {
  if constexpr (kVectorBytes <= 32) return find_nearest<T>;
  return nullptr;
}

template <class T>
constexpr SearchLoops<T> kSearches = {nearest_if_called<T>(),
                                      find_in_ball<T>,
                                      sample_farthest<T>,
                                      find_homes<T>,
                                      find_nearest_in_packets<T>,
                                      find_nearest_in_panels<T>,
                                      find_in_ball_in_panels<T>,
                                      sample_farthest_in_panels<T>,
                                      find_nearest_among_themselves<T>};
template <class T>
constexpr StftLoops<T> kStft = {analyse_frames<T>, overlap_add_frames<T>, correlate_frames<T>};

extern const Loops kLoops;
const Loops kLoops = {MS_OPS_NAME(MS_OPS_ISA),
                      kVectorBytes,
                      unfold_tiles,
                      unfold_grad_tiles,
                      mask_range,
                      gather_rows,
                      interpolate_rows,
                      dot_rows,
                      scatter_rows,
                      {take_patches, add_patches, take_patches_one_by_one, add_patches_one_by_one},
                      kSearches<float>,
                      kSearches<double>,
                      kStft<float>,
                      kStft<double>};

}  // namespace ms_ops::MS_OPS_ISA
