// mma and wgmma: where their operands lie in registers and in shared memory.
#include "DotProduct.h"
#include "Handlers.h"
#include "Numbers.h"

#include <cfenv>
#include <cmath>

namespace kix::sim {
namespace {

constexpr int kMaxN = 256;
constexpr int kWarpgroup = 4;

void readRegisters(const Warp &warp, std::span<const Operand> registers, LaneWords *values) {
  for (const Operand &operand : registers)
    std::memcpy(values++, warp.storage(operand), sizeof(LaneWords));
}

void readAccumulators(const Warp &warp, std::span<const Operand> registers, Type type,
                      LaneWords *values) {
  if (type != Type::F16)
    return readRegisters(warp, registers, values);
  for (size_t index = 0; index < 2 * registers.size(); ++index)
    for (int lane = 0; lane < kLanes; ++lane)
      values[index][lane] = encodeFloat(
          decodeFloat(warp.value(registers[index / 2], lane) >> index % 2 * 16, type), Type::F32);
}

void writeAccumulators(Warp &warp, const Instruction &in, const LaneWords *values) {
  for (size_t index = 0; index < in.results.size(); ++index) {
    uint32_t *words = warp.writableStorage(in.results[index]);
    auto narrow = [&](int lane, int half) {
      return encodeFloat(decodeFloat(values[index * 2 + half][lane], Type::F32), Type::F16);
    };
    if (in.type != Type::F16)
      std::memcpy(words, &values[index], sizeof(LaneWords));
    for (int lane = 0; lane < kLanes && in.type == Type::F16; ++lane)
      words[lane] = narrow(lane, 0) | narrow(lane, 1) << 16;
  }
}

/// The bits along K that a row of A holds.
int storedBitsOf(const Instruction &in) {
  return in.k * bitsOf(in.type2) / (in.has(Flag::Sparse) ? 2 : 1);
}

/// How many lanes of each quad give the metadata of a sparse product.
int metadataLanesOf(const Instruction &in) {
  return storedBitsOf(in) / sparseUnitBits(in.type2) / 8;
}

/// A quad describes two rows, eight apart. With units of 16 bits a lane has a stretch of both, and
/// with bytes a stretch of one. `operands` are the metadata and the selector.
SparseIndices readSparseIndices(const Warp &warp, const Instruction &in,
                                std::span<const Operand> operands) {
  int count = metadataLanesOf(in);
  SparseIndices indices{};
  for (int quad = 0; quad < 8; ++quad) {
    for (int member = 0; member < count; ++member) {
      uint64_t word = warp.value(operands[0], quad * 4 + operands[1].value * count + member);
      if (sparseUnitBits(in.type2) == 8) {
        indices[quad + member % 2 * 8] |= word << member / 2 * 32;
        continue;
      }
      indices[quad] |= (word & 0xffff) << member * 16;
      indices[quad + 8] |= word >> 16 << member * 16;
    }
  }
  return indices;
}

void multiplyDoubles(Warp &warp, const Instruction &in) {
  Fragments sizes(in);
  size_t rowBlocks = in.m / 8;
  auto source = [&](size_t index, int lane) {
    return std::bit_cast<double>(warp.value(in.sources[index], lane));
  };
  std::array<std::array<double, kLanes>, 4> results;
  std::fesetround(hostRoundingOf(in.rounding));
  for (size_t index = 0; index < sizes.d; ++index) {
    for (int lane = 0; lane < kLanes; ++lane) {
      double sum = source(sizes.a + sizes.b + index, lane);
      int column = lane % 4 * 2 + index % 2;
      for (int k = 0; k < in.k; ++k)
        sum = std::fma(source(k / 4 * rowBlocks + index / 2, lane / 4 * 4 + k % 4),
                       source(sizes.a + k / 4, column * 4 + k % 4), sum);
      results[index][lane] = sum;
    }
  }
  std::fesetround(FE_TONEAREST);
  for (size_t index = 0; index < sizes.d; ++index)
    for (int lane = 0; lane < kLanes; ++lane)
      warp.setValue(in.results[index], lane, std::bit_cast<uint64_t>(results[index][lane]));
}

bool isQuadPairProduct(const Instruction &in) {
  return in.op == Op::Mma && in.m == 8 && in.n == 8 && in.k == 4 && in.type2 == Type::F16;
}

/// m8n8k4 in f16: four products, each by the quads q and q + 4. sm_90 has no tensor-core
/// instruction for it, so the sums are taken as ordinary ones.
void multiplyInQuadPairs(Warp &warp, const Instruction &in) {
  bool aIsByRow = in.form.find(".row") < in.form.find(".col");
  bool bIsByRow =
      in.form.find(".col") == std::string::npos || in.form.find(".col.row") != std::string::npos;
  auto laneOf = [](int pair, int outer, int member) { return outer / 4 * 16 + pair * 4 + member; };
  auto half = [&](size_t first, int lane, int index) {
    return decodeFloat(warp.value(in.sources[first + index / 2], lane) >> index % 2 * 16,
                       Type::F16);
  };
  auto input = [&](size_t first, bool holdsAllK, int pair, int outer, int k) {
    return holdsAllK ? half(first, laneOf(pair, outer, outer % 4), k)
                     : half(first, laneOf(pair, outer, k), outer % 4);
  };
  auto placeOf = [&](Type type, int pair, int row, int column) {
    if (type == Type::F16)
      return std::pair(laneOf(pair, row, row % 4), column);
    return std::pair(laneOf(pair, row, (row & 1) + (column & 2)), (column & 5) + (row & 2));
  };
  std::array<LaneWords, 8> d;
  for (int at = 0; at < 4 * 8 * 8; ++at) {
    auto [pair, row, column] = std::tuple(at / 64, at / 8 % 8, at % 8);
    auto [lane, index] = placeOf(in.type4, pair, row, column);
    auto sum = static_cast<float>(
        in.type4 == Type::F16 ? half(4, lane, index)
                              : decodeFloat(warp.value(in.sources[4 + index], lane), Type::F32));
    for (int k = 0; k < 4; ++k)
      sum += static_cast<float>(input(0, aIsByRow, pair, row, k) *
                                input(2, !bIsByRow, pair, column, k));
    std::tie(lane, index) = placeOf(in.type, pair, row, column);
    d[index][lane] = encodeFloat(sum, Type::F32);
  }
  writeAccumulators(warp, in, d.data());
}

/// A wgmma operand in shared memory.
class SharedMatrix {
public:
  SharedMatrix(uint64_t descriptor, bool isTransposed)
      : start(field(descriptor, 0)), leading(field(descriptor, 16)), stride(field(descriptor, 32)),
        baseOffset(descriptor >> 49 & 7), swizzle(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0),
        isTransposed(isTransposed) {}

