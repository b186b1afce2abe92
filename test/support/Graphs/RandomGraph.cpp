#include "RandomGraph.h"

#include "kix/Ref/Reference.h"
#include "kix/Runtime/Timing.h"
#include "kix/Support/Error.h"

#include <random>

namespace kix::test {
namespace {

using Names = std::vector<std::string>;

class Generator {
public:
  Generator(uint64_t seed, const RandomOptions &options) : engine(seed), options(options) {
    floatType =
        options.floatType.value_or(chance(85) ? DType::F32 : pick({DType::F16, DType::BF16}));
    builder.graph.name = concat("random_", seed);
  }

  Graph generate() {
    Shape shape;
    do {
      shape.resize(options.layers ? pick({2, 3, 3, 3, 4, 4, 4, 5})
                                  : pick({0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5}));
      std::ranges::generate(shape, [&] { return chance(1) ? 0 : extent(); });
      if (options.layers && shape.size() > 2)
        shape[0] = between(1, 3);
    } while (ref::elementsOf(shape) > options.mostElements);
    chain = {input(shape)};
    for (int64_t count = between(1, options.mostOps); std::ssize(chain) <= count;)
      tryStep();
    std::vector<TensorId> outputs{chain.back()};
    if (TensorId other = chain[between(1, std::ssize(chain) - 1)];
        other != chain.back() && chance(40))
      outputs.push_back(other);
    return builder.finish(outputs);
  }

private:
  using Recipe = TensorId (Generator::*)(TensorId);

  /// A recipe draws freely, and is undone if its op is invalid or too large.
  void tryStep() {
    using G = Generator;
    Recipe recipe =
        options.layers
            ? pick<Recipe>({&G::product, &G::product, &G::convolution, &G::convolution,
                            &G::convolution, &G::attention, &G::chained, &G::chained, &G::recurrent,
                            &G::pool, &G::batchNorm, &G::normalisation, &G::softmax, &G::reduction,
                            &G::smooth, &G::binary, &G::view})
            : pick<Recipe>(
                  {&G::smooth,    &G::smooth,    &G::binary,      &G::binary,       &G::binary,
                   &G::jumping,   &G::masked,    &G::integers,    &G::view,         &G::view,
                   &G::view,      &G::copy,      &G::copy,        &G::indexed,      &G::source,
                   &G::product,   &G::product,   &G::convolution, &G::convolution,  &G::attention,
                   &G::recurrent, &G::reduction, &G::reduction,   &G::scan,         &G::softmax,
                   &G::pool,      &G::resample,  &G::batchNorm,   &G::normalisation});
    Graph before = builder.graph;
    try {
      TensorId result = (this->*recipe)(chance(85) ? chain.back() : pick(chain));
      for (const GraphTensor &tensor : builder.graph.tensors)
        need(ref::elementsOf(tensor.shape) <= 4 * options.mostElements && tensor.shape.size() <= 6);
      need(ref::elementsOf(shapeOf(result)) <= 2 * options.mostElements);
      need(ref::workAsWritten(builder.graph).flops <=
           kMostFlopsPerElement * double(options.mostElements));
      chain.push_back(result);
    } catch (const InputError &) {
      builder.graph = before;
      exact.erase(exact.lower_bound(static_cast<TensorId>(before.tensors.size())), exact.end());
    }
  }

  static void need(bool condition) {
    if (!condition)
      throw InputError("this draw does not fit");
  }

  int64_t between(int64_t low, int64_t high) {
    need(low <= high);
    return low + static_cast<int64_t>(engine() % static_cast<uint64_t>(high - low + 1));
  }
  bool chance(int percent) { return between(0, 99) < percent; }
  template <typename Value>
  Value pick(const std::vector<Value> &choices) {
    return choices[between(0, std::ssize(choices) - 1)];
  }
  template <typename Value>
  Value pick(std::initializer_list<Value> choices) {
    return pick(std::vector(choices));
  }
  std::string name(const Names &choices) { return pick(choices); }

