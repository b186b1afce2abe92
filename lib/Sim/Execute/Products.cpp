// mma and wgmma: where their operands lie in registers and in shared memory.
#include "DotProduct.h"
#include "Handlers.h"
#include "Numbers.h"

#include <cmath>

namespace kix::sim {
namespace {

constexpr int kMaxN = 256;
constexpr int kWarpgroup = 4;

/// A lane holds 4 bytes of row `lane / 4` in each register. Registers alternate between the upper
/// and the lower eight rows, and then move along K.
void readFragmentA(const Warp &warp, std::span<const Operand> registers,
                   std::array<Operands, 16> &rows) {
  for (size_t index = 0; index < registers.size(); ++index)
    for (int lane = 0; lane < kLanes; ++lane)
      rows[lane / 4 + index % 2 * 8][index / 2 * 4 + lane % 4] = warp.value(registers[index], lane);
}

/// Where a lane's accumulator value number `index` belongs.
uint32_t &accumulatorAt(std::span<Column> columns, size_t index, int lane) {
  return columns[index / 4 * 8 + lane % 4 * 2 + index % 2][lane / 4 + index / 2 % 2 * 8];
}

void readAccumulators(const Warp &warp, std::span<const Operand> registers, Type type,
                      std::span<Column> columns) {
  for (size_t index = 0; index < registers.size(); ++index) {
    const uint32_t *words = warp.storage(registers[index]);
    for (int lane = 0; lane < kLanes && type != Type::F16; ++lane)
      accumulatorAt(columns, index, lane) = words[lane];
    for (int half = 0; half < 2 * kLanes && type == Type::F16; ++half)
      accumulatorAt(columns, index * 2 + half % 2, half / 2) =
          encodeFloat(decodeFloat(words[half / 2] >> half % 2 * 16, type), Type::F32);
  }
}

void writeAccumulators(Warp &warp, const Instruction &in, std::span<Column> columns) {
  for (size_t index = 0; index < in.results.size(); ++index) {
    uint32_t *words = warp.writableStorage(in.results[index]);
    auto narrow = [&](int lane, int half) {
      return encodeFloat(decodeFloat(accumulatorAt(columns, index * 2 + half, lane), Type::F32),
                         Type::F16);
    };
    for (int lane = 0; lane < kLanes && in.type != Type::F16; ++lane)
      words[lane] = accumulatorAt(columns, index, lane);
    for (int lane = 0; lane < kLanes && in.type == Type::F16; ++lane)
      words[lane] = narrow(lane, 0) | narrow(lane, 1) << 16;
  }
}

/// How many registers each operand of an mma takes.
struct Fragments {
  explicit Fragments(const Instruction &in) {
    auto registers = [](int elements, Type type) {
      return size_t(elements * std::min(bitsOf(type), 32) / (32 * kLanes));
    };
    d = registers(in.m * in.n, in.type);
    a = registers(in.m * in.k, in.type2);
    b = registers(in.k * in.n, in.type3);
    c = registers(in.m * in.n, in.type4);
  }
  size_t d, a, b, c;
};

void multiplyDoubles(Warp &warp, const Instruction &in) {
  Fragments sizes(in);
  size_t rowBlocks = in.m / 8;
  auto source = [&](size_t index, int lane) {
    return std::bit_cast<double>(warp.value(in.sources[index], lane));
  };
  std::array<std::array<double, kLanes>, 4> results;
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
  for (size_t index = 0; index < sizes.d; ++index)
    for (int lane = 0; lane < kLanes; ++lane)
      warp.setValue(in.results[index], lane, std::bit_cast<uint64_t>(results[index][lane]));
}

/// A wgmma operand in shared memory.
class SharedMatrix {
public:
  SharedMatrix(uint64_t descriptor, bool isTransposed)
      : start(field(descriptor, 0)), leading(field(descriptor, 16)), stride(field(descriptor, 32)),
        baseOffset(descriptor >> 49 & 7), swizzle(descriptor >> 62 ? 256 >> (descriptor >> 62) : 0),
        isTransposed(isTransposed) {}

  /// The offset of a 16-byte piece, numbered as in MatrixProduct.
  uint32_t piece(uint32_t index) const {
    uint32_t offset = 0;
    if (!isTransposed) {
      uint32_t row = index / 2;
      offset = row / 8 * stride +
               (swizzle ? row % 8 * swizzle + index % 2 * 16 : row % 8 * 16 + index % 2 * leading);
    } else {
      uint32_t rowByte = index / 16 * 16;
      uint32_t k = index % 16;
      offset = swizzle ? rowByte / swizzle * leading + rowByte % swizzle + k / 8 * stride +
                             k % 8 * swizzle
                       : rowByte / 16 * stride + k / 8 * leading + k % 8 * 16;
    }
    return swizzled((start + offset) % (1 << 18), swizzle, baseOffset);
  }

