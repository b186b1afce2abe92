#include "Decoder.h"

#include "../Execute/Handlers.h"
#include "kix/Sim/Windows.h"

namespace kix::sim::ptx {
namespace {

constexpr size_t kMaxInstructions = 1 << 20;
/// Counted after inlining, which can multiply those that emit nothing.
constexpr size_t kMaxStatements = 1 << 21;
constexpr size_t kMaxCallDepth = 64;
/// Recursion is inlined until one level of it would have more calls than this.
constexpr double kMaxRecursiveCalls = 1024;
constexpr uint64_t kMaxStorageBytes = 512 << 10;

std::optional<std::pair<Special, uint32_t>> parseSpecial(std::string_view name) {
  // clang-format off
  /// In the order of Special.
  static constexpr std::string_view names[] = {
      "%tid", "%ntid", "%ctaid", "%nctaid", "%clusterid", "%nclusterid", "%cluster_ctaid",
      "%cluster_nctaid", "%cluster_ctarank", "%cluster_nctarank", "%is_explicit_cluster", "%laneid",
      "%warpid", "%nwarpid", "%smid", "%nsmid", "%gridid", "%lanemask_eq", "%lanemask_le",
      "%lanemask_lt", "%lanemask_ge", "%lanemask_gt", "%dynamic_smem_size", "%total_smem_size",
      "%aggr_smem_size"};
  // clang-format on
  bool hasAxis = name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z");
  uint32_t axis = hasAxis ? name.back() - 'x' : 0;
  const auto *found = std::ranges::find(names, name.substr(0, name.size() - (hasAxis ? 2 : 0)));
  auto special = static_cast<Special>(found - names);
  if (found == std::end(names) || hasAxis != (special <= Special::ClusterNctaid))
    return std::nullopt;
  return std::pair(special, axis);
}

bool isCall(const Statement &statement) {
  return statement.name == "call" || statement.name == "call.uni";
}

size_t countCalls(const std::vector<Statement> &body) {
  size_t calls = 0;
  for (const Statement &statement : body)
    calls += isCall(statement) + countCalls(statement.body);
  return calls;
}

class KernelDecoder {
public:
  /// `prologue` is PTX that runs before the kernel's own.
  KernelDecoder(Surroundings &module, const Function &entry, std::string prologue = "")
      : module(module), entry(entry), prologue(std::move(prologue)), kernel(entry.header),
        line(entry.header.line) {}

  bool usesGroupScratch() const { return sharedOffsets.contains(&groupScratch); }

  Kernel decode() {
    Symbols parameters;
    for (const Declaration &parameter : entry.parameters) {
      uint32_t offset = place(kernel.parameterBytes, parameter);
      kernel.parameters.push_back({std::string(parameter.name), offset, uint32_t(parameter.bytes)});
      parameters[parameter.name] = {Symbol::Variable, &parameter, Space::Param, offset};
    }
    decodeBody(entry, std::move(parameters));
    if (needsFinalExit())
      emit({.op = Op::Exit, .line = line, .form = "ret"});
    for (Instruction &instruction : kernel.code)
      for (uint32_t &target : instruction.targets)
        target = labels[target];
    kernel.staticSharedBytes = roundUp(kernel.staticSharedBytes, dynamicAlignment);
    layOut(kernel);
    return std::move(kernel);
  }

private:
  struct Scope {
    Symbols symbols;
    /// Declarations such as %r<100>, by prefix.
    std::unordered_map<std::string_view, const Declaration *> ranges;
  };

  /// One inlined call, or the kernel itself.
  struct Frame {
    const Function *function;
    uint32_t returnLabel;
    std::deque<Scope> scopes;
    double copies; ///< About how many like it recursion makes at this depth.
  };

  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    failAt(line, parts...);
  }

  uint32_t place(uint32_t &used, const Declaration &variable) const {
    uint64_t offset = roundUp(used, variable.alignment);
    if (offset + variable.bytes > kMaxStorageBytes)
      failAt(variable.line, "'", variable.name, "' does not fit its state space");
    used = offset + variable.bytes;
    return offset;
  }

