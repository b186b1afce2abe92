// Sparse products against the dense product of the matrices that they stand for.
#include "Harness.h"
#include "lib/Sim/Execute/Numbers.h"
#include "lib/Sim/Ptx/Syntax.h"

#include <gmock/gmock.h>

namespace kix::sim::test {
namespace {

struct Form {
  std::string type;
  int k;
  int selectors;
};

/// Each thread's registers lie in x from this word on, 16 words apart: A, B, then the metadata.
constexpr int kRegisters = 12288;
constexpr const char *kLoadRegisters = R"(mad.wide.u32 %d0, %t, 64, %x;
  ld.global.v4.b32 {%r20, %r21, %r22, %r23}, [%d0+49152];
  ld.global.v4.b32 {%r24, %r25, %r26, %r27}, [%d0+49168]; ld.global.b32 %r28, [%d0+49184];)";

std::string listOf(int first, int count) {
  std::string list;
  for (int index = 0; index < count; ++index)
    list += concat(index ? ", %r" : "{%r", first + index);
  return list + "}";
}

/// Matrices of small whole numbers, which every type holds.
class Product {
public:
  Product(const Form &form, int m, int n, int selector)
      : type(*ptx::parseType(form.type)), bits(bitsOf(type)), m(m), n(n), k(form.k), a(m * k),
        b(k * n) {
    std::mt19937 random(k + selector);
    auto draw = [&] { return int(random() % 7) - 3; };
    std::ranges::generate(b, draw);
    // Threads that the selector leaves out hold other valid metadata.
    for (int thread = 0; thread < 128; ++thread)
      x[kRegisters + thread * 16 + 8] = 0x44444444;
    int chunk = bits == 32 ? 2 : bits == 4 ? 8 : 4;
    for (int row = 0; row < m; ++row) {
      for (int first = 0; first < k; first += chunk) {
        constexpr int kNibbles[] = {0b0100, 0b1110, 0b1000, 0b1001, 0b1100, 0b1101};
        int nibble = kNibbles[random() % (bits == 32 ? 2 : 6)];
        describe(row, first / chunk, k / chunk, selector, nibble);
        for (int index = 0; index < chunk; ++index) {
          int quarter = index * 4 / chunk;
          if (quarter == (nibble & 3) || quarter == nibble >> 2)
            packedA.push_back(a[row * k + first + index] = draw());
        }
      }
    }
  }

  void putAInRegisters() {
    int perRegister = 32 / bits;
    for (int row = 0; row < m; ++row)
      for (int column = 0; column < k / 2; ++column)
        put(registerByte(row / 16 * 32 + row % 8 * 4 + column / perRegister % 4,
                         row / 8 % 2 + column / (4 * perRegister) * 2),
            column % perRegister, packedA[row * k / 2 + column]);
  }

  void putBInRegisters() {
    int perRegister = 32 / bits;
    for (int row = 0; row < k; ++row)
      for (int column = 0; column < n; ++column)
        put(registerByte(column * 4 + row / perRegister % 4, 4 + row / (4 * perRegister)),
            row % perRegister, b[row * n + column]);
  }

  /// A at 0 and B at 16384, by the ISA's layouts for a leading offset of 128 and a stride of 2048.
  void putInSharedMemory(int swizzle, bool transposesB) {
    auto place = [&](int outer, int inner, bool isTransposed) {
      int size = bits / 8;
      int address = 0;
      if (isTransposed && swizzle)
        address = outer * size + inner / 8 * 2048 + inner % 8 * swizzle;
      else if (isTransposed)
        address = outer * size / 16 * 2048 + outer * size % 16 + inner / 8 * 128 + inner % 8 * 16;
      else if (swizzle)
        address = outer / 8 * 2048 + outer % 8 * swizzle + inner * size;
      else
        address = outer / 8 * 2048 + outer % 8 * 16 + inner * size / 16 * 128 + inner * size % 16;
      return swizzle ? address ^ (address >> 7) % (swizzle / 16) << 4 : address;
    };
    for (int at = 0; at < m * k / 2; ++at)
      put(place(at / (k / 2), at % (k / 2), false), 0, packedA[at]);
    for (int at = 0; at < k * n; ++at)
      put(16384 + place(at % n, at / n, transposesB), 0, b[at]);
  }

  /// `body` leaves A B in %r0 and up.
  void expectFrom(std::string body) const {
    body += concat("mad.wide.u32 %d1, %t, ", 2 * n, ", %y;");
    for (int index = 0; index < n / 2; ++index)
      body += concat("st.global.b32 [%d1+", 4 * index, "], %r", index, ";");
    Program program = programOf(kLoadRegisters + body, {.threads = 2 * m});
    program.buffers[0].before = bytesOf(x);
    std::vector<uint32_t> y = outputOf(program);
    for (int row = 0; row < m; ++row) {
      for (int column = 0; column < n; ++column) {
        int sum = 0;
        for (int inner = 0; inner < k; ++inner)
          sum += a[row * k + inner] * b[inner * n + column];
        int thread = row / 16 * 32 + row % 8 * 4 + column / 2 % 4;
        uint32_t found = y[thread * n / 2 + column / 8 * 4 + row / 8 % 2 * 2 + column % 2];
        ASSERT_EQ(found, isFloat(type) ? std::bit_cast<uint32_t>(float(sum)) : uint32_t(sum))
            << "row " << row << ", column " << column << " of " << body;
      }
    }
  }

