// Runs a problem as written on the host, op by op.
#pragma once

#include "kix/Ref/HostTensor.h"

namespace kix {
struct Work;
} // namespace kix

namespace kix::ref {

struct EvaluateOptions {
  /// A problem whose tensors would take more runs in slices, if it has an independent axis.
  int64_t sliceBytes = int64_t{1} << 30;
};

/// The truth: every op in float64. Gives each output and each updated state, floats as F64.
/// Throws InputError for an input that does not fit its port, or an op that it does not know.
HostTensors evaluateTruth(const Graph &graph, const HostTensors &inputs,
                          const EvaluateOptions &options = {});

/// The same in the policy's arithmetic: each op in its tensors' type, with operands rounded to TF32
/// where `precision` allows it. Results have their ports' types.
HostTensors evaluatePolicy(const Graph &graph, const HostTensors &inputs, Precision precision,
                           const EvaluateOptions &options = {});

/// The problem as written: 2 flops for each multiply-add of its contractions, dead and masked work
/// included, and the bytes of its ports. A right kernel may do less.
Work workAsWritten(const Graph &graph);

} // namespace kix::ref
