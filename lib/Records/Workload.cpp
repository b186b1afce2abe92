#include "kix/Records/Workload.h"

#include "kix/Records/Digest.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

std::string contentDigest(const Graph &graph) {
  Json content = Json::array();
  for (const GraphTensor &tensor : graph.tensors)
    content.push_back({nameOf(tensor.dtype), tensor.shape});
  for (const Port &port : graph.ports)
    content.push_back({port.name, static_cast<int>(port.role), port.tensor,
                       port.updated.value_or(-1), static_cast<int>(port.initializer.kind),
                       port.initializer.first, port.initializer.second});
  for (const GraphOp &op : graph.ops)
    content.push_back({op.kind, op.operands, op.results, op.attributes});
  // CBOR, unlike JSON's text, keeps infinities, NaNs and 64-bit integers apart.
  std::string bytes;
  Json::to_cbor(content, bytes);
  return digestOfBytes(bytes);
}

/// As KernelIndex spells them.
std::string dtypeName(DType type) {
  std::string name(nameOf(type));
  if (name[0] == 'f')
    return "fp" + name.substr(1);
  if (name[0] == 'i')
    return "int" + name.substr(1);
  return name[0] == 'u' ? "uint" + name.substr(1) : name;
}

Json tensorSpec(const GraphTensor &tensor) {
  return {{"shape", tensor.shape.empty() ? std::vector<int64_t>{1} : tensor.shape},
          {"dtype", dtypeName(tensor.dtype)}};
}

/// `N` and `n` are two axes, but one token.
std::string freshToken(const std::string &name, const Json &taken) {
  std::string token = tokenOf(name);
  while (taken.contains(token))
    token += '_';
  return token;
}

} // namespace

WorkloadManifests workloadOf(const Graph &graph) {
  Json axes = Json::object();
  Json declaredAxes = Json::object();
  for (const auto &[name, value] : graph.axes) {
    std::string token = freshToken(name, axes);
    axes[token] = value;
    declaredAxes[token] = {{"role", "constant"}, {"type", "integer"}, {"value", value}};
  }

  Json inputs = Json::array();
  Json outputs = Json::array();
  Json tensors = Json::object();
  bool updatesState = false;
  for (const Port &port : graph.ports) {
    updatesState |= port.updated.has_value();
    if (port.role != Role::Input && port.role != Role::Output)
      continue;
    std::string token = freshToken(port.name, tensors);
    Json tensor = tensorSpec(graph.tensors.at(port.tensor));
    (port.role == Role::Input ? inputs : outputs).push_back({{"name", token}, {"tensor", tensor}});
    if (port.role == Role::Input)
      tensors[token] = tensor;
  }
  // The schema wants one of each.
  for (Json *arguments : {&inputs, &outputs})
    if (arguments->empty())
      arguments->push_back({{"name", "none"}, {"scalar", {{"dtype", "none"}}}});

  std::string content = contentDigest(graph);
  // The digest keeps the slug apart from any that is already published.
  std::string slug = concat("kix-", slugOf(graph.name), "-",
                            shortDigest(digestOfJson({content, declaredAxes}), 8));
  Manifest operation = Manifest::make(
      Kind::Operation, {{"name", slug}, {"title", clipped(graph.name, 200)}},
      {{"family", "model"},
       {"axes", declaredAxes},
       {"inputs", inputs},
       {"outputs", outputs},
       {"semantics",
        {{"expression", concat("the kix problem whose ops and tensors have the digest ", content)},
         {"mutation", updatesState ? "in_place" : "none"},
         {"determinism", "unspecified"}}}});
  Manifest workload = Manifest::make(Kind::Workload, {{"name", slug + "-case"}},
                                     {{"operationSpecDigest", operation.digest()},
                                      {"axes", axes},
                                      {"tensors", tensors},
                                      {"correctness",
                                       {{"comparator", kComparator},
                                        {"nanPolicy", "exact_match"},
                                        {"infinityPolicy", "exact_match"}}}});
  return {operation, workload};
}

} // namespace kix::records
