// Small kernels for the simulator's tests, written as the body alone.
#pragma once

#include "kix/Sim/Run.h"
#include "kix/Support/Error.h"

#include <cstring>

namespace kix::sim::test {

constexpr int64_t kWords = 16384;

/// The buffers are x (word i holds i), y (zeros) and the undefined scratch z, at %x, %y and %z;
/// %xt, %yt and %zt point at the thread's own word of each. Shared memory is at %s, the thread's
/// word at %st, and room for mbarriers at %bar. %t is the thread, %warp its warp and %cta its CTA;
/// %first holds in thread 0, and %early in warp 0. `map` is the address of a tensor map over x.
inline std::string kernelText(const std::string &name, const std::string &body) {
  return ".visible .entry " + name + R"((.param .u64 x, .param .u64 y, .param .u64 z,
    .param .align 64 .b8 tensor[128]) {
  .reg .b32 %r<40>, %t, %warp, %cta, %s, %st, %bar;
  .reg .b64 %d<8>, %x, %y, %z, %xt, %yt, %zt, %map;
  .reg .b16 %h<4>;
  .reg .pred %p<4>, %first, %early;
  ld.param.u64 %x, [x]; ld.param.u64 %y, [y]; ld.param.u64 %z, [z];
  mov.u64 %map, tensor; cvta.param.u64 %map, %map;
  mov.u32 %t, %tid.x; mov.u32 %cta, %ctaid.x; shr.u32 %warp, %t, 5;
  mov.u32 %s, memory; mad.lo.u32 %st, %t, 4, %s; add.u32 %bar, %s, 49152;
  mad.wide.u32 %xt, %t, 4, %x; mad.wide.u32 %yt, %t, 4, %y; mad.wide.u32 %zt, %t, 4, %z;
  setp.eq.u32 %first, %t, 0; setp.eq.u32 %early, %warp, 0;
)" + body +
         "\n}\n";
}

inline std::string bytesOf(const std::vector<uint32_t> &words) {
  return {reinterpret_cast<const char *>(words.data()), words.size() * 4};
}

inline std::vector<uint32_t> wordsOf(const std::string &bytes) {
  std::vector<uint32_t> words(bytes.size() / 4);
  std::memcpy(words.data(), bytes.data(), words.size() * 4);
  return words;
}

struct Shape {
  int threads = 32;
  int ctas = 1;
  int cluster = 1;
};

/// Each further part of `bodies` after a line "// overlapped launch" is a launch of its own.
inline Program programOf(std::string bodies, Shape shape = {}) {
  std::vector<uint32_t> counting(kWords);
  std::iota(counting.begin(), counting.end(), 0);
  Program program{.ptx = ".version 8.8\n.target sm_90a\n.address_size 64\n"
                         ".extern .shared .align 1024 .b8 memory[];\n"};
  program.buffers = {{"x", DType::I32, {kWords}, Role::Input, bytesOf(counting)},
                     {"y", DType::I32, {kWords}, Role::Output, std::nullopt, 0},
                     {"z", DType::I32, {kWords}, Role::Scratch}};
  for (size_t start = 0; start != std::string::npos;) {
    size_t end = bodies.find("// overlapped launch", start + 1);
    Launch launch{.kernel = concat("k", program.launches.size()),
                  .grid = {shape.ctas, 1, 1},
                  .block = {shape.threads, 1, 1},
                  .cluster = {shape.cluster, 1, 1},
                  .shared = 49152 + 128,
                  .overlap = start != 0,
                  .registers = 64};
    launch.args = {BufferArgument{"x"}, BufferArgument{"y"}, BufferArgument{"z"},
                   TensorMapArgument{"x", 0, "i32", {32, 64}, {128}, {32, 1}, {1, 1}}};
    program.ptx += kernelText(launch.kernel, bodies.substr(start, end - start));
    program.launches.push_back(launch);
    start = end;
  }
  return program;
}

/// The words of y. Throws if the run faults.
inline std::vector<uint32_t> outputOf(const Program &program) {
  Memory memory;
  if (std::optional<Fault> fault = run(program, memory).fault)
    throw Error(fault->kind, " at line ", fault->line, ": ", fault->message);
  return wordsOf(memory["y"]);
}

/// Copies x into shared memory with 128 threads.
constexpr const char *kFillShared = R"(
  mov.u32 %r30, %st; mov.u64 %d7, %xt;
fill:
  ld.global.b32 %r31, [%d7]; st.shared.b32 [%r30], %r31;
  add.u32 %r30, %r30, 512; add.u64 %d7, %d7, 512; setp.lt.u32 %p0, %r30, %bar;
  @%p0 bra fill;
  fence.proxy.async; bar.sync 0;)";

inline uint64_t descriptor(uint64_t start, uint64_t leading, uint64_t stride, int swizzle = 0,
                           uint64_t baseOffset = 0) {
  uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return (1024 + start) / 16 | leading / 16 << 16 | stride / 16 << 32 | baseOffset << 49 |
         mode << 62;
}

inline std::string lineOf(const std::string &text, int line) {
  std::istringstream lines(text);
  std::string found;
  while (line-- > 0)
    std::getline(lines, found);
  return found;
}

} // namespace kix::sim::test
