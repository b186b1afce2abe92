// PTX as written. Names point into the text.
#pragma once

#include "kix/Sim/Module.h"
#include "kix/Support/Error.h"

namespace kix::sim::ptx {

template <typename... Parts>
[[noreturn]] void failAt(int line, const Parts &...parts) {
  throw InputError("kernel.ptx:", line, ": ", parts...);
}

struct Expression {
  enum Kind : uint8_t {
    Name, ///< `value` is an offset.
    Integer,
    Single, ///< `value` holds the bits.
    Double,
    Vector,  ///< {a, b}
    Address, ///< [a + 4], or [map, {x, y}]
    Pair,    ///< a | b
    List,    ///< (a, b)
  };
  Kind kind = Name;
  bool negated = false;    ///< !predicate, or -operand in a vmad.
  bool isUnsigned = false; ///< Of an integer.
  std::string_view name;
  uint64_t value = 0;
  std::vector<Expression> items;
};

struct Declaration {
  std::string_view name;
  int line = 0;
  bool isRegister = false;
  Space space = Space::Generic;
  Type type = Type::None;
  uint32_t alignment = 1;
  uint64_t bytes = 0;
  bool isUnsized = false; ///< name[]
  uint64_t range = 0;     ///< name<range>
  std::vector<Expression> initial;
};

struct Statement {
  enum Kind : uint8_t { Instruction, Label, BranchTargets, Declare, Block };
  Kind kind = Instruction;
  int line = 0;
  std::string_view name; ///< The opcode, or the label.
  std::optional<Expression> guard;
  std::vector<Expression> operands;
  std::vector<Declaration> declarations;
  std::vector<Statement> body;
};

struct Function {
  bool isEntry = false;
  bool isDefined = false;
  /// Its name, line and launch directives.
  Kernel header;
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  std::vector<Statement> body;
};

struct File {
  std::vector<Declaration> variables;
  std::vector<Function> functions;
};

File parse(std::string_view text, int firstLine = 1);

/// The PTX that stands for an instruction, if the executor does not know it.
std::optional<std::string> expand(const Statement &statement);
/// An operand as text.
std::string spell(const Expression &expression);

std::vector<std::string_view> split(std::string_view text, char separator);

/// "u32" without its dot.
std::optional<Type> parseType(std::string_view name);

/// A literal's bits as a value of `type`.
uint64_t literalBits(const Expression &literal, Type type);

/// Fills in what `instruction.form` says, and returns a letter for each operand that it takes (see
/// Opcodes.cpp).
std::string decodeOpcode(Instruction &instruction);

inline bool endsBlock(const Instruction &in) { return in.op >= Op::Bra && in.op <= Op::Trap; }

/// Ranks the instructions, and gives the registers their slots.
void layOut(Kernel &kernel);

} // namespace kix::sim::ptx
