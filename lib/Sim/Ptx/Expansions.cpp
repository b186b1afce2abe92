// Instructions that the card does not have either: as ptxas does, the simulator rewrites them into
// others. Each expansion is PTX text, whose own registers start with %$.
#include "Syntax.h"

#include <span>

namespace kix::sim::ptx {
namespace {

/// An instruction taken apart, and the text that replaces it.
class Expansion {
public:
  explicit Expansion(const Statement &statement)
      : statement(statement), words(split(statement.name, '.')) {}

  std::string text;

protected:
  template <typename... Parts>
  [[noreturn]] void fail(const Parts &...parts) const {
    failAt(statement.line, "'", statement.name, "' ", parts...);
  }

  template <typename... Parts>
  void emit(const Parts &...parts) {
    text += concat(parts..., ";");
  }

  /// Removes the first of the opcode's words that is one of `choices`. Empty if there is none.
  std::string_view take(std::string_view choices) {
    std::vector<std::string_view> all = split(choices, ' ');
    auto found = std::ranges::find_first_of(words, all);
    if (found == words.end())
      return "";
    std::string_view word = *found;
    words.erase(found);
    return word;
  }

  std::string_view require(std::string_view choices) {
    std::string_view word = take(choices);
    if (word.empty())
      fail("lacks one of the modifiers: ", choices);
    return word;
  }

  void finishOpcode(size_t leastOperands, size_t mostOperands, bool mayNegate = false) const {
    if (!words.empty())
      fail("has the unknown modifier .", words[0]);
    if (statement.operands.size() < leastOperands || statement.operands.size() > mostOperands)
      fail("cannot take ", statement.operands.size(), " operands");
    if (!mayNegate && std::ranges::any_of(statement.operands, &Expression::negated))
      fail("cannot negate an operand");
  }

  const Statement &statement;
  std::vector<std::string_view> words;
};

/// wmma's layouts are opaque. Here a fragment is made of mma's blocks: eight outer indices (rows
/// of A and C, columns of B) by what four lanes hold, with the outer blocks varying fastest.
class Wmma : public Expansion {
public:
  explicit Wmma(const Statement &statement) : Expansion(statement) {
    require("wmma");
    std::string_view action = require("load store mma");
    require("sync");
    take("aligned");
    shape = require("m16n16k16 m8n32k16 m32n8k16 m16n16k8 m8n8k4 m8n8k32 m8n8k128");
    m = std::stoi(shape.substr(1));
    n = std::stoi(shape.substr(shape.find('n') + 1));
    k = std::stoi(shape.substr(shape.find('k') + 1));
    if (action == "mma")
      multiply();
    else
      move(action == "load");
  }

private:
  static constexpr std::string_view kTypes = "f16 bf16 tf32 f32 f64 s8 u8 s4 u4 b1 s32";

  struct Fragment {
    int outer, inner; ///< Extents. An element narrower than a byte counts in whole words.
    int bits;
    int perLane; ///< Neighbouring elements in one block.
    int perRegister;
    std::vector<std::string> registers;

    int elements() const { return outer * inner / kLanes; }
    int perBlock() const { return perLane / perRegister; }
    /// Zeros past the last outer block.
    std::string at(int outerBlock, int innerBlock, int index = 0) const {
      return outerBlock * 8 >= outer
                 ? "0"
                 : registers[(innerBlock * outer / 8 + outerBlock) * perBlock() + index];
    }
  };

  Fragment fragmentOf(char matrix, std::string_view type, const Expression &operand) const {
    bool isSum = matrix > 'b';
    int bits = bitsOf(*parseType(type));
    Fragment fragment{matrix == 'b' ? n : m, isSum ? n : k, bits};
    if (bits < 8)
      fragment = {fragment.outer, k * bits / 32, 32};
    fragment.perRegister = std::max(1, 32 / fragment.bits);
    fragment.perLane = isSum ? 2 : fragment.perRegister;
    if (fragment.inner == 0 || fragment.inner % (4 * fragment.perLane) || (isSum && bits < 16))
      fail("has no fragment of this shape and type");
    for (const Expression &item :
         operand.kind == Expression::Vector ? std::span(operand.items) : std::span(&operand, 1))
      fragment.registers.push_back(spell(item));
    // An f16 input always has eight registers, in which its values repeat.
    int needed = !isSum && type == "f16" ? 8 : fragment.elements() / fragment.perRegister;
    if (std::ssize(fragment.registers) != needed)
      fail("takes ", needed, " registers for matrix ", matrix);
    return fragment;
  }

