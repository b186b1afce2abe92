#include "kix/Sim/TensorMap.h"

#include "kix/Support/Error.h"

namespace kix::sim {
namespace {

constexpr uint64_t kMaxBoxBytes = 233472;

/// In the order of MapType.
constexpr std::string_view kTypeNames[] = {"u8",      "u16",  "u32",     "i32", "u64",
                                           "i64",     "f16",  "f32",     "f64", "bf16",
                                           "f32_ftz", "tf32", "tf32_ftz"};

/// A value too large for its field becomes the field's largest, which whyRefused rejects.
template <typename Field>
void narrow(Field &field, uint64_t value) {
  field = std::min<uint64_t>(value, std::numeric_limits<Field>::max());
}

MapType parseMapType(std::string_view name) {
  name = name == "i8" || name == "bool" ? "u8" : name == "i16" ? "u16" : name;
  const auto *found = std::ranges::find(kTypeNames, name);
  if (found == std::end(kTypeNames))
    throw InputError("a tensor map has the unknown dtype '", name, "'");
  return static_cast<MapType>(found - kTypeNames);
}

std::optional<std::string> whyBoxIsRefused(const TensorMap &map) {
  uint64_t bytes = byteSize(map.type);
  for (int axis = 0; axis < map.rank; ++axis) {
    if (map.box[axis] < 1 || map.box[axis] > 256)
      return concat("the box's dimension ", axis, " is ", map.box[axis], ", not 1 to 256");
    bytes *= (map.box[axis] + map.elementStrides[axis] - 1) / map.elementStrides[axis];
  }
  if (bytes > kMaxBoxBytes)
    return concat("the box has ", bytes, " bytes, more than ", kMaxBoxBytes);
  return std::nullopt;
}

std::optional<std::string> whyIm2colIsRefused(const TensorMap &map) {
  if (map.rank < 3)
    return concat("its rank is ", +map.rank, ", and im2col needs 3 to 5");
  if (map.box[0] < 1 || map.box[0] > 256 || map.box[1] < 1 || map.box[1] > 1024)
    return concat("it takes ", map.box[0], " channels of ", map.box[1],
                  " pixels, not 1 to 256 of 1 to 1024");
  int limit = 1 << (im2colBits(map.rank) - 1);
  for (int axis = 0; axis < map.rank - 2; ++axis) {
    for (int corner : {map.lowerCorner[axis], map.upperCorner[axis]})
      if (corner < -limit || corner >= limit)
        return concat("a corner is ", corner, ", not ", -limit, " to ", limit - 1);
    if (int64_t(map.dims[axis + 1]) + map.upperCorner[axis] <= map.lowerCorner[axis])
      return concat("its bounding box is empty in dimension ", axis + 1);
  }
  return std::nullopt;
}

} // namespace

int byteSize(MapType type) {
  constexpr int kSizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};
  return kSizes[static_cast<int>(type)];
}

std::optional<std::string> whyRefused(const TensorMap &map) {
  if (map.rank < 1 || map.rank > 5)
    return concat("its rank is ", +map.rank, ", not 1 to 5");
  if (map.type > MapType::TF32Ftz)
    return "its element type is unknown";
  if (map.address % 16)
    return "its address is not a multiple of 16";
  for (int axis = 0; axis < map.rank; ++axis) {
    if (map.dims[axis] < 1 || map.dims[axis] > uint64_t{1} << 32)
      return concat("dimension ", axis, " is ", map.dims[axis], ", not 1 to 2^32");
    if (axis > 0 && (map.strides[axis - 1] % 16 || map.strides[axis - 1] >> 40))
      return concat("the stride ", map.strides[axis - 1], " is not a multiple of 16 below 2^40");
    if (map.elementStrides[axis] < 1 || map.elementStrides[axis] > 8)
      return concat("an element stride is ", +map.elementStrides[axis], ", not 1 to 8");
  }
  if (auto problem = map.isIm2col ? whyIm2colIsRefused(map) : whyBoxIsRefused(map))
    return problem;
  uint32_t rowBytes = map.box[0] * byteSize(map.type);
  if (rowBytes % 16)
    return concat("the box's rows have ", rowBytes, " bytes, not a multiple of 16");
  if (map.swizzle != 0 && map.swizzle != 32 && map.swizzle != 64 && map.swizzle != 128)
    return concat("the swizzle is ", map.swizzle, ", not 0, 32, 64 or 128");
  if (map.swizzle != 0 && rowBytes > map.swizzle)
    return concat("the box's rows have ", rowBytes, " bytes, more than the swizzle's ",
                  map.swizzle);
  if (map.l2Promotion != 0 && map.l2Promotion != 64 && map.l2Promotion != 128 &&
      map.l2Promotion != 256)
    return concat("the L2 promotion is ", map.l2Promotion, ", not 0, 64, 128 or 256");
  if (map.fillsNan && map.type < MapType::F16)
    return "only floats can be filled with NaN";
  return std::nullopt;
}

