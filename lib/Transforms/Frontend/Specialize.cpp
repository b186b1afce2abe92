#include "GraphOps.h"

#include "kix/Support/Error.h"
#include "kix/Support/Limits.h"
#include "kix/Transforms/Frontend.h"

#include "mlir/IR/Verifier.h"
#include "llvm/Support/JSON.h"

using namespace mlir;

namespace kix {
namespace {

/// Replaces each `{axis}` in a key by the axis's value.
std::string expandKey(StringRef key, const Axes &axes) {
  std::string text;
  while (key.contains('{')) {
    auto [before, rest] = key.split('{');
    auto [name, after] = rest.split('}');
    auto axis = axes.find(name.str());
    if (axis == axes.end())
      throw InputError("uses the unknown axis '", name.str(), "' in its key");
    text += concat(before.str(), axis->second);
    key = after;
  }
  return text + key.str();
}

/// Keys name files in a case, so they must not reach out of its folder.
void checkKey(StringRef key) {
  auto isSpecial = [](unsigned char c) { return c < ' ' || c == '/' || c == '\\'; };
  if (key.empty() || key.size() > 200 || key.starts_with(".") || llvm::any_of(key, isSpecial) ||
      !llvm::json::isUTF8(key))
    throw InputError("expects a key that can name a file, got '", key.str(), "'");
}

/// Copies a problem's body op by op, with everything that depends on an axis worked out.
class Specializer {
public:
  Specializer(ProblemOp problem, Axes axes, Block &destination)
      : axes(std::move(axes)), builder(problem.getContext()) {
    builder.setInsertionPointToEnd(&destination);
    problem.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (op->hasTrait<Written>())
        places.try_emplace(op, places.size());
    });
  }

  LogicalResult copyBlock(Block &block) {
    for (Operation &op : block) {
      try {
        if (++copied > limits::kOps)
          throw InputError("makes the problem longer than ", limits::kOps, " ops");
        if (failed(copy(&op)))
          return failure();
      } catch (const InputError &error) {
        InFlightDiagnostic diagnostic = op.emitOpError(error.what());
        if (std::string used = describeAxesOf(&op); !used.empty())
          diagnostic << ", with " << used;
        return diagnostic;
      }
    }
    return success();
  }

private:
  LogicalResult copy(Operation *op) {
    if (auto list = dyn_cast<ListOp>(op))
      return unroll(list);
    if (isa<InputOp, ParameterOp, StateOp>(op))
      copyPort(op);
    else if (op->hasTrait<Written>())
      copyWritten(op);
    else if (isa<OutputOp>(op))
      OutputOp::create(builder, op->getLoc(), TypeRange(),
                       expand(SmallVector<Value>(op->getOperands())));
    else if (!isa<CollectOp>(op))
      copyUnchanged(op);
    return success();
  }

  void copyUnchanged(Operation *op) {
    bool usesList = false;
    op->walk([&](Operation *inner) {
      usesList |= llvm::any_of(inner->getOperands(), [&](Value v) { return lists.contains(v); });
    });
    if (usesList)
      throw InputError("cannot take a list");
    builder.clone(*op, values);
  }

  LogicalResult unroll(ListOp list) {
    Attribute count = evaluate(list.getCountAttr(), axes);
    if (!isa<IntegerAttr>(count) || integerOf(count) < 0)
      throw InputError("expects a whole count of 0 or more, got ", spellNumbers(count));
    auto [counter, isNew] = axes.try_emplace(list.getCounter().str(), 0);
    if (!isNew)
      throw InputError("counts with '", counter->first, "', which is already an axis");
    Block &body = list.getRegion().front();
    SmallVector<Value> collected;
    for (; counter->second < integerOf(count); ++counter->second) {
      if (failed(copyBlock(body)))
        return failure();
      collected.append(expand(SmallVector<Value>(body.getTerminator()->getOperands())));
    }
    axes.erase(counter);
    lists[list] = collected;
    return success();
  }

  /// The copies of `arguments`, with lists written out and nulls kept.
  SmallVector<Value> expand(ArrayRef<Value> arguments) {
    SmallVector<Value> expanded;
    for (Value argument : arguments) {
      size_t before = expanded.size();
      if (auto list = lists.find(argument); list != lists.end())
        expanded.append(list->second);
      else
        expanded.push_back(argument ? values.lookup(argument) : Value());
      countArguments(expanded.size() - before);
    }
    return expanded;
  }

  void countArguments(size_t count) {
    if ((argumentCount += count) > limits::kArguments)
      throw InputError("gives the problem more than ", limits::kArguments, " operands and numbers");
  }

  Operation *cloneEvaluated(Operation *op) {
    Operation *copy = builder.clone(*op, values);
    for (StringAttr name : op->getName().getAttributeNames()) {
      Attribute value = op->getAttr(name);
      if (auto list = dyn_cast_or_null<ArrayAttr>(value))
        countArguments(list.size());
      if (value && name == "key")
        copy->setAttr(name, builder.getStringAttr(expandKey(cast<StringAttr>(value), axes)));
      else if (value)
        copy->setAttr(name, evaluate(value, axes));
    }
    if (auto key = copy->getAttrOfType<StringAttr>("key"))
      checkKey(key);
    return copy;
  }

  void copyPort(Operation *op) {
    Operation *port = cloneEvaluated(op);
    if (auto shape = port->getAttrOfType<ArrayAttr>("shape")) {
      for (Attribute extent : shape)
        if (realOf(extent) != static_cast<double>(integerOf(extent)))
          throw InputError("expects whole extents, got ", spellNumbers(shape));
      std::vector<int64_t> extents = ArrayRef<int64_t>(integersOf(shape)).vec();
      checkExtents(extents);
      DType dtype = *parseDType(port->getAttrOfType<StringAttr>("dtype").getValue());
      port->getResult(0).setType(typeOf({dtype, extents}));
      port->setAttr("shape", Attribute());
      port->setAttr("dtype", Attribute());
    }
    dependsOnPort.insert(port);
  }