  void move(bool loads) {
    char matrix = require(loads ? "a b c" : "d")[0];
    bool isOuterMajor = (require("row col") == "row") != (matrix == 'b');
    std::string_view space = take("global shared shared::cta");
    std::string_view type = require(kTypes);
    finishOpcode(2, 3);
    const Expression &address = statement.operands[loads ? 1 : 0];
    if (address.kind != Expression::Address || address.items.size() != 1)
      fail("needs an address in brackets");
    Fragment fragment = fragmentOf(matrix, type, statement.operands[loads ? 0 : 1]);

    emit(".reg .b32 %$lane, %$stride, %$first, %$index, %$value; .reg .b64 %$base, %$address");
    emit("bar.warp.sync -1");
    Expression base = address.items[0];
    auto offset = static_cast<int64_t>(std::exchange(base.value, 0));
    emit("add.s64 %$base, ", spell(base), ", ", offset);
    if (statement.operands.size() == 3)
      emit("div.u32 %$stride, ", spell(statement.operands[2]), ", ",
           fragment.bits / bitsOf(*parseType(type)));
    else
      emit("mov.u32 %$stride, ", isOuterMajor ? fragment.inner : fragment.outer);
    const char *outerStride = isOuterMajor ? "%$stride" : "1";
    const char *innerStride = isOuterMajor ? "1" : "%$stride";
    emit("shr.u32 %$lane, %laneid, 2; mul.lo.u32 %$first, %$lane, ", outerStride);
    emit("and.b32 %$lane, %laneid, 3; mul.lo.u32 %$lane, %$lane, ", fragment.perLane);
    emit("mad.lo.u32 %$first, %$lane, ", innerStride, ", %$first");
    std::string form = concat(space.empty() ? "" : ".", space, ".b", fragment.bits);
    for (int index = 0; index < std::ssize(fragment.registers) * fragment.perRegister; ++index) {
      int block = index % fragment.elements() / fragment.perLane;
      int outerBlocks = fragment.outer / 8;
      emit("mad.lo.u32 %$index, ", block % outerBlocks * 8, ", ", outerStride, ", %$first");
      emit("mad.lo.u32 %$index, ",
           block / outerBlocks * 4 * fragment.perLane + index % fragment.perLane, ", ", innerStride,
           ", %$index");
      emit("mad.wide.u32 %$address, %$index, ", fragment.bits / 8, ", %$base");
      const std::string &holder = fragment.registers[index / fragment.perRegister];
      int position = index % fragment.perRegister * fragment.bits;
      if (position == 0 && loads)
        emit("ld", form, " ", holder, ", [%$address]");
      else if (position == 0)
        emit("st", form, " [%$address], ", holder);
      else if (loads)
        emit("ld", form, " %$value, [%$address]; bfi.b32 ", holder, ", %$value, ", holder, ", ",
             position, ", ", fragment.bits);
      else
        emit("shr.u32 %$value, ", holder, ", ", position, "; st", form, " [%$address], %$value");
    }
    emit("bar.warp.sync -1");
  }