  /// Small, or near a size at which a tile ends.
  int64_t extent() {
    if (chance(options.layers ? 25 : 60))
      return between(1, 9);
    if (options.layers && chance(35))
      return between(10, 50) * pick({1, 1, 2, 4});
    return pick({16, 16, 24, 32, 32, 48, 64, 64, 96, 128, 256, 1024}) + pick({0, 0, 0, -1, 1, 4});
  }
  Shape list(size_t count, int64_t low, int64_t high) {
    Shape values(count);
    std::ranges::generate(values, [&] { return between(low, high); });
    return values;
  }
  int64_t divisorOf(int64_t number) {
    int64_t divisor = between(1, std::max<int64_t>(number, 1));
    while (number % divisor != 0)
      --divisor;
    return divisor;
  }

  Shape shapeOf(TensorId x) const { return builder.type(x).shape; }
  int64_t rankOf(TensorId x) const { return std::ssize(shapeOf(x)); }
  int64_t axisOf(TensorId x) { return between(0, rankOf(x) - 1); }
  Shape axesOf(TensorId x) {
    std::set<int64_t> axes{axisOf(x)};
    while (chance(35))
      axes.insert(axisOf(x));
    return {axes.begin(), axes.end()};
  }

  TensorId exactly(TensorId x, bool isExact = true) {
    if (isExact)
      exact.insert(x);
    return x;
  }
  TensorId input(const Shape &shape) { return exactly(builder.input(shape, floatType)); }
  TensorId integerInput(const Shape &shape, DType type, int64_t low, int64_t end) {
    return exactly(
        builder.input(shape, type, {Initializer::Kind::Uniform, double(low), double(end)}));
  }
  TensorId held(Role role, GraphTensor type, Initializer initializer) {
    return exactly(
        builder.port(concat("p", builder.graph.ports.size()), role, std::move(type), initializer));
  }
  TensorId weight(const Shape &shape, int64_t fanIn = 1) {
    double bound = 1 / std::sqrt(double(std::max<int64_t>(fanIn, 1)));
    return held(Role::Parameter, {floatType, shape}, {Initializer::Kind::Uniform, -bound, bound});
  }
  TensorId maybeWeight(const Shape &shape) { return chance(65) ? weight(shape) : -1; }

  /// An op that only moves or selects the elements of `x`.
  TensorId moved(const std::string &kind, TensorId x, const Json &attributes) {
    return exactly(builder.op(kind, {x}, attributes), exact.contains(x));
  }
  TensorId asFloat(TensorId x) {
    return builder.op("elementwise", {x},
                      {{"fn", "copy"}, {"scalars", {nullptr}}, {"dtype", nameOf(floatType)}});
  }
  Shape broadcastableTo(Shape shape) {
    if (chance(40))
      return shape;
    shape.erase(shape.begin(), shape.begin() + (chance(50) ? 0 : between(0, std::ssize(shape))));
    for (int64_t &size : shape)
      size = chance(40) ? 1 : size;
    return shape;
  }
  /// Reshaped, if need be, by merging and splitting dimensions.
  TensorId withRank(TensorId x, int64_t rank) {
    Shape shape = shapeOf(x);
    if (std::ssize(shape) == rank)
      return x;
    while (std::ssize(shape) > rank) {
      auto merged = shape.begin() + between(0, std::ssize(shape) - 2);
      merged[0] *= merged[1];
      shape.erase(merged + 1);
    }
    shape.resize(std::max<size_t>(shape.size(), 1), 1);
    while (std::ssize(shape) < rank) {
      auto split = chance(60) ? std::ranges::max_element(shape) : shape.begin();
      int64_t factor = divisorOf(*split);
      *split /= factor;
      shape.insert(split, factor);
    }
    return moved("reshape", x, {{"shape", shape}});
  }
  TensorId withRank(TensorId x, int64_t least, int64_t most) {
    return rankOf(x) >= least && rankOf(x) <= most ? x : withRank(x, between(least, most));
  }

  TensorId smooth(TensorId x) {
    switch (between(0, 5)) {
    case 0:
      return exactly(builder.apply(name({"relu", "relu", "neg", "abs"}), {x}), exact.contains(x));
    case 1:
      return builder.apply(name({"log", "log2", "log1p", "sqrt", "rsqrt", "reciprocal"}),
                           {builder.apply("add", {builder.apply("abs", {x})}, {1.5})});
    case 2:
      return builder.apply(name({"exp", "exp2", "expm1", "sin", "cos"}),
                           {builder.apply("clamp", {x}, {-4, 2.5})});
    case 3:
      if (chance(50))
        return builder.apply("leaky_relu", {x}, {0.1});
      return chance(50) ? builder.apply("elu", {x}, {1.5, 1.05, 0.5})
                        : builder.apply("softplus", {x}, {2, 20});
    default:
      return builder.apply(name({"atan", "tanh", "erf", "sigmoid", "gelu", "gelu_tanh", "silu",
                                 "mish", "hardsigmoid", "hardswish", "log_sigmoid"}),
                           {x});
    }
  }

