#pragma once

#include "kix/Ref/HostTensor.h"

namespace kix::test {

using ref::Shape;

/// Builds a Graph without the dialect. Attributes that are left out take their defaults.
class GraphBuilder {
public:
  GraphBuilder() { graph.name = "built"; }

  /// Named `input_1`, `input_2` and so on.
  TensorId input(Shape shape, DType dtype = DType::F32,
                 Initializer initializer = {Initializer::Kind::Uniform, 0, 1});
  TensorId port(const std::string &name, Role role, GraphTensor type, Initializer initializer);

  /// Throws InputError, and adds nothing, if the op is not valid.
  std::vector<TensorId> ops(const std::string &kind, std::vector<TensorId> operands,
                            const Json &attributes = Json::object());
  /// The first result.
  TensorId op(const std::string &kind, std::vector<TensorId> operands,
              const Json &attributes = Json::object());
  /// An elementwise op. Its arguments are the tensors and then the numbers.
  TensorId apply(const std::string &fn, std::vector<TensorId> tensors,
                 const std::vector<Json> &numbers = {});

  void update(TensorId state, TensorId value);
  /// The graph with these outputs, named `out`, or `out_1`, `out_2` and so on.
  Graph finish(const std::vector<TensorId> &outputs) const;

  const GraphTensor &type(TensorId id) const { return graph.tensors.at(id); }

  Graph graph;
};

} // namespace kix::test