  void multiply() {
    require("row col");
    require("row col");
    std::vector<std::string_view> types;
    for (std::string_view type; !(type = take(kTypes)).empty();)
      types.push_back(type);
    if (types.size() == 2)
      types.insert(types.begin() + 1, 2, "f16");
    if (types.size() != 4)
      fail("names ", types.size(), " types");
    std::string modifiers;
    for (std::string_view choices : {"rn rz rm rp", "satfinite", "xor and", "popc"})
      if (std::string_view word = take(choices); !word.empty())
        modifiers += concat(".", word);
    finishOpcode(4, 4);
    Fragment d = fragmentOf('d', types[0], statement.operands[0]);
    Fragment a = fragmentOf('a', types[1], statement.operands[1]);
    Fragment b = fragmentOf('b', types[2], statement.operands[2]);
    Fragment c = fragmentOf('c', types[3], statement.operands[3]);

    // The sums wait in registers of their own, since D may be C or an input.
    std::string width = types[0] == "f64" ? ".b64" : ".b32";
    emit(".reg ", width, " %$sum<", d.registers.size(), ">, %$unused");
    Fragment sums = d;
    for (size_t index = 0; index < d.registers.size(); ++index)
      sums.registers[index] = concat("%$sum", index);
    int rowBlocks = m == n && m == 8 ? 1 : 2;
    for (int row = 0; row < m / 8; row += rowBlocks) {
      for (int column = 0; column < n / 8; ++column) {
        auto sumOf = [&](const Fragment &fragment, const char *outside) {
          std::string list;
          for (int block = row; block < row + rowBlocks; ++block)
            for (int index = 0; index < fragment.perBlock(); ++index)
              list += "," + (block < m / 8 ? fragment.at(block, column, index) : outside);
          return list.substr(1);
        };
        auto inputOf = [](const Fragment &fragment, int first, int blocks) {
          std::string list;
          for (int step = 0; step < fragment.inner / (4 * fragment.perLane); ++step)
            for (int block = first; block < first + blocks; ++block)
              list += "," + fragment.at(block, step);
          return list.substr(1);
        };
        emit("mma.sync.aligned.m", 8 * rowBlocks, "n8k", k, ".row.col.", types[0], ".", types[1],
             ".", types[2], ".", types[3], modifiers, " {", sumOf(sums, "%$unused"), "}, {",
             inputOf(a, row, rowBlocks), "}, {", inputOf(b, column, 1), "}, {", sumOf(c, "0"), "}");
      }
    }
    for (size_t index = 0; index < d.registers.size(); ++index)
      emit("mov", width, " ", d.registers[index], ", ", sums.registers[index]);
  }

  std::string shape;
  int m = 0, n = 0, k = 0;
};

constexpr std::string_view kVideoOpcodes = "vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2 "
                                           "vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4";

/// Arithmetic on two halves or four bytes.
class Video : public Expansion {
public:
  explicit Video(const Statement &statement) : Expansion(statement) {
    std::string_view name = require(kVideoOpcodes);
    parts = name.back() - '0';
    name = name.substr(1, name.size() - 2);
    bool isSigned = name != "set" && require("u32 s32") == "s32";
    std::string_view typeA = require("u32 s32");
    std::string_view typeB = require("u32 s32");
    std::string_view compare = name == "set" ? require("eq ne lt le gt ge") : "";
    std::string_view second = take("sat add");
    finishOpcode(4, 4);
    auto [d, mask] = selection(0, parts == 2 ? "10" : "3210");
    auto [a, fromA] = selection(1, parts == 2 ? "10" : "3210");
    auto [b, fromB] = selection(2, parts == 2 ? "32" : "7654");
    if (std::ssize(fromA) != parts || std::ssize(fromB) != parts)
      fail("must select ", parts, " parts of each source");
    int bits = 32 / parts;
    emit(".reg .b32 %$a, %$b, %$result; mov.b32 %$result, ", spell(statement.operands[3]));
    for (int part = 0; part < parts; ++part) {
      if (mask.find(char('0' + part)) == std::string::npos)
        continue;
      auto extract = [&](const char *to, std::string_view type, std::string_view from) {
        int index = from[parts - 1 - part] - '0';
        emit("bfe.", type, " ", to, ", ", index < parts ? a : b, ", ", index % parts * bits, ", ",
             bits);
      };
      extract("%$a", typeA, fromA);
      extract("%$b", typeB, fromB);
      if (name == "set")
        emit("set.", compare, ".u32.s32 %$a, %$a, %$b; and.b32 %$a, %$a, 1");
      else if (name == "absdiff")
        emit("sad.s32 %$a, %$a, %$b, 0");
      else if (name == "avrg") // Halves round away from zero.
        emit("add.s32 %$a, %$a, %$b; shr.s32 %$b, %$a, 31; add.s32 %$a, %$a, %$b;",
             "add.s32 %$a, %$a, 1; shr.s32 %$a, %$a, 1");
      else
        emit(name, ".s32 %$a, %$a, %$b");
      if (int range = 1 << (bits - isSigned); second == "sat")
        emit("max.s32 %$a, %$a, ", isSigned ? -range : 0, "; min.s32 %$a, %$a, ", range - 1);
      if (second == "add")
        emit("add.s32 %$result, %$result, %$a");
      else
        emit("bfi.b32 %$result, %$a, %$result, ", part * bits, ", ", bits);
    }
    emit("mov.b32 ", d, ", %$result");
  }

private:
  /// An operand such as %r1.b3210, as its register and its digits.
  std::pair<std::string, std::string> selection(size_t index, const char *usual) const {
    std::string operand = spell(statement.operands[index]);
    size_t dot = operand.find(parts == 2 ? ".h" : ".b");
    if (dot == std::string::npos)
      return {operand, usual};
    if (operand.find_first_not_of("01234567", dot + 2, 2 * parts) != std::string::npos)
      fail("cannot select '", operand, "'");
    return {operand.substr(0, dot), operand.substr(dot + 2)};
  }