  bool needsFinalExit() const {
    auto leavesCode = [&](const Instruction &in) {
      return std::ranges::any_of(
          in.targets, [&](uint32_t label) { return labels[label] == kernel.code.size(); });
    };
    return kernel.code.empty() || !endsBlock(kernel.code.back()) ||
           kernel.code.back().guard.kind != Operand::None ||
           std::ranges::any_of(kernel.code, leavesCode);
  }

  uint32_t newLabel() {
    labels.push_back(0);
    return labels.size() - 1;
  }

  void decodeBody(const Function &function, Symbols parameters) {
    double copies = frames.empty() ? 1 : frames.back().copies;
    if (std::ranges::find(frames, &function, &Frame::function) != frames.end()) {
      copies *= countCalls(frames.back().function->body);
      if (copies > kMaxRecursiveCalls || frames.size() > kMaxCallDepth / 2) {
        Instruction trap{.op = Op::Trap, .line = line, .form = "call"};
        trap.set(Flag::TooDeep);
        return emit(std::move(trap));
      }
    }
    if (frames.size() > kMaxCallDepth)
      fail("calls are nested more than ", kMaxCallDepth, " deep");
    frames.push_back({&function, newLabel(), {Scope{std::move(parameters)}}, copies});
    if (frames.size() == 1 && !prologue.empty())
      decodeExpansion(prologue);
    decodeBlock(function.body);
    labels[frames.back().returnLabel] = kernel.code.size();
    frames.pop_back();
  }

  void decodeBlock(const std::vector<Statement> &body) {
    Scope &scope = frames.back().scopes.emplace_back();
    for (const Statement &statement : body) {
      if (statement.kind != Statement::Label && statement.kind != Statement::BranchTargets)
        continue;
      auto kind = statement.kind == Statement::Label ? Symbol::Label : Symbol::BranchTargets;
      Symbol label{.kind = kind, .value = newLabel(), .statement = &statement};
      if (!scope.symbols.emplace(statement.name, label).second)
        failAt(statement.line, "the label '", statement.name, "' is defined twice");
    }
    for (const Statement &statement : body) {
      line = statement.line;
      if (++module.statements > kMaxStatements)
        fail("with calls inlined, the module has more than ", kMaxStatements, " statements");
      if (statement.kind == Statement::Label)
        labels[scope.symbols[statement.name].value] = kernel.code.size();
      else if (statement.kind == Statement::Block)
        decodeBlock(statement.body);
      else if (statement.kind == Statement::Instruction)
        decodeStatement(statement);
      for (const Declaration &declaration : statement.declarations)
        declare(scope, declaration);
    }
    frames.back().scopes.pop_back();
  }

  void decodeStatement(const Statement &statement) {
    if (isCall(statement))
      return guarded(statement, [&] { decodeCall(statement); });
    if (std::optional<std::string> text = expand(statement))
      return guarded(statement, [&] { decodeExpansion(*text); });
    decodeInstruction(statement);
  }

  /// Lanes whose guard is false branch around what `decode` emits.
  template <typename Decode>
  void guarded(const Statement &statement, Decode decode) {
    uint32_t skip = newLabel();
    if (statement.guard) {
      Operand unless = guardOf(statement);
      unless.negated = !unless.negated;
      emit({.op = Op::Bra, .guard = unless, .targets = {skip}, .line = line, .form = "bra"});
    }
    decode();
    labels[skip] = kernel.code.size();
  }

  void decodeExpansion(const std::string &body) {
    auto &[text, file] = module.expansions.emplace_back();
    text = ".version 0 .func f {" + body + "}";
    file = parse(text, line);
    decodeBlock(file.functions[0].body);
  }

  Symbol newRegister(const Declaration &declaration) {
    Symbol symbol{Symbol::Register, &declaration, Space::Generic, kernel.registerCount};
    kernel.registerCount += declaration.type == Type::B128 ? 2 : 1;
    return symbol;
  }

