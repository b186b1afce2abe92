#include "Call.h"

namespace kix::ref {

bool allowsTf32(Precision precision, const std::string &kind) {
  bool runsOnCudnn = kind == "conv" || kind == "conv_transpose" || kind == "rnn";
  return precision == Precision::Tf32 || (precision == Precision::Eager && runsOnCudnn);
}

Arithmetic Call::arithmetic() const {
  DType type = operandType(0).dtype;
  Format format = Format::Float64;
  if (semantics.policy && isFloat(type) && type != DType::F64)
    format = type == DType::F32 && allowsTf32(*semantics.policy, op.kind) ? Format::Tf32
                                                                          : Format::Float32;
  return {format, semantics.nonFinite, semantics.metNonFinite};
}

void Call::store(DType type, std::span<double> values) const {
  if (type == DType::F64 || (isFloat(type) && !semantics.policy))
    return;
  parallelFor(std::ssize(values), 1, [&](int64_t begin, int64_t end) {
    if (type == DType::F32)
      for (int64_t i = begin; i < end; ++i)
        values[i] = static_cast<float>(values[i]);
    else
      for (int64_t i = begin; i < end; ++i)
        values[i] = roundTo(type, values[i]);
  });
}

int64_t heldInteger(double value) {
  return value >= 0x1p63 ? INT64_MAX : static_cast<int64_t>(value);
}

double holdInteger(int64_t value) {
  auto held = static_cast<double>(value);
  if (heldInteger(held) != value)
    throw InputError("meets the integer ", value, ", and the reference is exact only up to 2^53");
  return held;
}

double wrapInteger(DType type, int64_t value) {
  if (type == DType::Bool)
    return value != 0;
  return type == DType::I64 ? holdInteger(value) : roundTo(type, static_cast<int32_t>(value));
}

} // namespace kix::ref