  /// Fills `pieces`, numbered as in MatrixProduct, for the rows from `firstRow` on. `half` is 1
  /// for the second 32 bytes along K.
  void locate(Warp &warp, const Instruction &in, int firstRow, std::span<uint32_t> pieces,
              uint32_t half = 0) const {
    uint32_t pitch = std::max(swizzle, 16U);
    // Eight rows make 16 pieces, which lie in two sets of eight.
    uint32_t betweenSets = !swizzle ? leading : isTransposed ? stride : 16;
    std::array<uint32_t, 16> within;
    for (uint32_t index = 0; index < 16; ++index)
      within[index] = isTransposed ? index % 8 * pitch + index / 8 * betweenSets
                                   : index / 2 * pitch + index % 2 * betweenSets;
    uint32_t rank = warp.cta().rank << kRankShift;
    int32_t lowest = INT32_MAX;
    int32_t highest = 0;
    // Without data, the two ends stand for the rest.
    size_t groups = pieces.size() / 16;
    size_t step = warp.grid().options.movesData || groups == 1 ? 1 : groups - 1;
    for (size_t group = 0; group < groups; group += step) {
      uint32_t eight = firstRow / 8 + group;
      uint32_t base =
          start + 2 * half * betweenSets +
          (isTransposed && swizzle ? eight * 16 / swizzle * leading + eight * 16 % swizzle
                                   : eight * stride);
      for (size_t index = 0; index < 16; ++index) {
        int32_t offset = swizzled((base + within[index]) % (1 << 18), swizzle, baseOffset);
        lowest = std::min(lowest, offset);
        highest = std::max(highest, offset);
        pieces[group * 16 + index] = rank | offset;
      }
    }
    locateShared(warp, in, -1, Space::Shared, lowest, 16, 16);
    locateShared(warp, in, -1, Space::Shared, highest, 16, 16);
  }