  void declare(Scope &scope, const Declaration &declaration) {
    Symbol variable{Symbol::Variable, &declaration, declaration.space};
    if (declaration.isRegister && declaration.range) {
      scope.ranges[declaration.name] = &declaration;
      return;
    }
    if (declaration.isRegister) {
      variable = newRegister(declaration);
    } else if (declaration.space == Space::Local || declaration.space == Space::Param) {
      // A call's parameters live in local memory.
      variable.space = Space::Local;
      variable.value = place(kernel.localBytes, declaration);
    } else if (declaration.space == Space::Shared) {
      sharedAddress(declaration);
    } else {
      fail("'", declaration.name, "' must be declared outside any function");
    }
    scope.symbols[declaration.name] = variable;
  }

  std::pair<Special, uint32_t> sharedAddress(const Declaration &variable) {
    if (variable.isUnsized) {
      dynamicAlignment = std::max(dynamicAlignment, variable.alignment);
      return {Special::DynamicShared, 0};
    }
    auto [offset, isNew] = sharedOffsets.try_emplace(&variable);
    if (isNew)
      offset->second = place(kernel.staticSharedBytes, variable);
    return {Special::StaticShared, offset->second};
  }

  const Symbol *find(std::string_view name) {
    size_t prefix = name.find_last_not_of("0123456789") + 1;
    std::deque<Scope> &scopes = frames.back().scopes;
    for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
      if (auto found = scope->symbols.find(name); found != scope->symbols.end())
        return &found->second;
      auto range = scope->ranges.find(name.substr(0, prefix));
      if (range != scope->ranges.end() && prefix < name.size() && name.size() - prefix < 10 &&
          std::stoul(std::string(name.substr(prefix))) < range->second->range)
        return &(scope->symbols[name] = newRegister(*range->second));
    }
    auto found = module.variables.find(name);
    return found == module.variables.end() ? nullptr : &found->second;
  }

  const Symbol &resolve(const Expression &name) {
    if (name.kind != Expression::Name)
      fail("expected a name");
    const Symbol *symbol = find(name.name);
    if (!symbol)
      fail("'", name.name, "' is not declared");
    return *symbol;
  }

  bool isPredicate(const Expression &name) {
    const Symbol *symbol = find(name.name);
    return symbol && symbol->kind == Symbol::Register && symbol->declaration->type == Type::Pred;
  }

  Operand constant(uint64_t bits, Type type) {
    Operand operand{.kind = Operand::Constant, .bytes = uint8_t(bitsOf(type) > 32 ? 8 : 4)};
    operand.value = operand.bytes == 8 ? bits : uint32_t(bits);
    auto [slot, isNew] =
        constantSlots.try_emplace({operand.value, operand.bytes}, kernel.constants.size() / kLanes);
    for (int word = 0; isNew && word < operand.bytes / 4 * kLanes; ++word)
      kernel.constants.push_back(operand.bytes == 8 && word % 2 ? bits >> 32 : bits);
    operand.slot = slot->second;
    return operand;
  }

  Operand preset(std::pair<Special, uint32_t> value, Type type) {
    Operand operand{.kind = type == Type::Pred ? Operand::Predicate : Operand::Register,
                    .bytes = uint8_t(bitsOf(type) > 32 ? 8 : 4)};
    for (const Preset &known : kernel.presets)
      if (std::pair(known.special, known.detail) == value && known.target.kind == operand.kind &&
          known.target.bytes == operand.bytes)
        return known.target;
    operand.id = kernel.registerCount++;
    kernel.presets.push_back({operand, value.first, value.second});
    return operand;
  }

  /// A literal, a register or a variable's address, as a value of `type`.
  Operand operand(const Expression &expression, Type type) {
    if (expression.kind == Expression::List && expression.items.size() == 1)
      return operand(expression.items[0], type);
    if (expression.kind > Expression::Double)
      fail("expected a register or a constant");
    if (expression.negated && expression.kind == Expression::Name && !isPredicate(expression))
      fail("only a predicate can be negated");
    if (expression.kind != Expression::Name) {
      uint64_t bits = literalBits(expression, type);
      return constant(type == Type::Pred ? (bits != 0) != expression.negated : bits, type);
    }
    if (expression.name == "%envreg1" || expression.name == "%envreg2")
      return constant(module.workspace >> (expression.name.back() == '1' ? 32 : 0), type);
    if (expression.name == "%reserved_smem_offset_1")
      return preset(sharedAddress(groupScratch), type);
    if (auto special = parseSpecial(expression.name))
      return preset(*special, type);
    const Symbol &symbol = resolve(expression);
    if (symbol.kind == Symbol::Variable && symbol.space == Space::Shared) {
      auto [special, offset] = sharedAddress(*symbol.declaration);
      return preset({special, offset + expression.value}, type);
    }
    if (symbol.kind == Symbol::Variable)
      return constant(symbol.value + expression.value, type);
    if (symbol.kind != Symbol::Register || expression.value != 0)
      fail("'", expression.name, "' cannot be used in this way");
    Type declared = symbol.declaration->type;
    return {.kind = declared == Type::Pred ? Operand::Predicate : Operand::Register,
            .negated = expression.negated,
            .bytes = uint8_t(bitsOf(declared) > 32 ? 8 : 4),
            .id = uint32_t(symbol.value)};
  }