  TensorId binary(TensorId x) {
    std::string fn = name({"add", "add", "sub", "mul", "mul", "div", "maximum", "minimum"});
    if (chance(25))
      return chance(20) ? builder.apply("pow", {x}, {pick({2, 3})})
                        : builder.apply(fn, {x}, {pick({0.3, -2.0, 0.125})});
    TensorId other = chance(50) ? pick(chain) : weight(broadcastableTo(shapeOf(x)));
    if (fn == "div")
      return builder.apply(fn, {x, builder.apply("add", {builder.apply("abs", {other})}, {0.5})});
    need(other != x || fn != "sub");
    return chance(70) ? builder.apply(fn, {x, other}) : builder.apply(fn, {other, x});
  }

  TensorId jumping(TensorId x) {
    need(exact.contains(x));
    if (chance(15))
      return asFloat(builder.op(
          "reduction", {x},
          {{"fn", name({"argmax", "argmin"})}, {"axes", axesOf(x)}, {"keepdim", chance(50)}}));
    if (chance(30))
      return builder.apply(name({"floor_div", "trunc_div", "remainder", "fmod"}), {x},
                           {pick({0.25, -0.5})});
    if (chance(20))
      return builder.apply("atan2", {x, input(broadcastableTo(shapeOf(x)))});
    return builder.apply(
        name({"sign", "floor", "ceil", "trunc", "round", "tan", "log", "sqrt", "reciprocal"}), {x});
  }

  /// A constant Bool that is true on one side of a diagonal.
  TensorId triangularMask(int64_t rows, int64_t columns) {
    size_t first = builder.graph.ops.size();
    TensorId ones = builder.op("fill", {}, {{"shape", Shape{rows, columns}}, {"value", 1}});
    TensorId half = builder.op("triangle", {ones},
                               {{"fn", name({"lower", "upper"})}, {"diagonal", between(-1, 1)}});
    builder.graph.ops[first].setup = builder.graph.ops[first + 1].setup = true;
    return builder.apply(name({"eq", "ne"}), {half}, {0});
  }

  TensorId masked(TensorId x) {
    Shape shape = shapeOf(x);
    TensorId mask = 0;
    if (shape.size() >= 2 && chance(40))
      mask = triangularMask(shape.end()[-2], shape.back());
    else if (chance(40))
      mask = integerInput(broadcastableTo(shape), DType::Bool, 0, 2);
    else
      mask = builder.apply(name({"eq", "ne", "lt", "le", "gt", "ge"}),
                           {exact.contains(x) ? x : input(broadcastableTo(shape))}, {0.5});
    if (chance(25))
      mask = chance(50)
                 ? builder.apply("not", {mask})
                 : builder.apply(name({"and", "or", "xor"}),
                                 {mask, builder.apply(name({"isnan", "isinf"}), {input(shape)})});
    if (chance(25))
      return builder.apply("mul", {x, mask});
    if (chance(30))
      return builder.apply("where", {mask, x, weight(broadcastableTo(shape))});
    if (chance(50))
      return builder.apply("relu", {builder.apply("where", {mask, x}, {-HUGE_VAL})});
    return builder.apply("where", {mask, x}, {pick({0.0, -1.5})});
  }

  TensorId integers(TensorId x) {
    auto operand = [&] {
      DType type = pick({DType::I64, DType::I32, DType::I16, DType::I8, DType::U8});
      return integerInput(broadcastableTo(shapeOf(x)), type, type == DType::U8 ? 0 : -20, 20);
    };
    TensorId a = operand(), b = operand();
    std::string fn = name({"add", "sub", "mul", "floor_div", "trunc_div", "remainder", "fmod",
                           "maximum", "and", "or", "xor", "lt"});
    if (fn.ends_with("div") || fn == "remainder" || fn == "fmod")
      b = builder.apply("or", {b}, {1});
    TensorId result = builder.apply(fn, {a, b});
    if (rankOf(result) > 0 && chance(40))
      result = chance(50) ? builder.op("cumulative", {result},
                                       {{"fn", name({"sum", "max"})}, {"axis", axisOf(result)}})
                          : builder.op("reduction", {result},
                                       {{"fn", name({"sum", "max", "min", "argmax"})},
                                        {"axes", axesOf(result)},
                                        {"keepdim", true}});
    return builder.apply("add", {x, builder.apply("mul", {asFloat(result)}, {0x1p-7})});
  }