  int parts = 0;
};

constexpr std::string_view kScalarVideoOpcodes = "vadd vsub vabsdiff vmin vmax vshl vshr vmad vset";

/// Arithmetic on one byte, half or word of each source, carried out in 64 bits.
class ScalarVideo : public Expansion {
public:
  explicit ScalarVideo(const Statement &statement) : Expansion(statement) {
    std::string_view name = require(kScalarVideoOpcodes).substr(1);
    bool isSigned = name != "set" && require("u32 s32") == "s32";
    bool signedA = require("u32 s32") == "s32";
    bool signedB = require("u32 s32") == "s32";
    saturates = name != "set" && !take("sat").empty();
    if (statement.operands.size() < 3)
      fail("needs a result and two sources");
    emit(".reg .b64 %$a, %$b, %$c; .reg .b32 %$word");
    extract("%$a", 1, signedA);
    extract("%$b", 2, signedB);
    if (name == "mad")
      multiplyAdd(signedA || signedB);
    else
      operate(name, isSigned);
  }

private:
  struct Part {
    std::string holder;
    int start = 0, bits = 32;
  };

  /// An operand such as %r1.b2.
  Part partOf(size_t index) const {
    std::string operand = spell(statement.operands[index]);
    size_t dot = operand.rfind('.');
    std::string selector = dot == std::string::npos ? "" : operand.substr(dot + 1);
    if (!std::ranges::count(split("b0 b1 b2 b3 h0 h1", ' '), selector))
      return {operand};
    int bits = selector[0] == 'b' ? 8 : 16;
    return {operand.substr(0, dot), (selector[1] - '0') * bits, bits};
  }

  void extract(const char *to, size_t index, bool isSigned) {
    Part part = partOf(index);
    char sign = isSigned ? 's' : 'u';
    emit("bfe.", sign, "32 %$word, ", part.holder, ", ", part.start, ", ", part.bits);
    emit("cvt.", sign, "64.", sign, "32 ", to, ", %$word");
  }

  void saturate(int bits, bool isSigned) {
    if (int64_t range = int64_t{1} << (bits - isSigned); saturates)
      emit("max.s64 %$a, %$a, ", isSigned ? -range : 0, "; min.s64 %$a, %$a, ", range - 1);
  }

  void operate(std::string_view name, bool isSigned) {
    if (name == "set") {
      emit("set.", require("eq ne lt le gt ge"), ".u32.s64 %$word, %$a, %$b");
      emit("cvt.u64.u32 %$a, %$word; and.b64 %$a, %$a, 1");
    } else if (name.starts_with("sh")) {
      emit(require("clamp wrap") == "clamp" ? "min.u64 %$b, %$b, 32" : "and.b64 %$b, %$b, 31");
      emit("cvt.u32.u64 %$word, %$b;", name == "shl" ? "shl.b64" : "shr.s64", " %$a, %$a, %$word");
      // The intermediate result has 34 bits.
      emit("bfe.s64 %$a, %$a, 0, 34");
    } else if (name == "absdiff") {
      emit("sad.s64 %$a, %$a, %$b, 0");
    } else {
      emit(name, ".s64 %$a, %$a, %$b");
    }
    std::string_view second = take("add min max");
    Part d = partOf(0);
    size_t operands = second.empty() && d.bits == 32 ? 3 : 4;
    finishOpcode(operands, operands);
    saturate(d.bits, isSigned);
    if (!second.empty()) {
      extract("%$c", 3, isSigned);
      emit(second, ".s64 %$a, %$a, %$c");
    }
    emit("cvt.u32.u64 %$word, %$a; bfi.b32 ", d.holder, ", %$word, ",
         operands == 4 ? spell(statement.operands[3]) : "0", ", ", d.start, ", ", d.bits);
  }