  /// Fills `pieces` for the rows from `firstRow` on, as cluster addresses.
  void locate(Warp &warp, const Instruction &in, int firstRow, std::span<uint32_t> pieces) const {
    uint32_t lowest = UINT32_MAX;
    uint32_t highest = 0;
    // Without data, the two ends stand for the rest.
    size_t step = warp.grid().options.movesData ? 1 : pieces.size() - 1;
    for (size_t index = 0; index < pieces.size(); index += step) {
      uint32_t offset = piece(firstRow * 2 + index);
      lowest = std::min(lowest, offset);
      highest = std::max(highest, offset);
      pieces[index] = warp.cta().rank << kRankShift | offset;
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

std::optional<std::string> checkProductOperands(const Instruction &in) {
  int kBits = in.k * bitsOf(in.type2);
  bool hasShape = in.m == 64 && in.n % 8 == 0 && in.n >= 8 && in.n <= kMaxN && kBits == 256;
  size_t results = in.n / (in.type == Type::F16 ? 4 : 2);
  bool isRegisterA = in.has(Flag::RegisterA);
  size_t transposes = bitsOf(in.type2) != 16 ? 0 : isRegisterA ? 1 : 2;
  size_t sources = (isRegisterA ? 4 : 1) + 2 + (isFloat(in.type2) ? 2 : 0) + transposes;
  if (in.op == Op::Mma) {
    bool isDouble = in.type2 == Type::F64;
    hasShape = in.n == 8 &&
               (in.m == 16 ? kBits == 256 || (isDouble ? in.k == 8 || in.k == 16 : kBits == 128)
                           : in.m == 8 && kBits == (isDouble ? 256 : 128));
    hasShape &= in.form.find(".row.col") != std::string::npos;
    Fragments sizes(in);
    results = sizes.d;
    sources = sizes.a + sizes.b + sizes.c;
  }
  if (!hasShape || !hasValidTypes(in))
    return "has an unsupported shape, layout or combination of types";
  auto isRegister = [](const Operand &operand) { return operand.kind == Operand::Register; };
  if (in.results.size() != results || in.sources.size() != sources ||
      !std::ranges::all_of(in.results, isRegister))
    return concat("takes ", results, " result registers and ", sources, " sources");
  return std::nullopt;
}

void Executor::mma(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (!warp.grid().options.movesData)
    return;
  if (in.type == Type::F64)
    return multiplyDoubles(warp, in);
  Fragments sizes(in);
  std::span<const Operand> sources = in.sources;
  std::array<Operands, 16> a{};
  std::array<Operands, 8> b{};
  std::array<Column, 8> d{};
  readFragmentA(warp, sources.first(sizes.a), a);
  for (size_t index = 0; index < sizes.b; ++index)
    for (int lane = 0; lane < kLanes; ++lane)
      b[lane / 4][index * 4 + lane % 4] = warp.value(sources[sizes.a + index], lane);
  readAccumulators(warp, sources.last(sizes.c), in.type4, d);
  multiplyAccumulate(in, a, b, d);
  writeAccumulators(warp, in, d);
}

void Executor::wgmma(Warp &warp, const Instruction &in, LaneMask lanes) {
  if (lanes != kAllLanes || warp.index() / kWarpgroup >= warp.grid().warpsPerCta / kWarpgroup)
    warp.fault("illegal-instruction", in, warp.describe() + " is not part of a whole warpgroup");
  ++warp.wgmmasIssued;
  bool isRegisterA = in.has(Flag::RegisterA);
  std::span<const Operand> rest = std::span(in.sources).subspan(isRegisterA ? 4 : 1);
  MatrixProduct product{.descriptorA = isRegisterA ? 0 : uniformValue(warp, in, in.sources[0]),
                        .descriptorB = uniformValue(warp, in, rest[0]),
                        .transposeA = rest.size() == 6 && rest[4].value,
                        .transposeB = rest.size() > 4 && rest.back().value,
                        .accumulates = uniformValue(warp, in, rest[1]) != 0};
  SharedMatrix matrixA(product.descriptorA, product.transposeA);
  SharedMatrix matrixB(product.descriptorB, product.transposeB);
  std::array<uint32_t, 2 * 16> piecesA;
  std::array<uint32_t, 2 * kMaxN> piecesB;
  if (!isRegisterA)
    matrixA.locate(warp, in, warp.index() % kWarpgroup * 16, piecesA);
  matrixB.locate(warp, in, 0, std::span(piecesB).first(2 * in.n));
  if (!warp.grid().options.movesData)
    return warp.cluster().observer.onWgmma(warp, in, product);
  product.piecesA = std::span(piecesA).first(isRegisterA ? 0 : piecesA.size());
  product.piecesB = std::span(piecesB).first(2 * in.n);
  warp.cluster().observer.onWgmma(warp, in, product);

  std::array<Operands, 16> a;
  std::array<Operands, kMaxN> b;
  std::array<Column, kMaxN> storage;
  std::span d = std::span(storage).first(in.n);
  if (isRegisterA)
    readFragmentA(warp, std::span(in.sources).first(4), a);
  matrixA.read(warp.cta(), product.piecesA, a.data());
  matrixB.read(warp.cta(), product.piecesB, b.data());
  if (rest.size() > 2 && rest[2].value != rest[3].value) {
    uint32_t signs = UINT32_MAX / lowBits(bitsOf(in.type2)) << (bitsOf(in.type2) - 1);
    for (Operands &row : a)
      for (uint32_t &word : row)
        word ^= signs;
  }
  if (product.accumulates)
    readAccumulators(warp, in.results, in.type, d);
  else
    std::ranges::fill(d, Column{});
  multiplyAccumulate(in, a, std::span(b).first(in.n), d);
  writeAccumulators(warp, in, d);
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
