// A problem as written, with its axes fixed: the flat list of ops that the reference and the
// baselines run. It has been through no rewrite, so a wrong rewrite shows against it.
#pragma once

#include "kix/Program/Program.h"

#include <map>

namespace kix {

enum class Precision : uint8_t { Eager, Fp32, Tf32 };

std::string_view nameOf(Precision precision);
/// Throws InputError.
Precision parsePrecision(std::string_view name);

using Axes = std::map<std::string, int64_t>;

/// How a problem fills an input, a parameter or a state.
struct Initializer {
  enum class Kind : uint8_t {
    Constant, ///< `first` everywhere.
    Uniform,  ///< In [first, second); whole numbers for an integer type.
    Normal,   ///< Mean `first`, standard deviation `second`.
  };
  Kind kind = Kind::Constant;
  double first = 0;
  double second = 0;
};

/// An index into Graph::tensors.
using TensorId = int;

/// Dense and row-major.
struct GraphTensor {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
};

/// A tensor that the caller sees, named as the compiled Program's buffer is.
struct Port {
  std::string name;
  Role role = Role::Input;
  /// What the problem reads; for an output, what it computes.
  TensorId tensor = 0;
  /// For a state that the problem updates: its value afterwards.
  std::optional<TensorId> updated;
  Initializer initializer;
};

struct GraphOp {
  /// The kix dialect's mnemonic, such as "conv". The op's definition gives its meaning.
  std::string kind;
  /// In the definition's order; -1 stands for an absent optional operand.
  std::vector<TensorId> operands;
  std::vector<TensorId> results;
  /// By the definition's names, with defaults filled in.
  Json attributes = Json::object();
};

struct Graph {
  std::string name;
  Axes axes;
  std::vector<GraphTensor> tensors;
  std::vector<Port> ports;
  std::vector<GraphOp> ops; ///< In order of execution.
};

/// Throws InputError.
Graph readGraph(const Path &file);
void writeGraph(const Graph &graph, const Path &file);

} // namespace kix