  void append(std::vector<Operand> &list, const Expression &expression, Type type, bool isResult) {
    if (isResult && expression.name == "_")
      return list.push_back({});
    Operand value = operand(expression, type);
    const Symbol *symbol = expression.kind == Expression::Name ? find(expression.name) : nullptr;
    if (isResult && (!symbol || symbol->kind != Symbol::Register))
      fail("a result must be a register");
    if (value.isVariable() && (value.kind == Operand::Predicate) != (type == Type::Pred))
      fail("'", expression.name, type == Type::Pred ? "' must" : "' must not", " be a predicate");
    list.push_back(value);
    if (symbol && symbol->kind == Symbol::Register && symbol->declaration->type == Type::B128) {
      ++value.id;
      list.push_back(value);
    }
  }

  void appendVector(std::vector<Operand> &list, const Expression &vector, Type type,
                    bool isResult) {
    if (vector.kind != Expression::Vector)
      return append(list, vector, type, isResult);
    for (const Expression &item : vector.items)
      append(list, item, type, isResult);
  }

  void appendAddress(Instruction &in, const Expression &brackets, bool hasCoordinates) {
    if (brackets.kind != Expression::Address || brackets.items.size() != 1U + hasCoordinates)
      fail("expected ", hasCoordinates ? "[map, {coordinates}]" : "an address in brackets");
    Expression base = brackets.items[0];
    auto offset = static_cast<int64_t>(std::exchange(base.value, 0));
    const Symbol *symbol = base.kind == Expression::Name ? &resolve(base) : nullptr;
    if (symbol && symbol->kind == Symbol::Variable) {
      if (hasCoordinates)
        offset += windowOf(symbol->space);
      else if (in.space == Space::Generic || in.space == Space::Param)
        in.space = symbol->space;
    }
    std::vector<Operand> bases;
    append(bases, base, Type::B64, false);
    in.addresses.push_back({bases[0], offset});
    if (!hasCoordinates)
      return;
    appendVector(in.sources, brackets.items[1], Type::S32, false);
    if (in.sources.size() != in.count)
      fail("'", in.form, "' takes ", +in.count, " coordinates");
  }

  void appendTargets(Instruction &in, const Expression &name) {
    const Symbol &symbol = resolve(name);
    if (symbol.kind != (in.op == Op::Brx ? Symbol::BranchTargets : Symbol::Label))
      fail("'", name.name, "' is not a target for ", in.form);
    if (in.op != Op::Brx)
      return in.targets.push_back(symbol.value);
    for (const Expression &label : symbol.statement->operands) {
      const Symbol &target = resolve(label);
      if (target.kind != Symbol::Label)
        fail("'", label.name, "' is not a label");
      in.targets.push_back(target.value);
    }
  }

