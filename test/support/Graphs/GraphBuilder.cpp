#include "GraphBuilder.h"

#include "kix/Support/Error.h"

namespace kix::test {
namespace {

Json defaultsOf(const std::string &kind) {
  static const Json defaults = Json::parse(R"({
    "fill": {"dtype": "f32"},
    "iota": {"start": 0, "step": 1, "dtype": "i64"},
    "literal": {"dtype": "f32"},
    "random": {"stream": 0},
    "slice": {"start": 0, "end": 9223372036854775807, "step": 1},
    "unfold": {"step": 1},
    "cat": {"axis": 0},
    "pad": {"value": 0},
    "triangle": {"diagonal": 0},
    "take": {"axis": 0},
    "interpolate": {"align_corners": false},
    "conv": {"stride": [1], "padding": [0], "dilation": [1], "groups": 1},
    "conv_transpose": {"stride": [1], "padding": [0], "output_padding": [0], "dilation": [1],
                       "groups": 1},
    "attention": {"causal": false},
    "rnn": {"bias": true, "bidirectional": false, "batch_first": false},
    "reduction": {"keepdim": false, "p": 2, "correction": 1},
    "pool": {"padding": [0], "dilation": [1], "ceil_mode": false, "count_include_pad": true,
             "divisor": 0},
    "softmax": {"log": false},
    "batch_norm": {"training": true, "momentum": 0.1, "eps": 1e-5},
    "layer_norm": {"axis": -1, "eps": 1e-5, "rms": false},
    "group_norm": {"eps": 1e-5}
  })");
  return defaults.value(kind, Json::object());
}

size_t operandSlots(const std::string &kind) {
  static const std::map<std::string, size_t> slots = {
      {"linear", 3},     {"conv", 3},       {"conv_transpose", 3}, {"attention", 4},
      {"batch_norm", 5}, {"layer_norm", 3}, {"group_norm", 3}};
  return slots.contains(kind) ? slots.at(kind) : 0;
}

} // namespace

TensorId GraphBuilder::input(Shape shape, DType dtype, Initializer initializer) {
  auto count = std::ranges::count(graph.ports, Role::Input, &Port::role);
  return port(concat("input_", count + 1), Role::Input, {dtype, std::move(shape)}, initializer);
}

TensorId GraphBuilder::port(const std::string &name, Role role, GraphTensor type,
                            Initializer initializer) {
  auto id = static_cast<TensorId>(graph.tensors.size());
  graph.tensors.push_back(std::move(type));
  graph.ports.push_back({name, role, id, std::nullopt, initializer});
  return id;
}

std::vector<TensorId> GraphBuilder::ops(const std::string &kind, std::vector<TensorId> operands,
                                        const Json &attributes) {
  operands.resize(std::max(operands.size(), operandSlots(kind)), -1);
  GraphOp op{kind, std::move(operands), {}, defaultsOf(kind)};
  op.attributes.update(attributes);
  for (GraphTensor &type : inferResults(op, graph.tensors)) {
    op.results.push_back(static_cast<TensorId>(graph.tensors.size()));
    graph.tensors.push_back(std::move(type));
  }
  return graph.ops.emplace_back(std::move(op)).results;
}

TensorId GraphBuilder::op(const std::string &kind, std::vector<TensorId> operands,
                          const Json &attributes) {
  return ops(kind, std::move(operands), attributes).front();
}

TensorId GraphBuilder::apply(const std::string &fn, std::vector<TensorId> tensors,
                             const std::vector<Json> &numbers) {
  std::vector<Json> scalars(tensors.size());
  scalars.insert(scalars.end(), numbers.begin(), numbers.end());
  tensors.resize(scalars.size(), -1);
  return op("elementwise", std::move(tensors), {{"fn", fn}, {"scalars", scalars}});
}

void GraphBuilder::update(TensorId state, TensorId value) {
  std::ranges::find(graph.ports, state, &Port::tensor)->updated = value;
}

Graph GraphBuilder::finish(const std::vector<TensorId> &outputs) const {
  Graph whole = graph;
  for (size_t i = 0; i < outputs.size(); ++i)
    whole.ports.push_back(
        {outputs.size() == 1 ? "out" : concat("out_", i + 1), Role::Output, outputs[i]});
  return whole;
}

} // namespace kix::test
