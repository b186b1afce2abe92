// What the rules of type inference share.
#pragma once

#include "kix/Program/Graph.h"
#include "kix/Support/Error.h"

namespace kix::inference {

using Shape = std::vector<int64_t>;
using Results = std::vector<GraphTensor>;

/// An op under inference. Each accessor throws an InputError for what is missing or malformed, and
/// leaves the attribute that it reads in canonical form.
class Call {
public:
  Call(GraphOp &op, const std::vector<GraphTensor> &tensors) : op(op), tensors(tensors) {}

  int operandCount() const { return static_cast<int>(op.operands.size()); }
  /// Null if the operand is absent.
  const GraphTensor *optional(int index) const;
  const GraphTensor &operand(int index) const;
  /// An operand of a float type and at least this rank.
  const GraphTensor &floats(int index, const char *name, size_t leastRank = 0) const;
  /// If the operand is present, it must have this shape and a float type (`dtype`, if given).
  void expectShape(int index, const char *name, const Shape &shape,
                   std::optional<DType> dtype = std::nullopt) const;

  bool has(const char *name) const { return op.attributes.contains(name); }
  void set(const char *name, Json value) { op.attributes[name] = std::move(value); }
  const Json &attribute(const char *name) const;
  bool flag(const char *name) const;
  double real(const char *name) const;
  std::vector<double> reals(const char *name);
  int64_t integer(const char *name, int64_t least = INT64_MIN);
  Shape integers(const char *name, int64_t least = INT64_MIN);
  /// A list with one entry for each of `count` dimensions, or one for all.
  Shape perDimension(const char *name, size_t count, int64_t least);
  int64_t axis(const char *name, size_t rank);
  /// Distinct axes, in the order written.
  Shape axes(const char *name, size_t rank);
  /// As axes, and stored in order.
  Shape sortedAxes(const char *name, size_t rank);
  DType dtype() const;
  std::string fn(std::initializer_list<std::string_view> choices) const;

private:
  GraphOp &op;
  const std::vector<GraphTensor> &tensors;
};

struct Rule {
  std::string_view kind;
  int operands; ///< -1 if any number.
  Results (*infer)(Call &);
};

const std::vector<Rule> &dataRules();
const std::vector<Rule> &computeRules();
Results inferElementwise(Call &call);

/// "[2, 3]".
std::string describeShape(const Shape &shape);
int64_t elementCount(const Shape &shape);
/// The shape that both broadcast to.
Shape broadcastShapes(const Shape &a, const Shape &b);
/// Throws unless `shape` broadcasts to exactly `target`.
void expectBroadcastsTo(const Shape &shape, const Shape &target);
/// Throws if the product is out of all proportion, before it can overflow.
int64_t boundedProduct(int64_t a, int64_t b);

} // namespace kix::inference