  void appendOperand(Instruction &in, char letter, const Expression &expression) {
    auto source = [&](Type type) { append(in.sources, expression, type, false); };
    switch (letter) {
    case 'e':
    case 'p': {
      bool isPair = expression.kind == Expression::Pair;
      append(in.results, isPair ? expression.items[0] : expression,
             letter == 'p' ? Type::Pred : Type::B32, true);
      if (isPair)
        append(in.results, expression.items[1], Type::Pred, true);
      return;
    }
    case 'd':
      return append(in.results, expression, in.type, true);
    case 'D':
      return appendVector(in.results, expression, in.type, true);
    case 'S':
      if (in.op == Op::Wgmma && expression.kind != Expression::Vector)
        return source(Type::B64);
      if (in.op == Op::Wgmma)
        in.set(Flag::RegisterA);
      return appendVector(in.sources, expression, in.type, false);
    case 's':
      return source(in.type);
    case 't':
      return source(in.type2);
    case 'x':
      return source(in.mode == Mode::Wide && bitsOf(in.type) == 32 ? Type::B64 : in.type);
    case 'i':
      source(Type::U32);
      if (in.sources.back().kind != Operand::Constant)
        fail("'", in.form, "' needs a constant where it has '", expression.name, "'");
      return;
    case 'u':
      return source(Type::U32);
    case 'w':
      return source(Type::U64);
    case 'q':
      return source(Type::Pred);
    case 'y':
      return in.sources.push_back(operand(expression, Type::U32));
    case 'l':
      return appendTargets(in, expression);
    default:
      return appendAddress(in, expression, letter == 'T');
    }
  }

