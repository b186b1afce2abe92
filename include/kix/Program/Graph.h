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

/// "constant", "uniform" or "normal".
std::string_view nameOf(Initializer::Kind kind);
std::optional<Initializer::Kind> parseInitializerKind(std::string_view name);

/// An index into Graph::tensors.
using TensorId = int;

/// Dense and row-major.
struct GraphTensor {
  DType dtype = DType::F32;
  std::vector<int64_t> shape;

  bool operator==(const GraphTensor &) const = default;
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
  /// It only builds a constant buffer. PyTorch does that once, with the module, so it is not timed.
  bool setup = false;
};

struct Graph {
  std::string name;
  Axes axes;
  std::vector<GraphTensor> tensors;
  std::vector<Port> ports;
  std::vector<GraphOp> ops; ///< In order of execution.
  /// The constant buffers that have a key in the `state_dict`. Setup ops compute them.
  std::map<std::string, TensorId> constants;
};

/// Brings an op's attributes to canonical form and gives the types of its results, whose ids it
/// ignores. Throws an InputError that says what the op expects.
std::vector<GraphTensor> inferResults(GraphOp &op, const std::vector<GraphTensor> &tensors);

/// Throws InputError if an extent is negative or the tensor has 2^48 elements or more.
void checkExtents(const std::vector<int64_t> &shape);
/// Throws InputError if no tensor of this type could be filled so.
void checkInitializer(const Initializer &initializer, DType type);
/// "f32[2, 3]".
std::string describe(const GraphTensor &tensor);

/// Throws InputError unless each tensor is defined once and before its use, ports have distinct
/// names, and each op is canonical and has the results that inferResults gives.
void validate(const Graph &graph);

/// Validates. Throws InputError.
Graph readGraph(const Path &file);
/// What writeGraph writes.
Json toJson(const Graph &graph);
void writeGraph(const Graph &graph, const Path &file);

} // namespace kix