  TensorId view(TensorId x) {
    Shape shape = shapeOf(x);
    switch (between(0, 7)) {
    case 0:
    case 1:
      return withRank(withRank(x, between(1, 3)), between(1, 5));
    case 2:
    case 3: {
      int64_t axis = axisOf(x), start = chance(40) ? 0 : between(0, shape[axis] - 1);
      return moved("slice", x,
                   {{"axis", axis},
                    {"start", start},
                    {"end", between(start + !chance(3), shape[axis])},
                    {"step", pick({1, 1, 2, 3})}});
    }
    case 4:
      if (chance(50)) {
        int64_t axis = axisOf(x);
        return moved("unfold", x,
                     {{"axis", axis},
                      {"size", between(1, std::min<int64_t>(shape[axis], 5))},
                      {"step", between(1, 3)}});
      }
      std::ranges::replace(shape, 1, between(2, 5));
      shape.insert(shape.begin(), between(1, 3));
      return moved("broadcast", x, {{"shape", shape}});
    default: {
      Shape order;
      for (int64_t d = 0; d < rankOf(x); ++d)
        order.insert(order.begin() + between(0, d), d);
      return moved("permute", x, {{"order", order}});
    }
    }
  }

  TensorId copy(TensorId x) {
    switch (between(0, 4)) {
    case 0:
      return moved("flip", x, {{"axes", axesOf(x)}});
    case 1:
      return moved("triangle", x, {{"fn", name({"lower", "upper"})}, {"diagonal", between(-2, 2)}});
    case 2: {
      size_t padded = between(1, std::min<int64_t>(rankOf(x), 3));
      return moved("pad", x,
                   {{"fn", name({"constant", "constant", "reflect", "replicate", "circular"})},
                    {"before", list(padded, 0, 2)},
                    {"after", list(padded, 0, 3)},
                    {"value", pick({0.0, 1.5})}});
    }
    default: {
      int64_t axis = axisOf(x);
      Shape shape = shapeOf(x);
      shape[axis] = chance(5) ? 0 : extent();
      std::vector<TensorId> parts{x};
      for (int64_t more = between(1, 2); more > 0; --more) {
        TensorId part = chance(50) ? pick(chain) : input(shape);
        parts.insert(parts.begin() + between(0, std::ssize(parts)), part);
      }
      return builder.op("cat", parts, {{"axis", axis}});
    }
    }
  }

  TensorId indexed(TensorId x) {
    int64_t axis = axisOf(x), size = shapeOf(x)[axis];
    need(size > 0);
    bool gathers = chance(50);
    Shape shape = gathers ? shapeOf(x) : list(between(0, 2), 1, 6);
    if (gathers)
      shape[axis] = extent();
    TensorId indices = integerInput(shape, pick({DType::I64, DType::I32}), -size, size);
    return builder.op(gathers ? "gather" : "take", {x, indices}, {{"axis", axis}});
  }

  TensorId source(TensorId x) {
    need(rankOf(x) > 0);
    int64_t length = shapeOf(x).back();
    if (chance(40))
      return builder.apply("add", {x, builder.op("iota", {},
                                                 {{"length", length},
                                                  {"start", -1},
                                                  {"step", 0x1p-5},
                                                  {"dtype", nameOf(floatType)}})});
    if (length <= 16 && chance(50))
      return builder.apply("mul", {x, builder.op("literal", {},
                                                 {{"shape", Shape{length}},
                                                  {"values", list(length, -3, 3)},
                                                  {"dtype", nameOf(floatType)}})});
    TensorId seed = held(Role::State, {DType::I64, {}}, {});
    builder.update(seed, builder.apply("add", {seed}, {1}));
    TensorId noise = builder.op(
        "random", {seed},
        {{"fn", name({"uniform", "normal"})}, {"shape", shapeOf(x)}, {"stream", between(0, 3)}});
    return builder.apply("mul", {x, asFloat(noise)});
  }

