// Instruction families beyond the forms that the card recorded, control flow, and bad PTX.
#include "Harness.h"
#include "kix/Sim/Machine.h"
#include "kix/Sim/Simulator.h"
#include "lib/Sim/Execute/DotProduct.h"
#include "lib/Sim/Execute/Handlers.h"
#include "lib/Sim/Execute/Numbers.h"
#include "lib/Sim/Ptx/Syntax.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

namespace kix::sim::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Instructions, FollowTheIsa) {
  // clang-format off
  const std::pair<const char *, uint32_t> examples[] = {
      {"mad24.hi.u32 %r0, 0xffffff, 0x10000, 1;", 0x1000000},
      {"mad.hi.sat.s32 %r0, 0x7fffffff, 0x7fffffff, 0x7fffffff;", 0x7fffffff},
      {"sad.s32 %r0, -3, 4, 10;", 17},
      {"sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 1;", 3},
      {"mad.lo.cc.u32 %r1, -1, 1, 1; madc.hi.u32 %r0, 0x80000000, 4, 0;", 3},
      {"max.relu.s16x2 %r0, 0xfffe0003, 0xffff0002;", 0x00000003},
      {"dp2a.hi.s32.u32 %r0, 0x0002ffff, 0x03040000, 1;", 3},
      {"fns.b32 %r0, 0xaaaaaaaa, 3, -2;", 1},
      {"bfind.shiftamt.s32 %r0, -9;", 28},
      {"bmsk.clamp.b32 %r0, 28, 40;", 0xf0000000},
      {"szext.wrap.s32 %r0, 0x1f, 37;", 0xffffffff},
      {"cnot.b32 %r0, 0;", 1},
      {"vabsdiff4.u32.u32.u32.add %r0, 0x01ff0310, 0x02000108, 100;", 366},
      {"vadd4.s32.s32.s32.sat %r0, 0x7f80ff01, 0x01ff0101, 0;", 0x7f800002},
      {"mov.b32 %r1, 0xfffd0003; vavrg2.s32.s32.s32 %r0.h1, %r1, %r1.h22, 0x1234;", 0x00001234},
      {"vavrg2.s32.s32.s32 %r0, 0xfffd0003, 0, 0;", 0xfffe0002},
      {"vset4.s32.u32.lt %r0, 0xff000501, 0x00000600, 0;", 0x01000100},
      {"mov.b32 %r1, 0x80fe0000; vadd.s32.u32.s32 %r0, %r1.b2, %r1.b3;", 126},
      {"vsub.u32.u32.u32.sat %r0, 3, 5;", 0},
      {"vadd.s32.u32.u32.sat %r0, -1, -1;", 0x7fffffff},
      {"vabsdiff.s32.s32.s32.sat %r0.b1, -100, 100, 0x11223344;", 0x11227f44},
      {"vmin.s32.s32.u32.max %r0, -7, -1, -9;", uint32_t(-7)},
      {"vmax.u32.u32.u32.add %r0, 4, 9, 1;", 10},
      {"vshl.u32.u32.u32.sat.wrap %r0.h0, 0x100, 40, 0x12340000;", 0x1234ffff},
      {"vshr.s32.s32.u32.clamp %r0, -8, 40;", uint32_t(-1)},
      {"vset.s32.u32.lt.add %r0, -1, -1, 5;", 6},
      {"vmad.u32.u32.u32.po.shr15 %r0, 0x80000000, 16, 0x7fff;", 0x100001},
      {"vmad.u32.u32.u32.sat %r0, -1, -1, 0;", 0xffffffff},
      {"mov.b32 %r1, -1; vmad.s32.u32.u32.sat %r0, -%r1, %r1, 0;", 0x80000000},
      {"mov.b32 %r1, 0xfffd0005; vmad.s32.s32.u32 %r0, %r1.h1, %r1.h0, -%r1;", 0x0002ffec},
      {"prmt.b32.b4e %r0, 0x33221100, 0x77665544, 1;", 0x66770011},
      {"prmt.b32.rc16 %r0, 0x33221100, 0, 1;", 0x33223322},
      {"lop3.or.b32 _|%p0, 1, 2, 4, 0x80, %first; selp.b32 %r0, 7, 3, %p0;", 7},
      {"slct.b32.f32 %r0, 1, 2, -0.0;", 1},
      {"set.ltu.f32.f32 %r0, 0f7fc00000, 1.0;", 0x3f800000},
      {"set.gt.u32.f16x2 %r0, 0x40003c00, 0x3c004000;", 0xffff0000},
      {"setp.lt.s32 %p0|%p1, 2, 1; selp.b32 %r0, 7, 3, %p1;", 7},
      {"testp.subnormal.f32 %p0, 0f00000001; selp.b32 %r0, 7, 3, %p0;", 7},
      {"max.xorsign.abs.f32 %r0, -3.0, 2.0;", 0xc0400000},
      {"add.rm.f32 %r0, 1.0, -1.0;", 0x80000000},
      {"add.sat.f16x2 %r0, 0x4000bc00, 0;", 0x3c000000},
      {"fma.rn.bf16 %h0, 0x3f88, 0x3f88, 0x0001; cvt.u32.u16 %r0, %h0;", 0x3f91},
      {"fma.rn.oob.f16x2 %r0, 0x7ff74000, 0x40004000, 0x3c003c00;", 0x00004500},
      {"fma.rn.oob.bf16x2 %r0, 0x3f803f80, 0x7ff67ff7, 0x3f803f80;", 0x7fff0000},
      {"rcp.approx.ftz.f64 %d0, 3.0; mov.b64 {%r1, %r0}, %d0; add.u32 %r0, %r0, %r1;", 0x3fd55555},
      {"rsqrt.approx.ftz.f64 %d0, -1.0; mov.b64 {_, %r0}, %d0;", 0x7fffffff},
      {"ex2.approx.f16x2 %r0, 0x4000fc00;", 0x44000000},
      {"cvt.rn.f16x2.e4m3x2 %r0, 0x7e01;", 0x5f001800},
      {"cvt.rn.satfinite.e5m2x2.f16x2 %h0, 0x7c003c00; cvt.u32.u16 %r0, %h0;", 0x7b3c},
      {"cvt.rp.f16.f32 %h0, 1.0001; cvt.u32.u16 %r0, %h0;", 0x3c01},
      {"cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5f000001},
      {"cvt.rzi.u16.f64 %r0, 70000.5;", 0xffff},
      {"cvt.pack.sat.s8.s32.b32 %r0, 300, -300, 0x1234;", 0x12347f80},
      {"cvt.pack.sat.s2.s32.b32 %r0, 5, -5, 0xa;", 0xa6},
      {"cvt.pack.sat.u2.s32.b32 %r0, 5, -5, 0xa;", 0xac},
      {"{ .reg .b128 q; mov.b128 q, {1, 2, 3, 4}; mov.b128 {%d0, %d1}, q; } mov.b64 {%r0, _}, %d1;", 3},
      {"{ .reg .b128 q; ld.global.b128 q, [%x+16]; mov.b128 {_, %r1, %r2, %r0}, q; }", 7},
      {"ld.global.b32 %r0, [%x + 4*(1 << 3) - 16/2];", 6},
      {"mov.b32 %r0, (0xf0 & 0xcc) ^ 0xaa | ~0 << 8;", 0xffffff6a},
      {"mov.b32 %r0, (-9 >> 62) + -7 / 2 + (-1U >> 62) + 7 % 4;", 2},
      {"mov.u32 %r1, %total_smem_size; mov.u32 %r2, %aggr_smem_size; sub.u32 %r0, %r2, %r1;", 1024},
      {"mov.u32 %r1, %clock_hi; mov.u32 %r2, %globaltimer_hi; or.b32 %r0, %r1, %r2;", 0},
      {"mov.u32 %r1, %reserved_smem_offset_1; st.shared.b32 [%s+16], 9; red.shared.add.u32 [%r1+16], 8;"
       "ld.shared.b32 %r0, [%r1+16];", 8},
      {"div.rp.f64 %d0, 1.0, 3.0; mov.b64 {%r0, _}, %d0;", 0x55555556},
      {"mov.b64 {%h0, %h1, %h2, %h3}, 0x0004000300020001; mov.b32 %r0, {%h3, %h1};", 0x00020004},
      {"{ .reg .b128 q; ld.global.b128 q, [%x+16]; mov.b128 {%d0, %d1}, q; } cvt.u32.u64 %r0, %d1;", 6},
      {"ld.global.v8.b16 {_, _, _, _, _, _, %h0, %h1}, [%x+16]; mov.b32 %r0, {%h1, %h0};", 0x70000},
      {"atom.global.dec.u32 %r1, [%y+8], 9; ld.global.b32 %r0, [%y+8];", 9},
      {"red.global.max.noftz.v2.f16 [%y+8], {0x3c00, 0xbc00}; ld.global.b32 %r0, [%y+8];", 0x3c00},
      {"cvta.shared.u64 %d0, memory; st.b32 [%d0+4], 9; ld.shared.b32 %r0, [memory+4];", 9},
      {"{ .local .b32 v; cvta.local.u64 %d0, v; isspacep.local %p0, %d0; } selp.b32 %r0, 7, 3, %p0;", 7},
      {"L: .branchtargets A, B; brx.idx 1, L; A: trap; B: mov.b32 %r0, 5;", 5},
      {"mbarrier.init.shared.b64 [%bar], 3; mbarrier.arrive.noComplete.shared.b64 %d0, [%bar], 2;"
       "mbarrier.pending_count.b64 %r0, %d0; mbarrier.arrive_drop.shared.b64 %d1, [%bar];"
       "mbarrier.try_wait.shared.b64 %p0, [%bar], %d1;", 3},
  };
  // clang-format on
  for (const auto &[text, expected] : examples)
    EXPECT_EQ(outputOf(programOf(concat(text, " st.global.b32 [%y], %r0;"), {.threads = 1}))[0],
              expected)
        << text;
}

TEST(Instructions, ProductsOfEveryInputType) {
  // A is all ones and B all twos, so each result is 2 K above its addend.
  // clang-format off
  const std::pair<const char *, uint32_t> examples[] = {
      {"mov.b32 %r4, 0x3c003c00; mov.b32 %r5, 0x40004000;"
       "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r1, %r0}, {%r4, %r4}, {%r5}, {%r4, %r4};", 0x4c404c40},
      {"mov.b32 %r4, 0x38383838; mov.b32 %r5, 0x40404040;"
       "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {%r3, %r2, %r1, %r0}, {%r4, %r4, %r4, %r4}, {%r5, %r5},"
       "{1.0, 1.0, 1.0, 1.0};", 0x42820000},
      {"mov.b32 %r4, -1; mov.b32 %r5, 0x02020202;"
       "mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32 {%r1, %r0}, {%r4}, {%r5}, {1, 1};", uint32_t(-31)},
      {"mov.b32 %r4, 0x11111111; mov.b32 %r5, 0x22222222;"
       "mma.sync.aligned.m16n8k32.row.col.s32.u4.u4.s32 {%r3, %r2, %r1, %r0}, {%r4, %r4}, {%r5}, {1, 1, 1, 1};", 65},
      {"mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%d0, %d1}, {1.0}, {2.0}, {1.0, 1.0};"
       "cvt.rzi.s32.f64 %r0, %d1;", 9},
      {"st.shared.b32 [%st], 0x02020202; fence.proxy.async; bar.sync 0; mov.b32 %r4, 0x01010101; wgmma.fence.sync.aligned;"
       "wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.s8 {%r3, %r2, %r1, %r0}, {%r4, %r4, %r4, %r4}, 64, 0;"
       "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;", 64},
  };
  // clang-format on
  for (const auto &[text, expected] : examples) {
    std::vector<uint32_t> y =
        outputOf(programOf(concat(text, " st.global.b32 [%yt], %r0;"), {.threads = 128}));
    EXPECT_THAT(std::span(y).first(128), testing::Each(expected)) << text;
  }
}

/// A's and B's elements are small whole numbers, which every type holds.
TEST(Instructions, WmmaOfEveryShapeAndLayout) {
  struct Form {
    int m, n, k;
    const char *input, *sum;
    int registersA, registersB, registersC;
  };
  const Form forms[] = {{16, 16, 16, "f16", "f32", 8, 8, 8}, {8, 32, 16, "f16", "f16", 8, 8, 4},
                        {32, 8, 16, "bf16", "f32", 8, 2, 8}, {16, 16, 8, "tf32", "f32", 4, 4, 8},
                        {8, 32, 16, "s8", "s32", 1, 4, 8},   {8, 8, 4, "f64", "f64", 1, 1, 2}};
  constexpr int kStride = 48;
  constexpr int kMatrixBytes = 16384;
  auto valueAt = [](int matrix, int row, int column) {
    return (row * (3 + matrix) + column * 5 + row * column) % 7 - 3;
  };
  for (const Form &form : forms) {
    for (int layouts = 0; layouts < 8; ++layouts) {
      auto typeOf = [&](int matrix) { return *ptx::parseType(matrix < 2 ? form.input : form.sum); };
      auto layoutOf = [&](int matrix) { return layouts >> matrix & 1 ? ".col" : ".row"; };
      auto put = [&](std::string &image, int matrix, int row, int column, int value) {
        Type type = typeOf(matrix);
        uint64_t bits = isFloat(type) ? encodeFloat(value, type) : value;
        int index = layouts >> matrix & 1 ? column * kStride + row : row * kStride + column;
        std::memcpy(&image[matrix * kMatrixBytes + index * bitsOf(type) / 8], &bits,
                    bitsOf(type) / 8);
      };
      std::string x(kWords * 4, 0);
      std::string y(kWords * 4, 0);
      for (int at = 0; at < 3 * 32 * 32; ++at)
        put(x, at / 1024, at / 32 % 32, at % 32, valueAt(at / 1024, at / 32 % 32, at % 32));
      for (int row = 0; row < form.m; ++row) {
        for (int column = 0; column < form.n; ++column) {
          int sum = valueAt(2, row, column);
          for (int k = 0; k < form.k; ++k)
            sum += valueAt(0, row, k) * valueAt(1, k, column);
          put(y, 2, row, column, sum);
        }
      }
      std::string shape = concat(".m", form.m, "n", form.n, "k", form.k);
      std::string body = concat(".reg .b", typeOf(0) == Type::F64 ? 64 : 32, " a<8>, b<8>, c<8>;");
      std::array<std::string, 3> lists;
      for (int matrix = 0; int count : {form.registersA, form.registersB, form.registersC}) {
        for (int index = 0; index < count; ++index)
          lists[matrix] +=
              concat(index ? ", " : "{", "abc"[matrix], index, index + 1 < count ? "" : "}");
        body += concat("wmma.load.", "abc"[matrix], ".sync.aligned", layoutOf(matrix), shape,
                       ".global.", matrix < 2 ? form.input : form.sum, " ", lists[matrix], ", [%x+",
                       matrix * kMatrixBytes, "], ", kStride, ";");
        ++matrix;
      }
      body += concat("wmma.mma.sync.aligned", layoutOf(0), layoutOf(1), shape, ".", form.sum,
                     typeOf(0) == Type::F16 ? "" : concat(".", form.input, ".", form.input), ".",
                     form.sum, " ", lists[2], ", ", lists[0], ", ", lists[1], ", ", lists[2], ";",
                     "wmma.store.d.sync.aligned", layoutOf(2), shape, ".", form.sum, " [%y+",
                     2 * kMatrixBytes, "], ", lists[2], ", ", kStride, ";");
      Program program = programOf(body);
      program.buffers[0].before = x;
      EXPECT_TRUE(outputOf(program) == wordsOf(y)) << body;
    }
  }
}

TEST(Instructions, FourProductsInQuadPairs) {
  // Each lane gives its number as its first element of A and of B.
  auto sumsOf = [](const char *layouts) {
    return outputOf(programOf(
        concat("cvt.rn.f16.u32 %h0, %t; cvt.u32.u16 %r8, %h0; mma.sync.aligned.m8n8k4", layouts,
               ".f32.f16.f16.f32 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}, {%r8, 0}, {%r8, 0},",
               "{0, 0, 0, 0, 0, 0, 0, 1.0}; add.f32 %r0, %r0, %r7; cvt.rzi.u32.f32 %r0, %r0;",
               "st.global.b32 [%yt], %r0;")));
  };
  // Lane 21 holds D[5][0] and D[7][5] of the second product, whose lanes are 4-7 and 20-23.
  EXPECT_EQ(sumsOf(".row.col")[21], 21U * 4 + 23 * 21 + 1);
  EXPECT_EQ(sumsOf(".col.row")[20], 20U * 4 + 21 * 5 + 22 * 6 + 23 * 7 + 1);
}

TEST(ControlFlow, CallsThroughAPointer) {
  Program program = programOf(R"(.param .b32 in, out; and.b32 %r1, %t, 1; mov.u64 %d0, table;
    mad.wide.u32 %d0, %r1, 8, %d0; ld.global.u64 %d1, [%d0]; st.param.b32 [in], %t;
    type: .callprototype (.param .b32 _) _ (.param .b32 _);
    call (out), %d1, (in), type; ld.param.b32 %r0, [out]; st.global.b32 [%yt], %r0;)");
  for (const char *op : {"add", "shl"})
    program.ptx += concat(".func (.param .b32 r) do_", op, "(.param .b32 a) { .reg .b32 v;",
                          "ld.param.b32 v, [a];", op, *op == 'a' ? ".u32" : ".b32",
                          " v, v, 4; st.param.b32 [r], v; ret; }");
  program.ptx += ".global .u64 table[2] = {do_add, do_shl};";
  std::vector<uint32_t> y = outputOf(program);
  EXPECT_THAT(std::span(y).first(4), testing::ElementsAre(4, 16, 6, 48));
}

TEST(ControlFlow, RecursionIsFollowedToABoundedDepth) {
  auto fibonacciOfEachThread = [](int threads) {
    Program program = programOf(R"(.param .b32 in, out; st.param.b32 [in], %t;
      call (out), fib, (in); ld.param.b32 %r0, [out]; st.global.b32 [%yt], %r0;)",
                                {threads});
    program.ptx += R"(.func (.param .b32 sum) fib(.param .b32 index) {
      .reg .b32 n, a, b; .reg .pred small; .param .b32 in, out;
      ld.param.b32 n, [index]; st.param.b32 [sum], n; setp.lt.u32 small, n, 2; @small ret;
      sub.u32 n, n, 1; st.param.b32 [in], n; call (out), fib, (in); ld.param.b32 a, [out];
      sub.u32 n, n, 1; st.param.b32 [in], n; call (out), fib, (in); ld.param.b32 b, [out];
      add.u32 a, a, b; st.param.b32 [sum], a; })";
    return outputOf(program);
  };
  std::vector<uint32_t> y = fibonacciOfEachThread(12);
  EXPECT_THAT(std::span(y).first(12),
              testing::ElementsAre(0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89));
  EXPECT_THAT([&] { fibonacciOfEachThread(13); },
              ThrowsMessage<InputError>(HasSubstr("thread 12 (warp 0) of CTA (0, 0, 0) recurses")));
}

