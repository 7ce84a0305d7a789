// Compiled once for each instruction set, named by MS_OPS_ISA.
//
// Everything here has internal linkage, and uses standard templates only over its own types.
// Otherwise the linker could keep an AVX-512 copy of a function and call it on any CPU.
#include "fold.h"
#include "mask.h"
#include "neighbours.h"
#include "rows.h"
#include "sampling.h"
#include "stft.h"
#include "unfold.h"

#define MS_OPS_QUOTE(name) #name
#define MS_OPS_NAME(name) MS_OPS_QUOTE(name)

namespace ms_ops::MS_OPS_ISA {

extern const Loops kLoops;
const Loops kLoops = {
    MS_OPS_NAME(MS_OPS_ISA),
    kVectorBytes,
    unfold_tiles,
    fold_tiles,
    mask_range,
    gather_rows,
    interpolate_rows,
    dot_rows,
    scatter_rows,
    {find_nearest<float>, find_in_ball<float>, sample_farthest<float>},
    {find_nearest<double>, find_in_ball<double>, sample_farthest<double>},
    {analyse_frames<float>, overlap_add_frames<float>, correlate_frames<float>},
    {analyse_frames<double>, overlap_add_frames<double>, correlate_frames<double>}};

}  // namespace ms_ops::MS_OPS_ISA
