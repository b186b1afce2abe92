// Tensor copies in im2col mode, against the convolution's own index arithmetic.
#include "Harness.h"

#include <gmock/gmock.h>

namespace kix::sim::test {
namespace {

using testing::HasSubstr;

constexpr int kChannels = 8;
constexpr int kImages = 2;
/// Each copy takes the upper four channels of this many pixels.
constexpr int kPixels = 40;

struct Axis {
  int size, filter, padding, stride;
  int tap; ///< The filter's position that is copied.

  int outputs() const { return (size + 2 * padding - filter) / stride + 1; }
};

struct Convolution {
  std::vector<Axis> axes; ///< W, H, D.
  int firstOutput;

  /// Over a dense tensor of words.
  TensorMapArgument map(const std::string &buffer) const {
    TensorMapArgument map{buffer,       0,  "i32", {kChannels}, {int64_t{4} * kChannels},
                          {4, kPixels}, {1}};
    for (const Axis &axis : axes) {
      map.lowerCorner.push_back(-axis.padding);
      map.upperCorner.push_back(axis.padding - (axis.filter - 1));
      map.dims.push_back(axis.size);
      map.elementStrides.push_back(axis.stride);
      map.strides.push_back(map.strides.back() * axis.size);
    }
    map.dims.push_back(kImages);
    map.elementStrides.push_back(1);
    return map;
  }

  std::string tensor() const {
    std::string text = "[%map, {4";
    int rest = firstOutput;
    for (const Axis &axis : axes) {
      text += concat(", ", rest % axis.outputs() * axis.stride - axis.padding);
      rest /= axis.outputs();
    }
    return concat(text, ", ", rest, "}]");
  }

  std::string taps() const {
    std::string text;
    for (const Axis &axis : axes)
      text += concat(text.empty() ? "{" : ", ", axis.tap);
    return text + "}";
  }

  /// The tensor's word that the tile's `word` stands for, unless it is padding.
  std::optional<int> sourceOf(int word) const {
    int rest = firstOutput + word / 4;
    int pixel = 0;
    int pitch = 1;
    for (const Axis &axis : axes) {
      int input = rest % axis.outputs() * axis.stride - axis.padding + axis.tap;
      if (input < 0 || input >= axis.size)
        return std::nullopt;
      pixel += input * pitch;
      pitch *= axis.size;
      rest /= axis.outputs();
    }
    if (rest >= kImages)
      return std::nullopt;
    return (rest * pitch + pixel) * kChannels + 4 + word % 4;
  }
};

/// The words of y, after the program has been through a case's files.
std::vector<uint32_t> outputWith(const TensorMapArgument &map, const std::string &body,
                                 Shape shape = {4 * kPixels}) {
  Program program = programOf(body, shape);
  program.launches[0].args[3] = map;
  TemporaryFolder folder;
  writeCase(program, folder.path());
  return outputOf(readCase(folder.path()));
}

/// The last CTA stores its tile in y.
std::string loadOf(const Convolution &convolution, bool multicasts = false) {
  std::string form = concat(".tensor.", convolution.axes.size() + 2, "d");
  return concat("@%first mbarrier.init.shared.b64 [%bar], 1; barrier.cluster.arrive;",
                "barrier.cluster.wait; setp.eq.and.u32 %p1, %cta, 0, %first;",
                "@%first mbarrier.arrive.expect_tx.shared.b64 _, [%bar], ", 16 * kPixels, ";",
                "@%p1 cp.async.bulk", form, ".shared::cluster.global.im2col",
                ".mbarrier::complete_tx::bytes", multicasts ? ".multicast::cluster" : "", " [%s], ",
                convolution.tensor(), ", [%bar], ", convolution.taps(), multicasts ? ", 3;" : ";",
                "cp.async.bulk.prefetch", form, ".L2.global.im2col ", convolution.tensor(), ", ",
                convolution.taps(), ";",
                "mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0; @!%p0 trap;",
                "ld.shared.b32 %r0, [%st]; setp.eq.u32 %p2, %cta, ", +multicasts, ";",
                "@%p2 st.global.b32 [%yt], %r0;");
}

TEST(Im2col, LoadsWhatAConvolutionReads) {
  const Convolution examples[] = {
      {{{30, 5, 2, 1, 0}}, 7},
      {{{30, 5, 2, 3, 4}}, 1}, // Runs past the last image.
      {{{7, 3, 1, 1, 2}, {5, 3, 1, 1, 0}}, 12},
      {{{9, 3, 1, 2, 0}, {8, 2, 0, 2, 1}}, 3},
      {{{4, 3, 2, 1, 1}, {3, 1, 0, 2, 0}, {4, 3, 1, 1, 2}}, 29},
  };
  for (const Convolution &convolution : examples) {
    for (int ctas : {1, 2}) {
      std::vector<uint32_t> y = outputWith(convolution.map("x"), loadOf(convolution, ctas > 1),
                                           {4 * kPixels, ctas, ctas});
      for (int word = 0; word < 4 * kPixels; ++word)
        ASSERT_EQ(int(y[word]), convolution.sourceOf(word).value_or(0))
            << "word " << word << " from " << convolution.tensor();
    }
  }
}

TEST(Im2col, StoresAndReducesPixelByPixel) {
  Convolution convolution{{{7, 1, 0, 2, 0}, {6, 1, 0, 1, 0}}, 13};
  std::string tail = concat("im2col_no_offs.bulk_group ", convolution.tensor(), ", [%s];",
                            "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
  std::vector<uint32_t> y =
      outputWith(convolution.map("y"),
                 concat("st.shared.b32 [%st], %t; fence.proxy.async; bar.sync 0; @!%first ret;",
                        "cp.async.bulk.tensor.4d.global.shared::cta.", tail,
                        "cp.reduce.async.bulk.tensor.4d.global.shared::cta.add.", tail));
  std::vector<uint32_t> expected(kWords);
  for (int word = 0; word < 4 * kPixels; ++word)
    if (std::optional<int> place = convolution.sourceOf(word))
      expected[*place] = 2 * word;
  EXPECT_TRUE(y == expected);
}

TEST(Im2col, BadMapsAndCoordinatesAreNamed) {
  using Map = TensorMapArgument;
  const std::pair<void (*)(Map &), const char *> examples[] = {
      {[](Map &map) { map.box = {4, 1, 1, 1}, map.lowerCorner = map.upperCorner = {}; },
       "not made for im2col"},
      {[](Map &map) { map.lowerCorner.pop_back(); }, "two fewer in 'lower'"},
      {[](Map &map) { map.lowerCorner[0] = 0; }, "outside the bounding box"},
      {[](Map &map) { map.lowerCorner[0] = -65537; }, "does not fit 16 bits"},
      {[](Map &map) { map.upperCorner[1] = 128; }, "not -128 to 127"},
      {[](Map &map) { map.upperCorner[1] = -6; }, "bounding box is empty"},
      {[](Map &map) { map.box[1] = 1025; }, "1025 pixels"},
      {[](Map &map) {}, "offset 256, which has more than 8 bits"},
  };
  Convolution convolution{{{7, 3, 1, 1, 0}, {5, 3, 1, 1, 256}}, 0};
  for (const auto &[damage, message] : examples) {
    Map map = convolution.map("x");
    damage(map);
    EXPECT_THAT([&] { outputWith(map, loadOf(convolution)); },
                testing::ThrowsMessage<Error>(HasSubstr(message)));
  }
}

} // namespace
} // namespace kix::sim::test
