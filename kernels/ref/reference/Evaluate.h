// The reference's evaluator, with the choices that the check needs beyond kix/Ref/Reference.h.
#pragma once

#include "Arithmetic.h"
#include "kix/Ref/Reference.h"

namespace kix::ref {

struct Semantics {
  /// With none, floats are computed and kept in float64.
  std::optional<Precision> policy;
  NonFinite nonFinite = NonFinite::Ieee;
  std::atomic<bool> *metNonFinite = nullptr;
};

HostTensors evaluate(const Graph &graph, const HostTensors &inputs, const Semantics &semantics,
                     const EvaluateOptions &options);

/// The I64 that a double holds.
int64_t heldInteger(double value);

/// Whether `precision` lets an op of this kind round its f32 operands to TF32.
bool allowsTf32(Precision precision, const std::string &kind);

} // namespace kix::ref