  void multiplyAdd(bool hasSignedFactor) {
    bool plusOne = !take("po").empty();
    std::string_view scale = take("shr7 shr15");
    finishOpcode(4, 4, /*mayNegate=*/!plusOne);
    const std::vector<Expression> &operands = statement.operands;
    bool negatesProduct = operands[1].negated != operands[2].negated;
    bool isSigned = hasSignedFactor || negatesProduct || operands[3].negated;
    extract("%$c", 3, isSigned);
    emit("mul.lo.u64 %$a, %$a, %$b");
    // An unsigned product may not fit 63 bits, and this one saturates just as surely.
    if (saturates && !hasSignedFactor)
      emit("min.u64 %$a, %$a, ", uint64_t{1} << 62);
    if (negatesProduct)
      emit("neg.s64 %$a, %$a");
    emit(operands[3].negated ? "sub" : "add", ".s64 %$a, %$a, %$c; add.s64 %$a, %$a, ", +plusOne);
    if (!scale.empty())
      emit("shr.s64 %$a, %$a, ", scale.substr(3));
    saturate(32, isSigned);
    emit("cvt.u32.u64 ", spell(operands[0]), ", %$a");
  }

  bool saturates = false;
};

/// A move between a 128-bit register and four words goes through two halves.
std::optional<std::string> expandWideMove(const Statement &move) {
  for (size_t side = 0; side < 2 && move.operands.size() == 2; ++side) {
    const std::vector<Expression> &words = move.operands[side].items;
    if (words.size() != 4)
      continue;
    auto between = [&](int bits, const std::string &parts, const std::string &whole) {
      return concat("mov.b", bits, " ", side ? whole : parts, ", ", side ? parts : whole, ";");
    };
    auto pair = [&](size_t first) {
      return concat("{", spell(words[first]), ", ", spell(words[first + 1]), "}");
    };
    std::string halves = between(64, pair(0), "%$low") + between(64, pair(2), "%$high");
    std::string whole = between(128, "{%$low, %$high}", spell(move.operands[1 - side]));
    return ".reg .b64 %$low, %$high;" + (side ? halves + whole : whole + halves);
  }
  return std::nullopt;
}

} // namespace

std::string spell(const Expression &expression) {
  std::string items;
  for (const Expression &item : expression.items)
    items += (items.empty() ? "" : ", ") + spell(item);
  switch (expression.kind) {
  case Expression::Name:
    return concat(expression.name, expression.value ? concat("+", expression.value) : "");
  case Expression::Integer:
    return concat(expression.value);
  case Expression::Single:
  case Expression::Double:
    return concat(expression.kind == Expression::Single ? "0f" : "0d", std::hex, expression.value);
  default:
    return (expression.kind == Expression::List ? "(" + items + ")" : "{" + items + "}");
  }
}

std::optional<std::string> expand(const Statement &statement) {
  std::string_view mnemonic = statement.name.substr(0, statement.name.find('.'));
  if (mnemonic == "wmma")
    return Wmma(statement).text;
  if (mnemonic.starts_with('v') && std::ranges::count(split(kVideoOpcodes, ' '), mnemonic))
    return Video(statement).text;
  if (mnemonic.starts_with('v') && std::ranges::count(split(kScalarVideoOpcodes, ' '), mnemonic))
    return ScalarVideo(statement).text;
  return statement.name == "mov.b128" ? expandWideMove(statement) : std::nullopt;
}

} // namespace kix::sim::ptx