  TensorId product(TensorId x) {
    x = withRank(x, 2, 5);
    Shape shape = shapeOf(x);
    int64_t k = shape.back(), n = extent();
    if (chance(45))
      return builder.op("linear", {x, weight({n, k}, k), maybeWeight({n})});
    if (chance(20)) {
      Shape order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order.end()[-2], order.back());
      TensorId transposed = moved("permute", x, {{"order", order}});
      return builder.apply("div", {builder.op("matmul", {x, transposed})},
                           {std::max<int64_t>(k, 1)});
    }
    Shape other = broadcastableTo({shape.begin(), shape.end() - 2});
    bool onTheLeft = chance(25);
    k = onTheLeft ? shape.end()[-2] : k;
    other.insert(other.end(), {onTheLeft ? n : k, onTheLeft ? k : n});
    TensorId matrix = weight(other, k);
    return onTheLeft ? builder.op("matmul", {matrix, x}) : builder.op("matmul", {x, matrix});
  }

  TensorId convolution(TensorId x) {
    x = withRank(x, 3, 5);
    size_t spatial = rankOf(x) - 2;
    int64_t channels = shapeOf(x)[1];
    int64_t groups = chance(70)   ? 1
                     : chance(50) ? std::max<int64_t>(channels, 1)
                                  : divisorOf(channels);
    int64_t outputs = groups > 1 ? between(1, 3) : extent();
    bool transposed = chance(35);
    Shape shape = list(spatial, 1, pick({1, 3, 3, 5})),
          stride = list(spatial, 1, pick({1, 1, 2, 3}));
    int64_t fanIn = ref::elementsOf(shape) * channels / groups;
    shape.insert(shape.begin(), {transposed ? channels : groups * outputs,
                                 transposed ? outputs : channels / groups});
    Json attributes = {{"stride", stride},
                       {"padding", list(spatial, 0, pick({0, 1, 2}))},
                       {"dilation", list(spatial, 1, pick({1, 1, 1, 3}))},
                       {"groups", groups}};
    for (size_t d = 0; transposed && d < spatial; ++d)
      attributes["output_padding"].push_back(between(0, stride[d] - 1));
    return builder.op(transposed ? "conv_transpose" : "conv",
                      {x, weight(shape, fanIn), maybeWeight({groups * outputs})}, attributes);
  }

  TensorId attention(TensorId x) {
    x = withRank(x, 4);
    Shape rows = shapeOf(x);
    int64_t groups = chance(70) ? rows[1] : divisorOf(rows[1]),
            keys = chance(50) ? rows[2] : extent();
    need(rows[0] * rows[1] * rows[2] * keys <= 8 * options.mostElements);
    TensorId key = input({rows[0], groups, keys, rows[3]});
    TensorId value = input({rows[0], groups, keys, chance(60) ? rows[3] : extent()});
    Shape maskShape = broadcastableTo({rows[0], rows[1], rows[2], keys});
    TensorId mask = chance(60)   ? -1
                    : chance(50) ? input(maskShape)
                                 : integerInput(maskShape, DType::Bool, 0, 2);
    return builder.op("attention", {builder.apply("tanh", {x}), key, value, mask},
                      {{"causal", mask < 0 && chance(50)}});
  }

  /// Two products with work on the scores between them, as attention is written by hand.
  TensorId chained(TensorId x) {
    x = withRank(x, 2, 4);
    Shape keys = shapeOf(x), order(keys.size());
    int64_t rows = keys.end()[-2], features = keys.back();
    keys.end()[-2] = chance(60) ? rows : extent();
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.end()[-2], order.back());
    TensorId key = keys == shapeOf(x) && chance(30) ? x : input(keys);
    TensorId scores = builder.op(
        "matmul", {builder.apply("tanh", {x}), moved("permute", key, {{"order", order}})});
    scores =
        builder.apply("mul", {scores}, {1 / std::sqrt(double(std::max<int64_t>(features, 1)))});
    bool normalises = chance(40);
    // Softmax of a row that is all masked is NaN.
    if (chance(50))
      scores = builder.apply("where", {triangularMask(rows, keys.end()[-2]), scores},
                             {normalises ? -1e4 : -HUGE_VAL});
    if (normalises)
      scores = builder.op("softmax", {scores}, {{"axis", -1}, {"log", false}});
    else
      scores = builder.apply(name({"relu", "relu", "sigmoid"}), {scores});
    keys.back() = chance(60) ? features : extent();
    return builder.op("matmul", {scores, input(keys)});
  }

