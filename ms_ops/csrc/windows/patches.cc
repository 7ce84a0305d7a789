// Entry points of windows over several axes, im2col and col2im: shape rules and checks.
#include <cstring>

#include "runtime/scratch.h"
#include "windows/patch_plan.h"

namespace ms_ops {
namespace {

enum Layout { kWindows, kColumns };

// Operands 1 to 4 are empty tensors, one for each windowed axis and then (0,) for the rest. The
// shape is (0, axis, size, step, dilation, before, after, whether the padding is "same").
constexpr int kMostSlides = 4;
constexpr int64_t kLongestSpan = int64_t{1} << 58;

std::vector<Slide> slides_of(const Shapes& call, const Shape& signal) {
  std::vector<Slide> slides;
  for (int operand = 1; operand <= kMostSlides; ++operand) {
    const Shape n = call.shape(operand);
    if (n.size() == 1 && operand > 1) break;
    const auto is_small = [](int64_t number) { return number >= 0 && number <= INT32_MAX; };
    call.require(n.size() == 8 && std::all_of(n.begin(), n.end(), is_small) && n[3] && n[4],
                 "the packed windows are not valid: ", n);
    Slide slide{size_t(n[1]), n[2], n[3], n[4], n[5], kUnknown};
    const auto is_same_axis = [&](const Slide& other) { return other.axis == slide.axis; };
    call.require(
        slide.axis < signal.size() && std::none_of(slides.begin(), slides.end(), is_same_axis),
        "the 'dim' must be distinct axes of ", signal, ", but got ", slide.axis);
    const int64_t length = signal[slide.axis], span = (slide.size - 1) * slide.dilation + 1;
    call.require(span <= kLongestSpan, "a window must span at most 2**58, but got ", span);
    if (length != kUnknown && n[7]) {
      slide.windows = ceil_div(length, slide.step);
      slide.before = std::max<int64_t>((slide.windows - 1) * slide.step + span - length, 0) / 2;
    } else if (length != kUnknown) {
      call.require(span <= n[5] + length + n[6], "a window of span ", span, " must fit the length ",
                   length, " of axis ", slide.axis, " with the padding ", Shape{n[5], n[6]});
      slide.windows = (n[5] + length + n[6] - span) / slide.step + 1;
    }
    slides.push_back(slide);
  }
  return slides;
}

int64_t product_or_unknown(const Shape& extents) {
  return std::count(extents.begin(), extents.end(), kUnknown) ? kUnknown : product(extents);
}

template <Layout kLayout> Shape patches_shape(const Shapes& call, Shape shape) {
  const std::vector<Slide> slides = slides_of(call, shape);
  const size_t first = shape.size() - slides.size();
  Shape sizes, windows;
  for (const Slide& slide : slides) {
    call.require(
        kLayout == kWindows || (first && slides.size() < 4 && slide.axis == first + sizes.size()),
        "the image must have channels and one to three spatial axes, but got ", shape);
    sizes.push_back(slide.size);
    windows.push_back(slide.windows);
  }
  if (kLayout == kColumns) {
    sizes.push_back(shape[first - 1]);
    shape.resize(first - 1);
    shape.insert(shape.end(), {product_or_unknown(sizes), product_or_unknown(windows)});
  } else {
    for (const Slide& slide : slides) shape[slide.axis] = slide.windows;
    shape.insert(shape.end(), sizes.begin(), sizes.end());
  }
  return call.limited(shape);
}

void run(PatchPlan& plan, const Tensor& source, const Tensor& result, bool is_adjoint) {
  PatchJob& job = plan.job;
  const PatchLoops& set = loops().patches;
  job.source = source.data, job.result = result.data, job.dtype = source.dtype;
  job.stream = should_stream(source.bytes(), result.bytes());
  if (!plan.has_boxes && !is_adjoint) return set.take_one_by_one(job);
  if (!plan.has_boxes) {
    std::vector<double> sums(result.size);
    return set.add_one_by_one(job, reinterpret_cast<char*>(sums.data()));
  }
  struct alignas(64) Line {
    char bytes[64];
  };
  const int64_t grain = grain_for(plan.tiles, source.bytes() + result.bytes());
  parallel_for(plan.tiles, grain, [&](int64_t begin, int64_t end) {
    const auto scratch = allocate<Line>(2 * (job.box_bytes + job.block_bytes) / sizeof(Line));
    (is_adjoint ? set.add : set.take)(job, begin, end, scratch[0].bytes);
  });
}

template <Layout kLayout> Shape infer_patches(const Shapes& call) {
  return patches_shape<kLayout>(call, call.shape(0));
}

template <Layout kLayout> void take(const Call& call) {
  const Tensor x = call.tensor(0);
  const Tensor result = call.result(kMostSlides + 1, infer_patches<kLayout>(call), x.type_name);
  if (result.size == 0) return;
  if (x.size == 0) return void(std::memset(result.data, 0, result.bytes()));
  PatchPlan plan(x.shape, slides_of(call, x.shape), kLayout == kColumns, false, x.item_bytes);
  run(plan, x, result, false);
}

template <Layout kLayout> Shape checked_signal(const Shapes& call, const Shape& signal) {
  const Shape given = call.shape(0), wanted = patches_shape<kLayout>(call, signal);
  call.require(std::equal(given.begin(), given.end(), wanted.begin(), wanted.end(), agree), "the '",
               kLayout == kColumns ? "columns" : "grad_out", "' must have the shape ", wanted,
               " for a result of ", signal, ", but got ", given);
  return call.limited(signal);
}

// The operand after the windows is an empty tensor of shape (0, *the result's).
template <Layout kLayout> Shape infer_signal(const Shapes& call) {
  const Shape packed = call.shape(kMostSlides + 1);
  call.require(!packed.empty(), "the sizes of the result are missing");
  return checked_signal<kLayout>(call, Shape(packed.begin() + 1, packed.end()));
}

template <Layout kLayout, bool kMean = false> void add(const Call& call) {
  const Tensor patches = call.tensor(0);
  call.require(patches.is_float(), "the windows must be of a float dtype, but got ",
               patches.type_name);
  const Shape signal = checked_signal<kLayout>(call, call.shape(kMostSlides + 2));
  const Tensor result = call.result(kMostSlides + 2, signal, patches.type_name);
  if (result.size == 0) return;
  if (patches.size == 0) return void(std::memset(result.data, 0, result.bytes()));
  PatchPlan plan(signal, slides_of(call, signal), kLayout == kColumns, true, patches.item_bytes);
  if (kMean) plan.count_coverage();
  run(plan, patches, result, true);
}

constexpr auto unfold_axes = take<kWindows>, im2col = take<kColumns>;
constexpr auto unfold_axes_grad = add<kWindows>, col2im = add<kColumns>;
constexpr auto col2im_mean = add<kColumns, true>;

}  // namespace
}  // namespace ms_ops

// (x, four packed windows) -> windows or columns
MS_OPS_KERNEL(MsOpsUnfoldAxes, "unfold", 6, ms_ops::unfold_axes,
              ms_ops::infer_patches<ms_ops::kWindows>, in.at(0))
MS_OPS_KERNEL(MsOpsIm2Col, "im2col", 6, ms_ops::im2col, ms_ops::infer_patches<ms_ops::kColumns>,
              in.at(0))
// (windows or columns, four packed windows, the result's sizes) -> signal
MS_OPS_KERNEL(MsOpsUnfoldAxesGrad, "unfold_grad", 7, ms_ops::unfold_axes_grad,
              ms_ops::infer_signal<ms_ops::kWindows>, in.at(0))
MS_OPS_KERNEL(MsOpsCol2Im, "col2im", 7, ms_ops::col2im, ms_ops::infer_signal<ms_ops::kColumns>,
              in.at(0))
MS_OPS_KERNEL(MsOpsCol2ImMean, "col2im", 7, ms_ops::col2im_mean,
              ms_ops::infer_signal<ms_ops::kColumns>, in.at(0))