TEST(ControlFlow, CooperativeGridsShareAWorkspace) {
  Program program = programOf(R"(mov.u32 %r0, %envreg2; mov.u32 %r1, %envreg1;
    mov.b64 %d0, {%r0, %r1}; red.release.gpu.add.u32 [%d0+4], 1;
    poll: ld.acquire.gpu.u32 %r2, [%d0+4]; setp.lt.u32 %p0, %r2, 3; @%p0 bra poll;
    mad.wide.u32 %d1, %cta, 4, %y; st.global.b32 [%d1], %r2;)",
                              {1, 3});
  program.launches[0].cooperative = true;
  std::vector<uint32_t> y = outputOf(program);
  EXPECT_THAT(std::span(y).first(3), testing::Each(3));
}

uint64_t awkwardBits(std::mt19937_64 &random) {
  constexpr uint32_t kEdges[] = {0,          1,          31,         32,
                                 64,         0x8000,     0x7c00,     0x007fffff,
                                 0x3f800000, 0x3f808000, 0x3f801000, 0x477ff000,
                                 0x7f7fffff, 0x7f800000, 0x7fc00000, 0x7fffffff};
  uint64_t edge = kEdges[random() % std::size(kEdges)] | random() % 2 << 31;
  return random() % 2 ? random() : random() % 2 ? edge : random() % 70;
}