  TensorId recurrent(TensorId x) {
    x = withRank(x, 3);
    Shape shape = shapeOf(x);
    std::string fn = name({"gru", "gru", "lstm", "lstm", "tanh", "relu"});
    bool biased = chance(80), batchFirst = chance(40);
    need(shape[batchFirst] <= 9);
    int64_t width = extent(), layers = between(1, 2), directions = pick({1, 1, 2});
    int64_t gates = width * (fn == "lstm" ? 4 : fn == "gru" ? 3 : 1);
    Shape state{layers * directions, shape[!batchFirst], width};
    std::vector<TensorId> operands{x, input(state), fn == "lstm" ? input(state) : -1};
    for (int64_t pass = 0; pass < state[0]; ++pass) {
      int64_t features = pass < directions ? shape[2] : directions * width;
      operands.insert(operands.end(),
                      {weight({gates, features}, features), weight({gates, width}, width)});
      if (biased)
        operands.insert(operands.end(), {weight({gates}, width), weight({gates}, width)});
    }
    return pick(builder.ops("rnn", operands,
                            {{"fn", fn},
                             {"bias", biased},
                             {"bidirectional", directions == 2},
                             {"batch_first", batchFirst}}));
  }

  TensorId reduction(TensorId x) {
    std::string fn = name(
        {"sum", "sum", "mean", "mean", "max", "min", "logsumexp", "norm", "var", "std", "prod"});
    Json attributes = {
        {"fn", fn}, {"axes", axesOf(x)}, {"keepdim", chance(50)}, {"correction", between(0, 1)}};
    if (fn == "norm" && ref::elementsOf(shapeOf(x)) > 0)
      attributes["p"] = pick({2.0, 2.0, 1.0, 3.0, HUGE_VAL, -HUGE_VAL});
    return builder.op("reduction", {fn == "prod" ? nearOne(x) : x}, attributes);
  }

  TensorId nearOne(TensorId x) {
    return builder.apply("add", {builder.apply("mul", {builder.apply("tanh", {x})}, {0x1p-10})},
                         {1});
  }

  TensorId scan(TensorId x) {
    std::string fn = name({"sum", "sum", "prod", "max", "min"});
    return builder.op("cumulative", {fn == "prod" ? nearOne(x) : x},
                      {{"fn", fn}, {"axis", axisOf(x)}});
  }

  TensorId softmax(TensorId x) {
    return builder.op("softmax", {x}, {{"axis", axisOf(x)}, {"log", chance(30)}});
  }

  TensorId pool(TensorId x) {
    x = withRank(x, 3, 5);
    size_t spatial = rankOf(x) - 2;
    std::string fn = name({"max", "avg"});
    if (chance(25))
      return builder.op("adaptive_pool", {x},
                        {{"fn", fn}, {"size", list(spatial, 1, pick({1, 7}))}});
    Shape window = list(spatial, 1, 4), padding;
    bool padded = chance(50);
    for (int64_t size : window)
      padding.push_back(padded ? between(0, size / 2) : 0);
    return builder.op("pool", {x},
                      {{"fn", fn},
                       {"window", window},
                       {"stride", chance(50) ? window : list(spatial, 1, 3)},
                       {"padding", padding},
                       {"dilation", list(spatial, 1, fn == "max" && !padded ? 2 : 1)},
                       {"ceil_mode", chance(30)},
                       {"count_include_pad", chance(60)},
                       {"divisor", fn == "avg" && chance(10) ? 3 : 0}});
  }

  TensorId resample(TensorId x) {
    x = withRank(x, 3, 5);
    std::string fn = name({"nearest", "nearest_exact", "linear", "linear"});
    Json attributes = {{"fn", fn},
                       {"size", list(rankOf(x) - 2, 1, 12)},
                       {"align_corners", fn == "linear" && chance(40)}};
    for (int64_t d = 2, scaled = chance(40); scaled && d < rankOf(x); ++d) {
      double scale = pick({2.0, 2.0, 0.5, 1.7});
      attributes["scales"].push_back(scale);
      attributes["size"][d - 2] = static_cast<int64_t>(double(shapeOf(x)[d]) * scale);
    }
    return builder.op("interpolate", {x}, attributes);
  }