  const Type type;
  const int bits, m, n, k;

private:
  static int registerByte(int thread, int index) { return 4 * (kRegisters + thread * 16 + index); }

  void putBits(int byte, int firstBit, int count, uint32_t value) {
    int bit = byte * 8 + firstBit;
    uint32_t mask = lowBits(count) << bit % 32;
    x[bit / 32] = (x[bit / 32] & ~mask) | (value << bit % 32 & mask);
  }

  void put(int byte, int element, int value) {
    putBits(byte, element * bits, bits, isFloat(type) ? encodeFloat(value, type) : value);
  }

  void describe(int row, int chunk, int chunks, int selector, int nibble) {
    int lower = row / 8 % 2;
    int member = selector * chunks / 4 + (bits >= 16 ? chunk / 4 : lower + chunk / 8 * 2);
    int place = bits >= 16 ? lower * 4 + chunk % 4 : chunk % 8;
    putBits(registerByte(row / 16 * 32 + row % 8 * 4 + member, 8), 4 * place, 4, nibble);
  }

  std::vector<int> a, b, packedA;
  std::vector<uint32_t> x = std::vector<uint32_t>(kWords);
};

TEST(Sparse, MmaOfEveryShapeAndSelector) {
  const Form forms[] = {{"f16", 16, 4},  {"f16", 32, 2},  {"bf16", 16, 4}, {"bf16", 32, 2},
                        {"tf32", 8, 4},  {"tf32", 16, 2}, {"s8", 32, 2},   {"s8", 64, 1},
                        {"e4m3", 64, 1}, {"e5m2", 64, 1}, {"s4", 64, 2},   {"s4", 128, 1}};
  for (const Form &form : forms) {
    for (int selector = 0; selector < form.selectors; ++selector) {
      Product product(form, 16, 8, selector);
      product.putAInRegisters();
      product.putBInRegisters();
      const char *sum = isFloat(product.type) ? ".f32" : ".s32";
      int registers = form.k * product.bits / 128;
      product.expectFrom(concat("mma.sp", selector % 2 ? "::ordered_metadata" : "",
                                ".sync.aligned.m16n8k", form.k, ".row.col", sum, ".", form.type,
                                ".", form.type, sum, " ", listOf(0, 4), ", ", listOf(20, registers),
                                ", ", listOf(24, registers), ", {0, 0, 0, 0}, %r28, ", selector,
                                ";"));
    }
  }
}

TEST(Sparse, WgmmaOfEveryTypeAndLayout) {
  const Form forms[] = {
      {"f16", 32, 2}, {"bf16", 32, 2}, {"tf32", 16, 2}, {"e4m3", 64, 1}, {"s8", 64, 1}};
  for (const Form &form : forms) {
    for (int variant = 0; variant < 12; ++variant) {
      int swizzle = variant % 3 * 64;
      bool isRegisterA = variant / 3 % 2;
      bool transposesB = variant / 6 && form.k == 32;
      int selector = variant % form.selectors;
      Product product(form, 64, 24 + 8 * (form.type == "s8"), selector);
      product.putAInRegisters();
      product.putInSharedMemory(swizzle, transposesB);
      product.expectFrom(
          concat(kFillShared, "wgmma.fence.sync.aligned; wgmma.mma_async.sp.sync.aligned.m64n",
                 product.n, "k", form.k, isFloat(product.type) ? ".f32." : ".s32.", form.type, ".",
                 form.type, " ", listOf(0, product.n / 2), ", ",
                 isRegisterA ? listOf(20, 4) : concat(descriptor(0, 128, 2048, swizzle)), ", ",
                 descriptor(16384, 128, 2048, swizzle), ", %r28, ", selector, ", 0",
                 isFloat(product.type) ? ", 1, 1" : "",
                 form.k == 32 ? concat(isRegisterA ? ", " : ", 0, ", +transposesB) : "",
                 "; wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"));
    }
  }
}

TEST(Sparse, BothHalvesOfBAreChecked) {
  // B is 512 bytes: only the first `threads` words of it are written.
  auto faultWith = [](int threads) {
    Memory memory;
    std::string body = concat("setp.lt.u32 %p0, %t, ", threads, R"(; @%p0 st.shared.b32 [%st], 0;
      fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;
      wgmma.mma_async.sp.sync.aligned.m64n8k16.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, {0, 0, 0, 0}, )",
                              descriptor(0, 128, 0), R"(, 0xeeeeeeee, 0, 0, 1, 1;
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.b32 [%yt], %r1;)");
    return run(programOf(body, {128}), memory).fault;
  };
  EXPECT_FALSE(faultWith(128));
  EXPECT_EQ(faultWith(127).value().kind, "uninitialized");
}

} // namespace
} // namespace kix::sim::test
