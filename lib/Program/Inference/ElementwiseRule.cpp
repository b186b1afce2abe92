// The functions of kix.elementwise, and PyTorch's type promotion.
#include "Call.h"

#include <cmath>

namespace kix::inference {
namespace {

enum class Domain : uint8_t {
  Any,
  Numbers,    ///< Not bool.
  Floats,     ///< Other arguments are promoted to f32.
  Bits,       ///< Integers and bool.
  Comparison, ///< Any, with a bool result.
};

struct Signature {
  int arguments;
  Domain domain;
  std::vector<std::string_view> names;
};

const Signature &signatureOf(const Json &fn) {
  static const std::vector<Signature> signatures{
      {1, Domain::Any, {"copy"}},
      {1, Domain::Numbers, {"neg", "abs", "sign", "floor", "ceil", "trunc", "round", "relu"}},
      {1,
       Domain::Floats,
       {"exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "reciprocal", "sin", "cos",
        "tan", "atan", "tanh", "erf", "sigmoid"}},
      {1,
       Domain::Floats,
       {"gelu", "gelu_tanh", "silu", "mish", "hardsigmoid", "hardswish", "log_sigmoid"}},
      {1, Domain::Comparison, {"isnan", "isinf"}},
      {1, Domain::Bits, {"not"}},
      {2, Domain::Any, {"add", "mul", "maximum", "minimum"}},
      {2, Domain::Numbers, {"sub", "pow", "floor_div", "trunc_div", "remainder", "fmod"}},
      {2, Domain::Floats, {"div", "atan2", "leaky_relu"}},
      {2, Domain::Comparison, {"eq", "ne", "lt", "le", "gt", "ge"}},
      {2, Domain::Bits, {"and", "or", "xor"}},
      {3, Domain::Any, {"where"}},
      {3, Domain::Numbers, {"clamp"}},
      {3, Domain::Floats, {"softplus"}},
      {4, Domain::Floats, {"elu"}}};
  for (const Signature &signature : signatures)
    for (std::string_view name : signature.names)
      if (fn.is_string() && fn.get_ref<const std::string &>() == name)
        return signature;
  throw InputError("has no function ", fn.dump());
}

int categoryOf(DType type) { return isFloat(type) ? 2 : type == DType::Bool ? 0 : 1; }

DType promote(DType a, DType b) {
  if (categoryOf(a) != categoryOf(b))
    return categoryOf(a) > categoryOf(b) ? a : b;
  if (byteSize(a) != byteSize(b))
    return byteSize(a) > byteSize(b) ? a : b;
  return a == b ? a : isFloat(a) ? DType::F32 : DType::I16;
}

/// Tensors of rank 0, and after them numbers, count only if they are of a higher category.
DType promoteArguments(const Call &call, int first) {
  std::array<std::optional<DType>, 3> tiers;
  for (int i = first; i < call.operandCount(); ++i) {
    const GraphTensor *tensor = call.optional(i);
    DType type = tensor                                           ? tensor->dtype
                 : call.attribute("scalars")[i].is_number_float() ? DType::F32
                                                                  : DType::I64;
    std::optional<DType> &tier = tiers[!tensor ? 2 : tensor->shape.empty() ? 1 : 0];
    tier = promote(tier.value_or(type), type);
  }
  std::optional<DType> result;
  for (std::optional<DType> tier : tiers)
    if (tier && (!result || categoryOf(*tier) > categoryOf(*result)))
      result = tier;
  return *result;
}

} // namespace

Results inferElementwise(Call &call) {
  Json fn = call.attribute("fn");
  Json scalars = call.attribute("scalars");
  const Signature &signature = signatureOf(fn);
  if (call.operandCount() != signature.arguments || !scalars.is_array() ||
      std::ssize(scalars) != signature.arguments)
    throw InputError("expects ", signature.arguments, " arguments for ", fn.dump(), ", got ",
                     call.operandCount());

  std::optional<Shape> shape;
  for (int i = 0; i < signature.arguments; ++i) {
    if (call.optional(i) ? !scalars[i].is_null() : !scalars[i].is_number())
      throw InputError("expects argument ", i + 1, " to be either a tensor or a number");
    if (call.optional(i))
      shape = broadcastShapes(shape.value_or(Shape{}), call.operand(i).shape);
  }
  if (!shape)
    throw InputError("expects a tensor among its arguments");
  if (fn == "where" && call.operand(0).dtype != DType::Bool)
    throw InputError("expects a bool condition, got ", describe(call.operand(0)));

  if (!call.has("dtype")) {
    DType promoted = promoteArguments(call, fn == "where" ? 1 : 0);
    bool needsFloat = signature.domain == Domain::Floats && !isFloat(promoted);
    call.set("dtype", nameOf(needsFloat ? DType::F32 : promoted));
  }
  DType type = call.dtype();
  if ((signature.domain == Domain::Numbers && type == DType::Bool) ||
      (signature.domain == Domain::Floats && !isFloat(type)) ||
      (signature.domain == Domain::Bits && isFloat(type)))
    throw InputError("cannot compute ", fn.dump(), " in ", nameOf(type));
  for (const Json &scalar : scalars)
    if (scalar.is_number() && !isFloat(type) && !(std::abs(scalar.get<double>()) <= 0x1p63))
      throw InputError("cannot hold ", scalar.get<double>(), " in ", nameOf(type));
  return {{signature.domain == Domain::Comparison ? DType::Bool : type, *shape}};
}

} // namespace kix::inference