TEST(Instructions, VectorizedHandlersMatchScalarOnes) {
  std::string body;
  auto add = [&](std::initializer_list<const char *> ops, std::initializer_list<const char *> types,
                 const char *operands) {
    for (std::string op : ops) {
      for (std::string type : types) {
        std::string text = operands;
        std::ranges::replace(text, '@', type.ends_with("64") ? 'd' : 'r');
        body += concat(op, ".", type, " ", text, ";\n");
      }
    }
  };
  add({"add", "sub", "mul.lo", "mul.hi", "min", "max", "div", "rem"}, {"s32", "u32", "s64", "u64"},
      "%@0, %@1, %@2");
  add({"and", "or", "xor"}, {"b32", "b64"}, "%@0, %@1, %@2");
  add({"shr"}, {"s32", "u32", "s64", "u64"}, "%@0, %@1, %r2");
  add({"shl"}, {"b32", "b64"}, "%@0, %@1, %r2");
  add({"mul.wide"}, {"s32", "u32"}, "%d0, %r1, %r2");
  add({"mad.wide"}, {"s32", "u32"}, "%d0, %r1, %r2, %d3");
  add({"mad.lo", "bfe"}, {"u32"}, "%r0, %r1, %r2, %r3");
  add({"add", "sub", "mul", "div.rn", "div.full", "min", "max"}, {"f32"}, "%r0, %r1, %r2");
  add({"fma.rn"}, {"f32"}, "%r0, %r1, %r2, %r3");
  add({"abs", "neg", "rcp.rn", "rcp.approx.ftz", "ex2.approx.ftz", "cvt.rn.tf32"}, {"f32"},
      "%r0, %r1");
  add({"cvt.rn.f16", "cvt.rn.bf16"}, {"f32"}, "%r0, %r1");
  add({"cvt.f32"}, {"f16", "bf16"}, "%r0, %r1");
  add({"cvt.rn.f16x2", "cvt.rn.bf16x2"}, {"f32"}, "%r0, %r1, %r2");
  add({"setp.eq", "setp.ne", "setp.lt", "setp.le", "setp.gt", "setp.ge"},
      {"s32", "u32", "s64", "u64", "f32"}, "%p0, %@1, %@2");
  add({"selp"}, {"b32", "b64"}, "%@0, %@1, %@2, %p1");
  add({"max.NaN", "min.NaN", "copysign", "add.rm", "sub.rm", "mul.rz", "div.rp"}, {"f32"},
      "%r0, %r1, %r2");
  add({"fma.rm", "fma.rz"}, {"f32"}, "%r0, %r1, %r2, %r3");
  add({"ex2.approx", "sqrt.rn", "sqrt.approx", "rsqrt.approx", "rsqrt.approx.ftz", "cvt.rna.tf32",
       "cvt.sat.f32", "cvt.rni.f32", "cvt.rzi.s32"},
      {"f32"}, "%r0, %r1");
  add({"cvt.rn.f32"}, {"u32", "s32", "f64"}, "%r0, %@1");
  add({"cvt.s32"}, {"s16"}, "%r0, %r1");
  add({"setp.neu", "setp.ltu", "setp.leu", "setp.gtu", "setp.geu", "setp.num", "setp.nan"}, {"f32"},
      "%p0, %r1, %r2");
  add({"prmt", "shf.l.wrap", "shf.r.wrap"}, {"b32"}, "%r0, %r1, %r2, %r3");
  add({"shr", "mul.wide"}, {"u16"}, "%r0, %r1, %r2");
  add({"mov"}, {"b32", "b64"}, "{%r0, %r2}, %@1");
  Program program = programOf(body);
  Module module = parseModule(program.ptx);
  const Kernel &kernel = module.kernel("k0");
  GlobalMemory memory;
  Grid grid(kernel, program.launches[0], std::string(kernel.parameterBytes, 0), memory,
            findGpu("h100-sxm"));
  Observer observer;
  Cluster cluster(grid, observer);
  cluster.start(0);
  std::mt19937_64 random(1);
  for (const Instruction &in : kernel.code) {
    for (int round = 0; round < 100 && classOf(in.op) == OpClass::Arithmetic; ++round) {
      Warp fast = cluster.ctas[0].warps[0];
      for (const Operand &source : in.sources)
        for (int lane = 0; lane < kLanes; ++lane)
          fast.setValue(source, lane, awkwardBits(random));
      Warp slow = fast;
      LaneMask lanes = round % 2 ? random() : kAllLanes;
      in.execute(fast, in, lanes);
      executeScalar(slow, in, lanes);
      for (int lane = 0; lane < kLanes; ++lane)
        for (const Operand &result : in.results)
          ASSERT_EQ(fast.value(result, lane), slow.value(result, lane)) << in.form;
    }
  }
}

