// The simulator's own contents for the 128 opaque bytes of a CUtensorMap.
#pragma once

#include "kix/Program/Program.h"
#include "kix/Sim/Instruction.h"

namespace kix::sim {

// clang-format off
/// In the order of CUtensorMapDataType.
enum class MapType : uint8_t {
  U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16, F32Ftz, TF32, TF32Ftz,
};
// clang-format on

int byteSize(MapType type);

/// Innermost dimension first. Copy its bytes to pass it as a parameter.
struct TensorMap {
  uint64_t address = 0;
  std::array<uint64_t, 5> dims{};
  std::array<uint64_t, 4> strides{}; ///< Bytes, from the second dimension.
  std::array<uint32_t, 5> box{};     ///< For im2col: the channels of a pixel, then the pixels.
  std::array<uint8_t, 5> elementStrides{};
  uint8_t rank = 0;
  MapType type = MapType::U8;
  bool fillsNan = false;
  uint16_t swizzle = 0;     ///< Bytes.
  uint16_t l2Promotion = 0; ///< Bytes.
  /// For im2col: how far the bounding box lies from the image's first and last pixels.
  std::array<int16_t, 3> lowerCorner{};
  std::array<int16_t, 3> upperCorner{};
  bool isIm2col = false;
  std::array<uint8_t, 3> unused{};
};
static_assert(sizeof(TensorMap) == 128);

/// The width of each corner of an im2col map, and of each offset of its copies.
constexpr int im2colBits(int rank) { return 16 / (rank - 2); }

/// Why the driver would refuse the map, if it would.
std::optional<std::string> whyRefused(const TensorMap &map);

/// `bufferAddress` is where the argument's buffer starts. Throws InputError if it is refused.
TensorMap encodeTensorMap(const TensorMapArgument &argument, uint64_t bufferAddress);

/// Carries out tensormap.replace. Returns false for a value that sm_90 or the simulator lacks.
bool replaceField(TensorMap &map, Mode field, uint64_t axis, uint64_t value);

/// Where a swizzle of `width` bytes (0 for none) puts the shared address `address`.
constexpr uint32_t swizzled(uint32_t address, uint32_t width, uint32_t baseOffset = 0) {
  return width ? address ^ (((address >> 7) - baseOffset) & (width / 16 - 1)) << 4 : address;
}

} // namespace kix::sim
