#include "kix/Records/Context.h"

#include "Rules.h"
#include "kix/Records/Store.h"
#include "kix/Support/Error.h"

namespace kix::records {
namespace {

Context readContext(const Path &file) {
  using namespace rules;
  static const Rule words = text(1000);
  static const Rule time = object({{"what", words, kRequired},
                                   {"basis", oneOf({"published", "measured"}), kRequired},
                                   {"target", words, kRequired},
                                   {"source", words, kRequired},
                                   {"latency", duration()}});
  static const Rule schema =
      object({{"signature",
               object({{"ops", words, kRequired}, {"tensors", mapOf(words, words), kRequired}}),
               kRequired},
              {"kernelindex", object({{"operation", words, kRequired},
                                      {"workload", words, kRequired},
                                      {"correctness", words, kRequired}})},
              {"times", listOf(time), kRequired}});
  Json document = readJson(file);
  schema(document, file.string() + ": context");

  Json published = document.value("kernelindex", Json::object());
  Context context{document["signature"], published.value("operation", ""),
                  published.value("workload", ""), published.value("correctness", "")};
  for (const Json &entry : document["times"]) {
    context.times.push_back({entry["what"], entry["basis"], entry["target"], entry["source"]});
    if (entry.contains("latency"))
      context.times.back().latencyNs = entry["latency"].get<int64_t>();
  }
  return context;
}

} // namespace

Json signatureOf(const Graph &graph) {
  std::string ops;
  for (const GraphOp &op : graph.ops)
    ops += (ops.empty() ? "" : " ") + op.kind;
  Json tensors = Json::object();
  for (const Port &port : graph.ports) {
    const GraphTensor &tensor = graph.tensors.at(port.tensor);
    tensors[port.name] = concat(nameOf(tensor.dtype), Json(tensor.shape).dump());
  }
  return {{"ops", ops}, {"tensors", tensors}};
}

std::vector<Context> shippedContexts() {
  std::vector<Context> contexts;
  std::error_code absent;
  for (const auto &entry : std::filesystem::directory_iterator(shippedFolder() / "context", absent))
    if (entry.path().extension() == ".json")
      contexts.push_back(readContext(entry.path()));
  return contexts;
}

std::optional<Context> findContext(const Json &signature) {
  for (Context &context : shippedContexts())
    if (context.signature == signature)
      return std::move(context);
  return std::nullopt;
}

Json contextTimes(const Json &signature, const std::string &target) {
  Json times = Json::array();
  Context context = findContext(signature).value_or(Context{});
  for (const ContextTime &time : context.times)
    if (time.target == target)
      times.push_back({{"what", time.what},
                       {"basis", time.basis},
                       {"source", time.source},
                       {"latency_ns", time.latencyNs ? Json(*time.latencyNs) : Json()}});
  return times;
}

} // namespace kix::records
