#include "kix/Emit/PythonModule.h"

#include "kix/Ref/Reference.h"
#include "kix/Support/Error.h"

namespace kix {
namespace {

#pragma clang diagnostic ignored "-Wc23-extensions"
constexpr char kLauncher[] = {
#embed "../../python/kix/launcher.py"
    , 0};
constexpr char kStandalone[] = {
#embed "../../python/kix/standalone.py"
    , 0};

/// A source file without its docstring and its imports of kix itself.
std::string bodyOf(std::string_view source) {
  std::istringstream lines(std::string(source.substr(source.find("\"\"\"", 3) + 4)));
  std::string body;
  for (std::string line; std::getline(lines, line);)
    if (!line.starts_with("from kix"))
      body += line + "\n";
  return body;
}

/// A Python string literal. With `multiline`, line breaks and tabs stay as they are.
std::string literal(std::string_view text, bool multiline = false) {
  const char *quotes = multiline ? "\"\"\"" : "\"";
  std::string result = quotes;
  for (char c : text) {
    auto code = static_cast<unsigned char>(c);
    bool control = code < ' ' && !(multiline && (c == '\n' || c == '\t'));
    if (control)
      result += concat("\\x", code >> 4, "0123456789abcdef"[code & 15]);
    else if (c == '"' || c == '\\')
      result += {'\\', c};
    else
      result += c;
  }
  return result + quotes;
}

std::string literal(double value) {
  return std::isfinite(value) ? Json(value).dump() : concat("float(\"", value, "\")");
}

/// Integer tensors take integer arguments.
std::string literal(double value, DType type) {
  return isFloat(type) ? literal(value) : concat(static_cast<int64_t>(value));
}

std::string dtypeOf(DType type) { return concat("KIX_DTYPES[", literal(nameOf(type)), "]"); }

std::string hexLines(std::string_view bytes) {
  constexpr size_t kBytesPerLine = 48;
  std::string text;
  for (size_t index = 0; index < bytes.size(); ++index) {
    if (index % kBytesPerLine == 0)
      text += '\n';
    for (int shift : {4, 0})
      text += "0123456789abcdef"[(bytes[index] >> shift) & 15];
  }
  return text;
}

/// The same generator calls as PyTorch's layers make.
std::string drawOf(const GraphTensor &type, const Initializer &initializer) {
  std::string empty =
      concat("torch.empty(", Json(type.shape), ", dtype=", dtypeOf(type.dtype), ")");
  std::string first = literal(initializer.first, type.dtype);
  std::string both = concat("(", first, ", ", literal(initializer.second, type.dtype), ")");
  switch (initializer.kind) {
  case Initializer::Kind::Constant:
    return concat(empty, ".fill_(", first, ")");
  case Initializer::Kind::Uniform:
    return concat(empty, isFloat(type.dtype) ? ".uniform_" : ".random_", both);
  case Initializer::Kind::Normal:
    return concat(empty, ".normal_", both);
  }
  throw Error("unknown initializer");
}

/// The kernels have the constant folded in. It is written, as runs of equal values, only so that
/// the state_dict is whole.
std::string constantOf(const Graph &graph, TensorId tensor) {
  Graph setup{
      .name = graph.name, .tensors = graph.tensors, .ports = {{"out", Role::Output, tensor}}};
  std::ranges::copy_if(graph.ops, std::back_inserter(setup.ops), &GraphOp::setup);
  ref::HostTensor value = ref::evaluatePolicy(setup, {}, Precision::Fp32).at("out");
  std::string values, counts;
  for (int64_t start = 0, end = 0; start < value.elements(); start = end) {
    do
      ++end;
    while (end < value.elements() && value.at(end) == value.at(start));
    values += literal(value.at(start), value.dtype) + ",";
    counts += concat(end - start, ",");
  }
  return concat("torch.tensor([", values, "], dtype=", dtypeOf(value.dtype),
                ").repeat_interleave(torch.tensor([", counts, "], dtype=torch.int64)).view(",
                Json(value.shape), ")");
}

/// An input that the problem changes in place is a state, but keeps its name.
bool isArgument(const std::string &name) {
  constexpr std::string_view prefix = "input_";
  return name.starts_with(prefix) && name.size() > prefix.size() &&
         name.find_first_not_of("0123456789", prefix.size()) == std::string::npos;
}

/// The launcher draws the seed of random operators afresh for each call.
bool isWeight(const Port &port) {
  return (port.role == Role::Parameter || port.role == Role::State) && !isArgument(port.name) &&
         port.name != "kix.seed";
}

/// In the form that `kix-import --constructor` gives.
Json constructorFromInitializers(const Graph &graph) {
  Json weights = Json::array();
  auto add = [&](const std::string &name, const char *kind, TensorId tensor, std::string value) {
    weights.push_back({{"name", name},
                       {"kind", kind},
                       {"shape", graph.tensors[tensor].shape},
                       {"value", std::move(value)}});
  };
  for (const Port &port : graph.ports)
    if (isWeight(port))
      add(port.name, port.role == Role::Parameter ? "parameter" : "buffer", port.tensor,
          drawOf(graph.tensors[port.tensor], port.initializer));
  for (const auto &[name, tensor] : graph.constants)
    add(name, "buffer", tensor, constantOf(graph, tensor));
  return {{"lines", Json::array()}, {"weights", weights}};
}

void requireWeights(const Graph &graph, const Json &weights) {
  std::map<std::string, std::vector<int64_t>> made;
  for (const Json &weight : weights)
    weight.at("shape").get_to(made[weight.at("name")]);
  for (const Port &port : graph.ports) {
    const std::vector<int64_t> &shape = graph.tensors[port.tensor].shape;
    if (port.name.find("lifted_tensor") != std::string::npos)
      throw InputError("the model's forward builds a large tensor from a literal, whose values ",
                       graph.name, " does not hold; register it as a buffer");
    if (isWeight(port) && (!made.contains(port.name) || made[port.name] != shape))
      throw InputError("the model does not fit ", graph.name, ": it makes no '", port.name,
                       "' of shape ", Json(shape));
  }
}

std::string weightsFunction(const Json &constructor) {
  std::string text = "def _kix_initial_weights():\n";
  for (const Json &line : constructor.at("lines"))
    text += concat("    ", line.get<std::string>(), "\n");
  text += "    return {\n";
  for (const Json &weight : constructor.at("weights"))
    text += concat("        ", literal(weight.at("name").get<std::string>()), ": (",
                   literal(weight.at("kind").get<std::string>()), ", ",
                   weight.at("value").get<std::string>(), "),\n");
  return text + "    }\n";
}

std::string programDefinition(const Graph &graph, const Program &program) {
  TemporaryFolder folder;
  writeCase({.buffers = program.buffers, .launches = program.launches}, folder.path());
  std::string updated;
  for (const Port &port : graph.ports)
    if (port.updated)
      updated += literal(port.name) + ", ";
  return concat("_kix_program = KixGpuProgram(\n    case=json.loads(",
                literal(readJson(folder / "case.json").dump(-1, ' ', true)), "),\n    updated=[",
                updated, "],\n    ptx=", literal(program.ptx, true),
                ",\n    cubin=bytes.fromhex(\"\"\"", hexLines(program.cubin), "\"\"\"),\n)\n");
}

std::string classDefinition(const Graph &graph, PythonFormat format) {
  bool forKernelBench = format == PythonFormat::KernelBench;
  std::map<int, std::string> inputs;
  for (const Port &port : graph.ports) {
    const GraphTensor &type = graph.tensors[port.tensor];
    if (isArgument(port.name))
      inputs[std::stoi(port.name.substr(port.name.find('_') + 1))] =
          concat("(torch.Size(", Json(type.shape), "), ", dtypeOf(type.dtype), "), ");
  }
  bool trainingOnly = std::ranges::any_of(graph.ops, [](const GraphOp &op) {
    return op.kind == "batch_norm" && op.attributes.value("training", false);
  });
  std::string text = concat("class ", forKernelBench ? "ModelNew" : "CompiledModel",
                            "(KixModel):\n    program = _kix_program\n    inputs = [");
  for (const auto &[position, type] : inputs)
    text += type;
  return concat(text, "]\n    training_only = ", trainingOnly ? "True" : "False",
                "\n\n    def __init__(self", forKernelBench ? ", *init_inputs" : "",
                "):\n        super().__init__(_kix_initial_weights())\n");
}

} // namespace

std::string emitPythonModule(const Graph &graph, const Program &program,
                             const PythonModuleOptions &options) {
  Json constructor =
      options.constructor ? *options.constructor : constructorFromInitializers(graph);
  requireWeights(graph, constructor.at("weights"));

  // Two fixed lines first: in them Python would read "coding: ..." as the file's encoding.
  std::string text =
      "# Written by kix-tune emit. It needs only PyTorch and an sm_90 GPU's driver.\n#\n";
  for (std::string line : options.provenance) {
    std::ranges::replace_if(line, [](char c) { return c < ' ' || c > '~'; }, '?');
    text += "# " + line + "\n";
  }
  return concat(text, "\nimport json", bodyOf(kLauncher), "\n", bodyOf(kStandalone), "\n\n",
                weightsFunction(constructor), "\n\n", programDefinition(graph, program), "\n\n",
                classDefinition(graph, options.format));
}

} // namespace kix