  void read(const Cta &cta, std::span<const uint32_t> pieces, Operands *rows) const {
    auto *bytes = reinterpret_cast<uint8_t *>(rows);
    for (size_t index = 0; index < pieces.size(); ++index) {
      const uint8_t *from = &cta.shared[offsetOf(pieces[index])];
      if (!isTransposed)
        std::memcpy(bytes + index * 16, from, 16);
      for (size_t row = 0; isTransposed && row < 8; ++row)
        std::memcpy(bytes + (index / 16 * 8 + row) * 32 + index % 16 * 2, from + row * 2, 2);
    }
  }

private:
  static uint32_t field(uint64_t descriptor, int shift) {
    return (descriptor >> shift & 0x3fff) << 4;
  }

  uint32_t start, leading, stride, baseOffset, swizzle;
  bool isTransposed;
};

uint64_t uniformValue(Warp &warp, const Instruction &in, const Operand &operand) {
  uint64_t value = warp.value(operand, 0);
  for (int lane = 1; lane < kLanes; ++lane)
    if (warp.value(operand, lane) != value)
      warp.fault("illegal-instruction", in,
                 warp.describe(lane) +
                     " gives a descriptor or a scale unlike its warp's first lane");
  return value;
}

bool hasValidTypes(const Instruction &in) {
  auto isFp8 = [](Type type) { return type == Type::E4M3 || type == Type::E5M2; };
  bool inputsAgree =
      in.type2 == in.type3 || (isFp8(in.type2) && isFp8(in.type3)) ||
      (!isFloat(in.type2) && !isFloat(in.type3) && bitsOf(in.type2) == bitsOf(in.type3));
  auto accumulates = [&](Type type) {
    if (in.type2 == Type::F64 || !isFloat(in.type2))
      return type == (isFloat(in.type2) ? Type::F64 : Type::S32);
    return type == Type::F32 || (type == Type::F16 && (in.type2 == Type::F16 || isFp8(in.type2)));
  };
  return inputsAgree && in.type2 != Type::F32 && in.type2 != Type::S32 && accumulates(in.type) &&
         (in.op == Op::Wgmma || accumulates(in.type4));
}

} // namespace

Fragments::Fragments(const Instruction &in) {
  auto registers = [](int elements, Type type) {
    return size_t(elements * std::min(bitsOf(type), 32) / (32 * kLanes));
  };
  d = registers(in.m * in.n, in.type);
  a = registers(in.m * in.k / (in.has(Flag::Sparse) ? 2 : 1), in.type2);
  b = registers(in.k * in.n, in.type3);
  c = registers(in.m * in.n, in.type4);
}

std::optional<std::string> checkProductOperands(const Instruction &in) {
  int kBits = storedBitsOf(in);
  bool hasShape = in.m == 64 && in.n % 8 == 0 && in.n >= 8 && in.n <= kMaxN && kBits == 256;
  size_t results = in.n / (in.type == Type::F16 ? 4 : 2);
  bool isRegisterA = in.has(Flag::RegisterA);
  size_t transposes = bitsOf(in.type2) != 16 ? 0 : isRegisterA ? 1 : 2;
  size_t sources = (isRegisterA ? 4 : 1) + 2 + (isFloat(in.type2) ? 2 : 0) + transposes;
  if (isQuadPairProduct(in)) {
    hasShape = true;
    results = in.type == Type::F16 ? 4 : 8;
    sources = in.type4 == Type::F16 ? 8 : 12;
  } else if (in.op == Op::Mma) {
    bool isDouble = in.type2 == Type::F64;
    hasShape = in.n == 8 &&
               (in.m == 16 ? kBits == 256 || (isDouble ? in.k == 8 || in.k == 16 : kBits == 128)
                           : in.m == 8 && kBits == (isDouble ? 256 : 128));
    hasShape &= in.form.find(".row.col") != std::string::npos;
    Fragments sizes(in);
    results = sizes.d;
    sources = sizes.a + sizes.b + sizes.c;
  }
  if (in.has(Flag::Sparse)) {
    hasShape &= in.m >= 16 && in.type2 != Type::F64 && in.type2 != Type::B1;
    sources += 2;
  }
  if (!hasShape || !hasValidTypes(in))
    return "has an unsupported shape, layout or combination of types";
  auto isRegister = [](const Operand &operand) { return operand.kind == Operand::Register; };
  if (in.results.size() != results || in.sources.size() != sources ||
      !std::ranges::all_of(in.results, isRegister))
    return concat("takes ", results, " result registers and ", sources, " sources");
  if (in.has(Flag::Sparse)) {
    uint64_t selector = in.sources[in.op == Op::Mma ? sources - 1 : isRegisterA ? 6 : 3].value;
    if (uint64_t choices = 4 / metadataLanesOf(in); selector >= choices)
      return concat("needs a sparsity selector below ", choices);
  }
  return std::nullopt;
}

void Executor::mma(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (!warp.grid().options.movesData)
    return;
  if (in.type == Type::F64)
    return multiplyDoubles(warp, in);
  if (isQuadPairProduct(in))
    return multiplyInQuadPairs(warp, in);
  Fragments sizes(in);
  std::span<const Operand> sources = in.sources;
  FragmentA a{};
  std::array<Operands, 16> b{};
  std::array<LaneWords, 4> d{};
  readRegisters(warp, sources.first(sizes.a), a.data());
  for (size_t index = 0; index < sizes.b; ++index)
    for (size_t column = 0; column < 8; ++column)
      std::memcpy(&b[index / 2 * 8 + column][index % 2 * 4],
                  warp.storage(sources[sizes.a + index]) + column * 4, 16);
  readAccumulators(warp, sources.subspan(sizes.a + sizes.b, sizes.c), in.type4, d.data());
  if (in.has(Flag::Sparse))
    multiplySparse(in, a, readSparseIndices(warp, in, sources.last(2)), b, d);
  else
    multiplyAccumulate(in, a, std::span(b).first(8), d);
  writeAccumulators(warp, in, d.data());
}

void Executor::wgmma(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (lanes != kAllLanes || warp.index() / kWarpgroup >= warp.grid().warpsPerCta / kWarpgroup)
    warp.fault("illegal-instruction", in, warp.describe() + " is not part of a whole warpgroup");
  ++warp.wgmmasIssued;
  bool isRegisterA = in.has(Flag::RegisterA);
  bool isSparse = in.has(Flag::Sparse);
  std::span<const Operand> fromB = std::span(in.sources).subspan(isRegisterA ? 4 : 1);
  // The scales of D, A and B, then the transpositions.
  std::span<const Operand> options = fromB.subspan(isSparse ? 3 : 1);
  MatrixProduct product{.descriptorA = isRegisterA ? 0 : uniformValue(warp, in, in.sources[0]),
                        .descriptorB = uniformValue(warp, in, fromB[0]),
                        .transposeA = options.size() == 5 && options[3].value,
                        .transposeB = options.size() > 3 && options.back().value,
                        .accumulates = uniformValue(warp, in, options[0]) != 0};
  SharedMatrix matrixA(product.descriptorA, product.transposeA);
  SharedMatrix matrixB(product.descriptorB, product.transposeB);
  std::array<uint32_t, 2 * 16> piecesA;
  std::array<uint32_t, 4 * kMaxN> piecesB;
  if (!isRegisterA)
    matrixA.locate(warp, in, warp.index() % kWarpgroup * 16, piecesA);
  size_t halves = isSparse ? 2 : 1;
  size_t piecesPerHalf = 2 * size_t{in.n};
  for (size_t half = 0; half < halves; ++half)
    matrixB.locate(warp, in, 0, std::span(piecesB).subspan(half * piecesPerHalf, piecesPerHalf),
                   half);
  if (!warp.grid().options.movesData)
    return warp.cluster().observer.onWgmma(warp, in, product);
  product.piecesA = std::span(piecesA).first(isRegisterA ? 0 : piecesA.size());
  product.piecesB = std::span(piecesB).first(halves * piecesPerHalf);
  warp.cluster().observer.onWgmma(warp, in, product);

  FragmentA a;
  std::array<Operands, 2 * kMaxN> b;
  std::array<LaneWords, kMaxN / 2> storage;
  std::span d = std::span(storage).first(in.n / 2);
  if (isRegisterA) {
    readRegisters(warp, std::span(in.sources).first(4), a.data());
  } else {
    std::array<Operands, 16> rows;
    matrixA.read(warp.cta(), product.piecesA, rows.data());
    for (size_t piece = 0; piece < 32; ++piece)
      std::memcpy(&a[piece / 16 + piece % 2 * 2][piece / 2 % 8 * 4],
                  &rows[piece / 2][piece % 2 * 4], 16);
  }
  matrixB.read(warp.cta(), product.piecesB, b.data());
  if (options.size() > 1 && options[1].value != options[2].value) {
    uint32_t signs = UINT32_MAX / lowBits(bitsOf(in.type2)) << (bitsOf(in.type2) - 1);
    for (LaneWords &words : a)
      for (uint32_t &word : words)
        word ^= signs;
  }
  if (product.accumulates)
    readAccumulators(warp, in.results, in.type, d.data());
  else
    std::ranges::fill(d, LaneWords{});
  if (isSparse)
    multiplySparse(in, a, readSparseIndices(warp, in, fromB.subspan(1, 2)), b, d);
  else
    multiplyAccumulate(in, a, std::span(b).first(in.n), d);
  writeAccumulators(warp, in, d.data());
}

void Executor::wgmmaCommit(Warp &warp, const Instruction &in, LaneMask lanes) {
  warp.wgmmaGroups.push_back(warp.wgmmasIssued);
}

/// A wgmma belongs to its warpgroup, so it cannot finish before all four warps have issued it.
bool Executor::warpgroupHasIssued(const Warp &warp, const Instruction &wait) {
  uint64_t left = wait.sources[0].value;
  if (warp.wgmmaGroups.size() <= left)
    return true;
  uint32_t needed = warp.wgmmaGroups[warp.wgmmaGroups.size() - 1 - left];
  return std::ranges::all_of(warp.cta().warps, [&](const Warp &other) {
    return other.index() / kWarpgroup != warp.index() / kWarpgroup || other.wgmmasIssued >= needed;
  });
}

void Executor::wgmmaWait(Warp &warp, const Instruction &in, LaneMask lanes) {
  std::vector<uint32_t> &groups = warp.wgmmaGroups;
  groups.erase(groups.begin(),
               groups.end() - std::min<uint64_t>(groups.size(), in.sources[0].value));
}

} // namespace kix::sim