  void copyWritten(Operation *op) {
    Operation *copy = cloneEvaluated(op);
    SmallVector<Value> arguments = expand(argumentsOf(op));
    GraphOp call = toGraphOp(copy);
    std::vector<GraphTensor> operands;
    for (Value argument : arguments) {
      call.operands.push_back(argument ? static_cast<TensorId>(operands.size()) : -1);
      if (!argument)
        continue;
      std::optional<GraphTensor> tensor = graphTensorOf(argument.getType());
      if (!tensor)
        throw InputError("expects tensors as operands");
      operands.push_back(*tensor);
      Operation *source = argument.getDefiningOp();
      if (dependsOnPort.contains(source) || !source->hasTrait<Written>())
        dependsOnPort.insert(copy);
    }
    if (isa<ConstantOp>(op) && dependsOnPort.contains(copy))
      throw InputError("depends on an input, a parameter or a state");

    std::vector<GraphTensor> results = inferResults(call, operands);
    if (results.size() != op->getNumResults())
      throw InputError("has ", results.size(), " results, not ", op->getNumResults());
    for (auto [result, tensor] : llvm::zip(copy->getResults(), results)) {
      if (!isa<PendingType>(result.getType()) && result.getType() != typeOf(tensor))
        throw InputError("gives ", describe(tensor), ", not the type written");
      result.setType(typeOf(tensor));
    }
    setArguments(copy, arguments);
    storeAttributes(call, copy);
    if (!copy->hasAttrOfType<StringAttr>("origin"))
      copy->setAttr("origin", builder.getStringAttr(concat(places.lookup(op), ".", call.kind)));
  }

  Type typeOf(const GraphTensor &tensor) {
    return RankedTensorType::get(tensor.shape, elementTypeOf(tensor.dtype, builder.getContext()));
  }

  /// "n_embd = 768, n_head = 11": the axes that the op's attributes name.
  std::string describeAxesOf(Operation *op) const {
    std::set<std::string> used;
    op->getAttrDictionary().walk([&](ExpressionAttr expression) {
      auto axis = axes.find(expression.getHead().str());
      if (expression.getArguments().empty() && axis != axes.end())
        used.insert(concat(axis->first, " = ", axis->second));
    });
    return llvm::join(used, ", ");
  }

  Axes axes;
  OpBuilder builder;
  IRMapping values;
  DenseMap<Value, SmallVector<Value>> lists;
  DenseMap<Operation *, int> places;
  DenseSet<Operation *> dependsOnPort;
  int64_t copied = 0;
  size_t argumentCount = 0;
};

FailureOr<Axes> applyOverrides(ProblemOp problem, const Axes &overrides) {
  Axes axes = axesOf(problem);
  for (const auto &[name, value] : overrides) {
    if (!axes.contains(name))
      return emitError(problem.getLoc())
             << "unknown axis '" << name << "'; " << problem.getProblemName() << " has "
             << (axes.empty() ? "none" : llvm::join(llvm::make_first_range(axes), ", "));
    if (value < 0)
      return emitError(problem.getLoc())
             << "expects the axis '" << name << "' to be 0 or more, got " << value;
    axes[name] = value;
  }
  return axes;
}

LogicalResult checkPorts(ProblemOp problem) {
  std::set<std::string> names;
  std::vector<ProblemPort> ports = portsOf(problem);
  for (const ProblemPort &port : ports) {
    std::optional<GraphTensor> tensor = graphTensorOf(port.value.getType());
    try {
      if (!names.insert(port.name).second)
        throw InputError("is not the first port of that name");
      if (!tensor)
        throw InputError("is not a tensor");
      checkExtents(tensor->shape);
      checkInitializer(port.initializer, tensor->dtype);
    } catch (const InputError &error) {
      return emitError(port.value.getLoc()) << "'" << port.name << "' " << error.what();
    }
  }
  if (llvm::none_of(ports, [](auto &port) { return port.role == Role::Output || port.updated; }))
    return emitError(problem.getLoc(), "the problem has no output and updates no state");
  return success();
}

} // namespace

FailureOr<ProblemOp> findProblem(ModuleOp module) {
  auto problems = llvm::to_vector(module.getOps<ProblemOp>());
  if (problems.size() != 1)
    return emitError(problems.empty() ? module.getLoc() : problems[1].getLoc())
           << "expected one kix.problem, found " << problems.size();
  return problems.front();
}

LogicalResult specialize(ProblemOp problem, const Axes &overrides) {
  FailureOr<Axes> axes = applyOverrides(problem, overrides);
  if (failed(axes))
    return failure();
  OwningOpRef<ProblemOp> copy = cast<ProblemOp>(problem->cloneWithoutRegions());
  Specializer specializer(problem, *axes, copy->getRegion().emplaceBlock());
  if (failed(specializer.copyBlock(*problem.getBody())) || failed(verify(*copy)) ||
      failed(checkPorts(*copy)))
    return failure();

  Builder builder(problem.getContext());
  NamedAttrList values;
  for (const auto &[name, value] : *axes)
    values.set(name, builder.getI64IntegerAttr(value));
  problem.setAxesAttr(values.getDictionary(problem.getContext()));
  problem.getRegion().takeBody(copy->getRegion());
  return success();
}

} // namespace kix