TEST(Instructions, VectorizedProductsFollowTheRule) {
  std::mt19937 random(2);
  for (Type type : {Type::TF32, Type::F16, Type::BF16}) {
    for (int round = 0; round < 60; ++round) {
      // From one binade up to every bit pattern.
      uint32_t kept = round % 3 == 0 ? 0x83ff83ff : round % 3 == 1 ? 0x9fff9fff : ~0U;
      auto draw = [&] { return random() % 8 ? (random() & kept) | (0x3c003c00 & ~kept) : 0; };
      FragmentA a;
      std::array<Operands, 16> b;
      std::array<LaneWords, 8> c;
      for (LaneWords &words : a)
        std::ranges::generate(words, draw);
      for (Operands &column : b)
        std::ranges::generate(column, draw);
      for (LaneWords &words : c)
        std::ranges::generate(words, draw);
      // The largest sum, which overflows 32 bits.
      if (round == 0) {
        std::ranges::for_each(a, [](LaneWords &words) { words.fill(0x3fff3fff); });
        b[0].fill(0x3fff3fff);
        c[0].fill(0x3fffffff);
      }
      std::array<LaneWords, 8> d = c;
      multiplyAccumulate({.type2 = type, .type3 = type}, a, b, d);
      for (int index = 0; index < 8; ++index)
        for (int lane = 0; lane < kLanes; ++lane)
          ASSERT_EQ(d[index][lane], dotProduct(type, rowOf(a, accumulatorRow(index, lane)), type,
                                               b[accumulatorColumn(index, lane)], c[index][lane]));
    }
  }
}

