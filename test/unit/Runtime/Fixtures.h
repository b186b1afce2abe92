// A small problem, and programs that solve it well, slowly, wrongly or not at all.
#pragma once

#include "kix/Runtime/Worker.h"
#include "test/support/Graphs/GraphBuilder.h"
#include "test/support/StandInDriver/StandInDriver.h"

#include <gmock/gmock.h>

namespace kix::test {

constexpr int64_t kElements = 64;
constexpr TimingProtocol kBrief{.warmups = 1, .discarded = 1, .trials = 4, .flushBytes = 1024};

inline std::string ptxModule(const std::string &body) {
  return ".version 8.0\n.target sm_90a\n.address_size 64\n" + body;
}

/// out = -input_1.
inline Workload negation() {
  GraphBuilder builder;
  return {builder.finish({builder.apply("neg", {builder.input({kElements})})})};
}

/// Solves `negation`, but runs `beforeStore` with the result in %f2 and its address in %rd5.
inline Program negating(const std::string &beforeStore = "") {
  return {.ptx = ptxModule(R"(
.visible .entry negate(.param .u64 from, .param .u64 to) {
  .reg .pred %p<2>;
  .reg .b32 %r<4>;
  .reg .f32 %f<3>;
  .reg .b64 %rd<6>;
  ld.param.u64 %rd1, [from];
  ld.param.u64 %rd2, [to];
  mov.u32 %r1, %tid.x;
  mul.wide.u32 %rd3, %r1, 4;
  add.s64 %rd4, %rd1, %rd3;
  add.s64 %rd5, %rd2, %rd3;
  ld.global.f32 %f1, [%rd4];
  neg.f32 %f2, %f1;
)" + beforeStore + R"(
  st.global.f32 [%rd5], %f2;
  ret;
})"),
          .buffers = {{"input_1", DType::F32, {kElements}, Role::Input},
                      {"out", DType::F32, {kElements}, Role::Output}},
          .launches = {{.kernel = "negate",
                        .block = {kElements, 1, 1},
                        .args = {BufferArgument{"input_1"}, BufferArgument{"out"}}}}};
}

inline Program slow(int trips = 200) {
  return negating(concat("mov.u32 %r2, 0;\nSPIN:\nadd.u32 %r2, %r2, 1;\nsetp.lt.u32 %p1, %r2, ",
                         trips, ";\n@%p1 bra SPIN;"));
}
inline Program wrong() { return negating("mov.f32 %f2, %f1;"); }
inline Program storingThroughNull() { return negating("mov.u64 %rd5, 0;"); }
inline Program hanging() {
  // The first warp waits at one barrier and the second at another.
  return negating("setp.lt.u32 %p1, %r1, 32;\n@%p1 bar.sync 1, 64;\n@!%p1 bar.sync 2, 64;");
}

/// Gives each test a healthy stand-in card, with none of the last test's settings.
class OnStandIn : public testing::Test {
protected:
  void SetUp() override {
    clearSettings();
    kixStandInSelect();
    // No test here needs cuDNN, and the real one must not meet the stand-in.
    setenv("KIX_CUDA_LIBRARIES", "/nonexistent", 1);
    kixStandInRestart();
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
  }

  void TearDown() override { clearSettings(); }

  static void set(const std::string &setting, const std::string &value) {
    setenv(("KIX_STAND_IN_" + setting).c_str(), value.c_str(), 1);
  }

private:
  static void clearSettings() {
    for (const char *setting : {"CARDS", "MEMORY", "OTHER_PROCESSES", "THROTTLE", "DRY"})
      set(setting, "");
  }
};

template <typename Failure>
auto throws(const std::string &text) {
  return testing::ThrowsMessage<Failure>(testing::HasSubstr(text));
}

} // namespace kix::test
