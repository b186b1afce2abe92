// Marks the functions that may use vector instructions beyond the build's baseline.
#pragma once

#ifdef __x86_64__
#define KIX_SIMD __attribute__((target("avx2,fma,f16c,bmi2")))
#else
#define KIX_SIMD
#endif

namespace kix::sim {

/// Whether this host may call a KIX_SIMD function.
inline bool hostHasSimd() {
#ifdef __x86_64__
  static const bool has = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                          __builtin_cpu_supports("f16c") && __builtin_cpu_supports("bmi2");
  return has;
#else
  return true;
#endif
}

} // namespace kix::sim