TEST(ControlFlow, LanesMeetAgainWhereverTheCodeLies) {
  std::vector<uint32_t> y = outputOf(programOf(R"(mov.u32 %r0, 0;
    loop: setp.eq.u32 %p0, %r0, %t; @!%p0 bra cold;
    activemask.b32 %r1; st.global.b32 [%yt], %r1; ret;
    cold: add.u32 %r0, %r0, 1; bra loop;)"));
  EXPECT_THAT(std::span(y).first(32), testing::Each(kAllLanes));
}

TEST(ControlFlow, DivergedLanesShuffleThroughDifferentInstructions) {
  std::vector<uint32_t> y = outputOf(programOf(R"(add.u32 %r1, %t, 100; @%first bra alone;
    shfl.sync.bfly.b32 %r0, %t, 1, 31, -1; st.global.b32 [%yt], %r0; ret;
    alone: shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1; st.global.b32 [%yt], %r2;)"));
  EXPECT_THAT(std::span(y).first(4), testing::ElementsAre(1, 100, 3, 2));
}

TEST(ControlFlow, LanesOfOneWarpShareALock) {
  Program program = programOf(R"(
    lock: atom.acquire.gpu.global.cas.b32 %r0, [%y+4], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra lock;
    ld.global.b32 %r1, [%y]; add.u32 %r1, %r1, 1; st.global.b32 [%y], %r1;
    st.release.gpu.global.b32 [%y+4], 0;)",
                              {64, 2});
  EXPECT_EQ(outputOf(program)[0], 128U);
}

TEST(Addresses, CarryTheRankIntoAnUnmaskedDescriptor) {
  // Only the second CTA's leading offset grows, which takes it out of its shared memory.
  auto faultWith = [](const char *mask) {
    Memory memory;
    std::string body = concat("shr.u32 %r4, %s, 4; and.b32 %r4, %r4, ", mask, R"(;
      cvt.u64.u32 %d0, %r4; add.u64 %d0, %d0, 0xc000000; wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, %d0, %d0, 0, 1, 1;
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;)");
    return run(programOf(body, {128, 2, 2}), memory).fault;
  };
  EXPECT_FALSE(faultWith("0x3fff"));
  EXPECT_THAT(faultWith("-1").value().message, HasSubstr("of CTA (1, 0, 0) touches 16 bytes"));
}

TEST(Addresses, ReachPastFourGibibytes) {
  constexpr uint64_t kBytes = (uint64_t{1} << 32) + 64;
  void *data = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(data, MAP_FAILED);
  Simulator simulator;
  simulator.memory.mapBuffer({"x", DType::U8, {kBytes}}, static_cast<uint8_t *>(data), false);
  simulator.memory.mapBuffer({"y", DType::U8, {0}}, nullptr);
  simulator.memory.mapBuffer({"z", DType::U8, {0}}, nullptr);
  auto launch = [&](int threads) {
    Program program = programOf("st.global.b32 [%xt+4294967296], %t;", {threads});
    Module module = parseModule(program.ptx);
    const Kernel &kernel = module.kernel("k0");
    return simulator.launch(kernel, program.launches[0],
                            packParameters(kernel, program.launches[0], simulator.memory));
  };
  EXPECT_FALSE(launch(16));
  EXPECT_EQ(static_cast<uint32_t *>(data)[kBytes / 4 - 1], 15U);
  EXPECT_THAT(launch(17).value().message, HasSubstr("byte 4294967360 of 'x'"));
  munmap(data, kBytes);
}

TEST(BadPtx, IsRefusedWithItsLine) {
  const std::pair<const char *, const char *> examples[] = {
      {"frobnicate.b32 %r0;", "unknown instruction 'frobnicate.b32'"},
      {"add.sideways.u32 %r0, 1, 2;", "add has no modifier .sideways"},
      {"mul.u32 %r0, 1, 2;", "a modifier is missing"},
      {"add.u32 %r0, 1;", "cannot take 2 operands"},
      {"add.u32 %r40, 1, 2;", "'%r40' is not declared"},
      {"add.u32 %p0, 1, 2;", "'%p0' must not be a predicate"},
      {"ld.global.v4.b32 {%r0, %r1}, [%x];", "a vector of the wrong length"},
      {"vadd2.u32.u32.u32 %r0, %r1.h40, %r2, 0;", "cannot select '%r1.h40'"},
      {"wmma.load.c.sync.aligned.row.m16n16k16.f32 {%r0}, [%x];", "takes 8 registers"},
      {"vmin4.u32.u32.u32 %r0, %r99, 0, 0;", "'%r99' is not declared"},
      {"{ .reg .b128 q; mad.lo.u64 %d0, q, q, q; }", "cannot take 128-bit registers"},
      {"mov.u32 %clock, %r0;", "must read the clock into one register"},
      {"cp.async.bulk.shared::cluster.shared::cta.multicast::cluster [%s], [%s], 16, [%bar], 0;",
       "cannot use these state spaces"},
      {"add.s32 %r0, -%r1, 1;", "only a predicate can be negated"},
      {"vadd.s32.s32.s32 %r0, -%r1, 1;", "cannot negate an operand"},
      {"vadd.s32.s32.s32.add %r0, %r1, 1;", "cannot take 3 operands"},
      {"mov.b32 %r0, 1 / (2 - 2);", "divided by zero"},
      {"mov.b32 %r0, %r1 * 2;", "'*' needs integers"},
      {"fma.rn.oob.f32 %r0, %r1, %r1, %r1;", "only for f16 and bf16"},
      {"mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0, %r1}, {0, 0}, {0, 0}, {0, 0}, "
       "0, 4;",
       "a sparsity selector below 4"},
      {"cp.async.bulk.prefetch.tensor.4d.L2.global.im2col [%map, {0, 0, 0, 0}], {0};",
       "a vector of the wrong length"},
      {"cp.async.bulk.tensor.3d.global.shared::cta.im2col.bulk_group [%map, {0, 0, 0}], [%s];",
       "cannot use these state spaces"},
      {"bra nowhere;", "'nowhere' is not declared"},
      {"call.uni vprintf;", "not a function that this module defines"},
      {"mma.sync.aligned.m16n8k9.row.col.f32.f16.f16.f32 {%r0}, {%r0}, {%r0}, {%r0};",
       "unsupported shape"},
  };
  for (const auto &[text, message] : examples) {
    std::string ptx = programOf(text).ptx;
    std::string place =
        concat("kernel.ptx:", std::ranges::count(ptx.substr(0, ptx.find(text)), '\n') + 1, ": ");
    EXPECT_THAT([&] { parseModule(ptx); },
                ThrowsMessage<InputError>(testing::AllOf(HasSubstr(place), HasSubstr(message))));
  }
}

TEST(BadPtx, CutShortAnywhere) {
  Program program = readCase("test/data/h100/conformance/divergence");
  std::string whole = program.ptx;
  for (size_t length = 0; length < whole.rfind('}'); length += 13) {
    program.ptx = whole.substr(0, length);
    EXPECT_THAT([&] { checkLaunchable(program, findGpu("h100-sxm")); },
                ThrowsMessage<InputError>(testing::ContainsRegex("^kernel.ptx:[0-9]+: ")));
  }
}

TEST(BadPtx, CallsThatMultiplyWithoutBound) {
  std::string ptx = programOf("call f40;").ptx + ".func f0 {}";
  for (int depth = 1; depth <= 40; ++depth)
    ptx += concat(".func f", depth, " { call f", depth - 1, "; call f", depth - 1, "; }");
  EXPECT_THAT([&] { parseModule(ptx); }, ThrowsMessage<InputError>(HasSubstr("calls inlined")));
}

TEST(BadLaunch, IsRefusedAsTheDriverWould) {
  using Damage = void (*)(Launch &);
  const std::pair<Damage, const char *> examples[] = {
      {[](Launch &launch) { launch.block = {32, 33, 1}; }, "a block of 32 x 33 x 1"},
      {[](Launch &launch) { launch.cluster[0] = 2; }, "do not divide"},
      {[](Launch &launch) { launch.shared = 232449; }, "too many"},
      {[](Launch &launch) { launch.block[0] = 385, launch.registers = 168; }, "do not fit an SM"},
      {[](Launch &launch) { launch.grid[0] = 529, launch.cooperative = true; },
       "larger than the 528"},
      {[](Launch &launch) { launch.args.pop_back(); }, "has 4 parameters, but gets 3"},
      {[](Launch &launch) { launch.args[0] = 1.0F; }, "parameter 0 has 8 bytes"},
      {[](Launch &launch) { std::get<TensorMapArgument>(launch.args[3]).swizzle = 64; },
       "more than the swizzle's 64"},
  };
  for (const auto &[damage, message] : examples) {
    Program program = programOf("");
    damage(program.launches[0]);
    EXPECT_THAT([&] { outputOf(program); }, ThrowsMessage<InputError>(HasSubstr(message)));
  }
}

} // namespace
} // namespace kix::sim::test