TensorMap encodeTensorMap(const TensorMapArgument &argument, uint64_t bufferAddress) {
  TensorMap map{.address = bufferAddress + argument.offset, .type = parseMapType(argument.dtype)};
  narrow(map.rank, argument.dims.size());
  narrow(map.swizzle, argument.swizzle);
  narrow(map.l2Promotion, argument.l2Promotion);
  auto fill = [](auto &fields, const std::vector<int64_t> &values) {
    for (size_t index = 0; index < std::min(fields.size(), values.size()); ++index)
      narrow(fields[index], values[index]);
  };
  fill(map.dims, argument.dims);
  fill(map.strides, argument.strides);
  fill(map.box, argument.box);
  fill(map.elementStrides, argument.elementStrides);
  map.isIm2col = argument.isIm2col();
  auto fillCorner = [&](std::array<int16_t, 3> &corner, const std::vector<int64_t> &values) {
    for (size_t axis = 0; axis < std::min(corner.size(), values.size()); ++axis) {
      if (!std::in_range<int16_t>(values[axis]))
        throw InputError("the tensor map of '", argument.buffer, "' has the corner ", values[axis],
                         ", which does not fit 16 bits");
      corner[axis] = values[axis];
    }
  };
  fillCorner(map.lowerCorner, argument.lowerCorner);
  fillCorner(map.upperCorner, argument.upperCorner);
  if (std::optional<std::string> problem = whyRefused(map))
    throw InputError("the driver would refuse the tensor map of '", argument.buffer,
                     "': ", *problem);
  return map;
}

bool replaceField(TensorMap &map, Mode field, uint64_t axis, uint64_t value) {
  // PTX numbers the last element types differently from the driver.
  constexpr MapType kTypes[] = {MapType::U8,     MapType::U16, MapType::U32,  MapType::I32,
                                MapType::U64,    MapType::I64, MapType::F16,  MapType::F32,
                                MapType::F32Ftz, MapType::F64, MapType::BF16, MapType::TF32,
                                MapType::TF32Ftz};
  if (axis >= (field == Mode::GlobalStride ? map.strides.size() : map.dims.size()))
    return false;
  if (field == Mode::GlobalAddress)
    map.address = value;
  else if (field == Mode::Rank)
    narrow(map.rank, value + 1);
  else if (field == Mode::BoxDim)
    narrow(map.box[axis], value);
  else if (field == Mode::GlobalDim)
    map.dims[axis] = value;
  else if (field == Mode::GlobalStride)
    map.strides[axis] = value;
  else if (field == Mode::ElementStride)
    narrow(map.elementStrides[axis], value);
  else if (field == Mode::ElementType && value < std::size(kTypes))
    map.type = kTypes[value];
  else if (field == Mode::Swizzle && value < 4)
    map.swizzle = value ? 16 << value : 0;
  else if (field == Mode::FillMode)
    map.fillsNan = value != 0;
  else
    return field == Mode::Interleave && value == 0;
  return true;
}

} // namespace kix::sim