  TensorId batchNorm(TensorId x) {
    x = withRank(x, 2, 5);
    Shape channels{shapeOf(x)[1]};
    bool training = chance(70), tracked = !training || chance(80);
    need(ref::elementsOf(shapeOf(x)) >= kFewestToNormalise * std::max<int64_t>(channels[0], 1));
    auto state = [&](double value) {
      return tracked
                 ? held(Role::State, {floatType, channels}, {Initializer::Kind::Constant, value})
                 : -1;
    };
    std::vector<TensorId> operands{x, maybeWeight(channels), maybeWeight(channels), state(0),
                                   state(1)};
    std::vector<TensorId> results = builder.ops("batch_norm", operands, {{"training", training}});
    for (size_t i = 1; i < results.size(); ++i)
      builder.update(operands[2 + i], results[i]);
    return results[0];
  }

  TensorId normalisation(TensorId x) {
    x = withRank(x, 2, 6);
    Shape shape = shapeOf(x);
    if (chance(50)) {
      int64_t groups = divisorOf(shape[1]);
      need(ref::elementsOf({shape.begin() + 1, shape.end()}) >= kFewestToNormalise * groups);
      return builder.op("group_norm", {x, maybeWeight({shape[1]}), maybeWeight({shape[1]})},
                        {{"groups", groups}});
    }
    int64_t axis = chance(70) ? rankOf(x) - 1 : axisOf(x);
    Shape row(shape.begin() + axis, shape.end());
    need(ref::elementsOf(row) >= kFewestToNormalise);
    return builder.op("layer_norm", {x, maybeWeight(row), maybeWeight(row)},
                      {{"axis", axis}, {"rms", chance(30)}});
  }

  /// Fewer values are too often nearly equal, and then their rounding decides the result.
  static constexpr int64_t kFewestToNormalise = 4;
  /// Bounds the simulator's time.
  static constexpr double kMostFlopsPerElement = 1000;

  std::mt19937_64 engine;
  RandomOptions options;
  DType floatType;
  GraphBuilder builder;
  /// The result of each step.
  std::vector<TensorId> chain;
  /// Tensors that hold the same values in every arithmetic.
  std::set<TensorId> exact;
};

} // namespace

Graph randomGraph(uint64_t seed, const RandomOptions &options) {
  return Generator(seed, options).generate();
}

Axes randomAxes(uint64_t seed, const Axes &own, const std::function<bool(const Axes &)> &fits) {
  constexpr int kMostDraws = 2000;
  std::mt19937_64 engine(seed);
  auto upTo = [&](int64_t most) { return 1 + static_cast<int64_t>(engine() % most); };
  for (int draw = 0; draw < kMostDraws; ++draw) {
    Axes axes;
    for (const auto &[name, value] : own) {
      std::array choices{upTo(3), upTo(9), upTo(70), upTo(300), 4 * upTo(40), int64_t{4} << upTo(6),
                         value};
      axes[name] =
          std::min(choices.at(engine() % choices.size()), value <= 16 ? value + 2 : 2 * value);
    }
    if (fits(axes))
      return axes;
  }
  throw InputError("found no small axes at which the problem is valid");
}

ref::HostTensors specialInputs(const Graph &graph, uint64_t seed, bool nonFinite) {
  std::vector<double> values{0.0, -0.0, 1, -1, 0.5, 0.5, 2.5};
  if (nonFinite)
    values = {HUGE_VAL, -HUGE_VAL, NAN};
  std::mt19937_64 engine(seed);
  ref::HostTensors inputs = ref::generateInputs(graph, {ref::Distribution::Signed, seed});
  for (const Port &port : graph.ports) {
    if (port.role != Role::Input || !isFloat(inputs[port.name].dtype))
      continue;
    ref::HostTensor &tensor = inputs[port.name];
    int64_t count = std::min(tensor.elements(), nonFinite ? 2 : 1 + tensor.elements() / 4);
    for (; count > 0; --count) {
      auto index = static_cast<int64_t>(engine() % tensor.elements());
      tensor.store(index, {&values[engine() % values.size()], 1});
    }
  }
  return inputs;
}

} // namespace kix::test