  /// Turns a move from a clock into a ReadClock.
  static bool readsClock(Instruction &in, const Expression &source) {
    static constexpr std::string_view kClocks[] = {
        "%clock", "%clock_hi", "%clock64", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"};
    if (in.op != Op::Mov || !std::ranges::count(kClocks, source.name))
      return false;
    in.op = Op::ReadClock;
    if (source.name.ends_with("_hi"))
      in.mode = Mode::Hi;
    if (source.name.starts_with("%globaltimer"))
      in.set(Flag::Nanoseconds);
    return true;
  }

  Operand guardOf(const Statement &statement) {
    std::vector<Operand> guard;
    if (statement.guard)
      append(guard, *statement.guard, Type::Pred, false);
    return guard.empty() ? Operand{} : guard[0];
  }

  Operand carryFlag() {
    if (carry.kind == Operand::None)
      carry = {.kind = Operand::Predicate, .id = kernel.registerCount++};
    return carry;
  }

  void decodeInstruction(const Statement &statement) {
    auto [known, isNew] = module.opcodes.try_emplace(statement.name);
    auto &[prototype, letters] = known->second;
    if (isNew) {
      prototype = {.line = line, .form = std::string(statement.name)};
      letters = decodeOpcode(prototype);
    }
    Instruction in = prototype;
    in.line = line;
    in.guard = guardOf(statement);
    size_t given = statement.operands.size();
    size_t required = std::min(letters.find('?'), letters.size());
    if (given < required || given > letters.size() - (required < letters.size()))
      fail("'", in.form, "' cannot take ", given, " operands");
    for (size_t index = 0; index < given; ++index)
      if (!readsClock(in, statement.operands[index]))
        appendOperand(in, letters[index + (index >= required)], statement.operands[index]);
    if (in.op == Op::Addc || in.op == Op::Subc || in.op == Op::Madc)
      in.sources.push_back(carryFlag());
    if (in.has(Flag::CarryOut))
      in.results.push_back(carryFlag());
    if (in.op == Op::Mov && in.results.size() != in.sources.size())
      in.op = in.results.size() == 1 ? Op::Pack : Op::Unpack;
    if (in.form.starts_with("ret") && frames.size() > 1) {
      in.op = Op::Bra;
      in.targets = {frames.back().returnLabel};
    }
    emit(std::move(in));
  }

  /// Lets the callee's names for its parameters or results stand for the caller's variables.
  void bind(Symbols &bound, const std::vector<Declaration> &formal, const Expression *actual) {
    if ((actual ? actual->items.size() : 0) != formal.size())
      fail("the call does not match the function's parameters and results");
    for (size_t index = 0; index < formal.size(); ++index) {
      const Symbol &symbol = resolve(actual->items[index]);
      if (symbol.space != Space::Local || formal[index].isRegister)
        fail("a call must pass .param variables");
      bound[formal[index].name] = symbol;
    }
  }

  void decodeCall(const Statement &call) {
    std::span<const Expression> operands = call.operands;
    const Expression *results = nullptr;
    if (!operands.empty() && operands[0].kind == Expression::List) {
      results = operands.data();
      operands = operands.subspan(1);
    }
    std::string_view name = operands.empty() ? "" : operands[0].name;
    const Expression *arguments = operands.size() > 1 ? &operands[1] : nullptr;
    if (name == "__assertfail")
      return emit({.op = Op::Trap, .line = line, .form = "trap"});
    if (const Symbol *pointer = find(name); pointer && pointer->kind == Symbol::Register)
      return decodeIndirectCall(name, results, operands.size() > 2 ? arguments : nullptr);
    auto callee = module.functions.find(name);
    if (callee == module.functions.end())
      fail("the call's target '", name, "' is not a function that this module defines");
    Symbols bound;
    bind(bound, callee->second->results, results);
    bind(bound, callee->second->parameters, arguments);
    decodeBody(*callee->second, std::move(bound));
  }

  /// Compares the pointer with each function that could take the call, and traps if none is equal.
  void decodeIndirectCall(std::string_view pointer, const Expression *results,
                          const Expression *arguments) {
    auto fits = [&](const std::vector<Declaration> &formal, const Expression *actual) {
      return std::ranges::equal(formal,
                                actual ? std::span(actual->items) : std::span<const Expression>(),
                                [&](const Declaration &parameter, const Expression &item) {
                                  const Declaration *given = resolve(item).declaration;
                                  return given && given->bytes == parameter.bytes;
                                });
    };
    std::string text = ".reg .pred %$chosen;";
    for (const auto &[name, function] : module.functions)
      if (fits(function->results, results) && fits(function->parameters, arguments) &&
          std::ranges::find(frames, function, &Frame::function) == frames.end() &&
          find(name)->kind == Symbol::Variable)
        text += concat("setp.eq.u64 %$chosen, ", pointer, ", ", name, "; @%$chosen call ",
                       results ? spell(*results) + ", " : "", name,
                       arguments ? ", " + spell(*arguments) : "", "; @%$chosen bra $$called;");
    decodeExpansion(text + "trap; $$called:");
  }

  void emit(Instruction in) {
    if (kernel.code.size() == kMaxInstructions)
      fail("the kernel has more than ", kMaxInstructions, " instructions");
    if (std::optional<std::string> problem = checkOperands(in))
      fail("'", in.form, "' ", *problem);
    in.execute = handlerOf(in);
    in.index = kernel.code.size();
    auto note = [](std::vector<uint32_t> &ids, const Operand &operand) {
      if (operand.isVariable())
        ids.push_back(operand.id);
    };
    note(in.reads, in.guard);
    for (const Operand &source : in.sources)
      note(in.reads, source);
    for (const Address &address : in.addresses)
      note(in.reads, address.base);
    for (const Operand &result : in.results)
      note(in.writes, result);
    if (in.op == Op::Wgmma)
      in.reads.insert(in.reads.end(), in.writes.begin(), in.writes.end());
    kernel.code.push_back(std::move(in));
  }

  Surroundings &module;
  const Function &entry;
  std::string prologue;
  Kernel kernel;
  int line;
  std::deque<Frame> frames;
  std::vector<uint32_t> labels; ///< The instruction at each label.
  std::map<const Declaration *, uint32_t> sharedOffsets;
  std::map<std::pair<uint64_t, int>, uint32_t> constantSlots;
  uint32_t dynamicAlignment = 1;
  Operand carry;
  /// What cooperative groups use for tiles of several warps. The card keeps it below kSharedStart.
  const Declaration groupScratch{.name = "the groups' scratch", .alignment = 16, .bytes = 288};
};

} // namespace

Kernel decodeKernel(Surroundings &module, const Function &entry) {
  KernelDecoder decoder(module, entry);
  Kernel kernel = decoder.decode();
  if (!decoder.usesGroupScratch())
    return kernel;
  // Cooperative groups rely on the barriers at its start being zero.
  return KernelDecoder(module, entry, R"(.reg .b32 %$at; mov.u32 %$at, %reserved_smem_offset_1;
      st.shared.v4.b32 [%$at], {0, 0, 0, 0}; st.shared.b32 [%$at+16], 0; bar.sync 0;)")
      .decode();
}

} // namespace kix::sim::ptx
