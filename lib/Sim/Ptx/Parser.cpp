// PTX text to syntax.
#include "Syntax.h"

#include <charconv>

namespace kix::sim::ptx {
namespace {

constexpr int kMaxNesting = 200;
constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 31;

struct Token {
  enum Kind : uint8_t { End, Word, Directive, Number, String, Symbol };
  Kind kind = End;
  std::string_view text;
  int line = 1;
};

bool isDigit(char c) { return c >= '0' && c <= '9'; }
bool isWordPart(char c) {
  return isDigit(c) || ((c | 32) >= 'a' && (c | 32) <= 'z') || c == '_' || c == '$';
}

class Lexer {
public:
  Lexer(std::string_view text, int line) : text(text), line(line), lastLine(line) {}

  Token next() {
    skipBlanks();
    if (position == text.size())
      return {Token::End, "", lastLine};
    size_t start = position;
    Token::Kind kind = scan();
    lastLine = line;
    return {kind, text.substr(start, position - start), line};
  }

private:
  char at(size_t ahead) const {
    return position + ahead < text.size() ? text[position + ahead] : 0;
  }

  void skipBlanks() {
    for (char c = at(0); c; c = at(0)) {
      if (c == '/' && at(1) == '/') {
        position = std::min(text.find('\n', position), text.size());
      } else if (c == '/' && at(1) == '*') {
        size_t end = text.find("*/", position + 2);
        if (end == text.npos)
          failAt(line, "the text ends inside a comment");
        line += std::count(text.begin() + position, text.begin() + end, '\n');
        position = end + 2;
      } else if (c == ' ' || c == '\t' || c == '\r' || c == '\n') {
        line += c == '\n';
        ++position;
      } else {
        return;
      }
    }
  }

  Token::Kind scan() {
    char first = text[position++];
    if (first == '"') {
      position = text.find_first_of("\"\n", position);
      if (position == text.npos || text[position] != '"')
        failAt(line, "a string is not closed");
      ++position;
      return Token::String;
    }
    if (isDigit(first)) {
      bool isHex = first == '0' && std::string_view("xXfFdD").find(at(0)) != text.npos;
      auto isExponentSign = [&] {
        return !isHex && (at(0) == '+' || at(0) == '-') && (text[position - 1] | 32) == 'e';
      };
      while (isWordPart(at(0)) || at(0) == '.' || isExponentSign())
        ++position;
      return Token::Number;
    }
    if (first != '.' && first != '%' && !isWordPart(first)) {
      position += (first == '<' || first == '>') && at(0) == first;
      return Token::Symbol;
    }
    // An opcode keeps its modifiers, while directives come apart at each dot.
    for (;; ++position) {
      if (at(0) == ':' && at(1) == ':')
        ++position;
      else if (!isWordPart(at(0)) && (at(0) != '.' || first == '.'))
        return first == '.' ? Token::Directive : Token::Word;
    }
  }

  std::string_view text;
  size_t position = 0;
  int line;
  int lastLine;
};

Expression parseNumber(const Token &token) {
  std::string_view digits = token.text;
  Expression number{.kind = Expression::Integer};
  int base = 10;
  char marker = digits.size() > 2 && digits[0] == '0' ? digits[1] | 32 : 0;
  if (marker == 'x' || marker == 'b' || marker == 'f' || marker == 'd') {
    base = marker == 'b' ? 2 : 16;
    digits.remove_prefix(2);
    if (marker == 'f' || marker == 'd')
      number.kind = marker == 'f' ? Expression::Single : Expression::Double;
  } else if (digits.find_first_of(".eE") != digits.npos) {
    double value = 0;
    if (std::from_chars(digits.begin(), digits.end(), value).ptr != digits.end())
      failAt(token.line, "malformed number '", token.text, "'");
    return {.kind = Expression::Double, .value = std::bit_cast<uint64_t>(value)};
  } else if (digits[0] == '0') {
    base = 8;
  }
  if (digits.ends_with('U'))
    digits.remove_suffix(1);
  auto [end, error] = std::from_chars(digits.begin(), digits.end(), number.value, base);
  if (end != digits.end() || error != std::errc())
    failAt(token.line, "malformed number '", token.text, "'");
  number.isUnsigned = token.text.ends_with('U') || number.value > INT64_MAX;
  return number;
}

/// How tightly a binary operator binds; 0 for any other token.
int precedenceOf(std::string_view text) {
  static constexpr std::pair<std::string_view, int> kOperators[] = {
      {"|", 1}, {"^", 2}, {"&", 3}, {"<<", 4}, {">>", 4},
      {"+", 5}, {"-", 5}, {"*", 6}, {"/", 6},  {"%", 6}};
  for (auto [name, precedence] : kOperators)
    if (name == text)
      return precedence;
  return 0;
}

Expression withoutParentheses(Expression value) {
  while (value.kind == Expression::List && value.items.size() == 1)
    value = Expression(std::move(value.items[0]));
  return value;
}

uint64_t evaluate(const Token &operation, uint64_t a, uint64_t b, bool isUnsigned) {
  char sign = operation.text[0];
  if ((sign == '/' || sign == '%') && b == 0)
    failAt(operation.line, "a constant is divided by zero");
  __int128 wide = isUnsigned ? __int128{a} : int64_t(a);
  switch (sign) {
  case '|':
    return a | b;
  case '^':
    return a ^ b;
  case '&':
    return a & b;
  case '<':
    return b < 64 ? a << b : 0;
  case '>':
    return wide >> std::min<uint64_t>(b, 64);
  case '+':
    return a + b;
  case '-':
    return a - b;
  case '*':
    return a * b;
  case '/':
    return wide / (isUnsigned ? __int128{b} : int64_t(b));
  default:
    return a % b;
  }
}

Expression combine(Expression left, const Token &operation, Expression right) {
  if (operation.text == "|" && left.kind == Expression::Name)
    return {.kind = Expression::Pair, .items = {std::move(left), std::move(right)}};
  bool isOffset = left.kind == Expression::Name && (operation.text == "+" || operation.text == "-");
  if (right.kind != Expression::Integer || (left.kind != Expression::Integer && !isOffset))
    failAt(operation.line, "'", operation.text, "' needs integers, or a name and an offset");
  if (operation.text != "<<" && operation.text != ">>")
    left.isUnsigned = operation.text != "%" && (left.isUnsigned || right.isUnsigned);
  left.value = evaluate(operation, left.value, right.value, left.isUnsigned);
  return left;
}

class Parser {
public:
  Parser(std::string_view text, int firstLine) : lexer(text, firstLine), token(lexer.next()) {}

  File file() {
    File file;
    if (token.text != ".version")
      unexpected("'.version'");
    while (token.kind != Token::End) {
      if (accept(".version")) {
        take(Token::Number, "a version");
      } else if (accept(".target")) {
        target();
      } else if (accept(".address_size")) {
        expect("64");
      } else if (accept(".visible") || accept(".extern") || accept(".weak") || accept(".common")) {
        if (token.kind != Token::Directive)
          unexpected("a declaration");
      } else if (token.text == ".entry" || token.text == ".func") {
        file.functions.push_back(function());
      } else if (!skipAnnotation()) {
        for (Declaration &variable : declarations())
          file.variables.push_back(std::move(variable));
      }
    }
    return file;
  }

private:
  /// Counts one level of nesting for as long as it lives.
  struct Nested {
    explicit Nested(Parser &parser) : depth(parser.depth) {
      if (++depth > kMaxNesting)
        failAt(parser.token.line, "nested more than ", kMaxNesting, " levels deep");
    }
    ~Nested() { --depth; }
    int &depth;
  };

  [[noreturn]] void unexpected(const std::string &wanted) const {
    if (token.kind == Token::End)
      failAt(token.line, "the text ends where ", wanted, " should follow; is the file cut short?");
    failAt(token.line, "expected ", wanted, ", found '", token.text, "'");
  }

  Token advance() { return std::exchange(token, lexer.next()); }

  bool accept(std::string_view text) {
    if (token.text != text)
      return false;
    advance();
    return true;
  }

  void expect(std::string_view text) {
    if (!accept(text))
      unexpected(concat("'", text, "'"));
  }

  Token take(Token::Kind kind, const char *wanted) {
    if (token.kind != kind)
      unexpected(wanted);
    return advance();
  }

  uint64_t count(uint64_t limit = kMaxVariableBytes) {
    Token text = take(Token::Number, "a number");
    Expression number = parseNumber(text);
    if (number.kind != Expression::Integer || number.value > limit)
      failAt(text.line, "expected an integer up to ", limit, ", found '", text.text, "'");
    return number.value;
  }

  void target() {
    do {
      Token name = take(Token::Word, "a target");
      if (name.text.starts_with("sm_") && std::atoi(std::string(name.text.substr(3)).c_str()) > 90)
        failAt(name.line, "the target ", name.text, " is newer than the H100's sm_90a");
    } while (accept(","));
  }

  void skipThrough(std::string_view last) {
    while (!accept(last)) {
      if (token.kind == Token::End)
        expect(last);
      advance();
    }
  }

  /// Skips a pragma or debug information.
  bool skipAnnotation() {
    if (token.text == ".loc" || token.text == ".file") {
      for (int line = token.line; token.line == line && token.kind != Token::End;)
        advance();
    } else if (accept(".pragma")) {
      skipThrough(";");
    } else if (accept(".section")) {
      skipThrough("}");
    } else {
      return false;
    }
    return true;
  }

  /// The state space, type and alignment that precede a name.
  Declaration qualifiers() {
    static const std::map<std::string_view, Space> spaces = {
        {".reg", Space::Generic},   {".param", Space::Param},   {".local", Space::Local},
        {".shared", Space::Shared}, {".global", Space::Global}, {".const", Space::Const}};
    auto space = spaces.find(token.text);
    if (space == spaces.end())
      unexpected("a declaration");
    Declaration common{.isRegister = advance().text == ".reg", .space = space->second};
    uint64_t vector = 1;
    // What follows .ptr describes the pointee.
    bool isPointer = false;
    while (token.kind == Token::Directive) {
      Token word = advance();
      if (word.text == ".align") {
        uint64_t alignment = count(1 << 20);
        if (!std::has_single_bit(alignment))
          failAt(word.line, "the alignment ", alignment, " is not a power of two");
        common.alignment = isPointer ? common.alignment : alignment;
      } else if (std::optional<Type> type = parseType(word.text.substr(1))) {
        common.type = *type;
      } else if ((word.text == ".v2" || word.text == ".v4") && !common.isRegister) {
        vector = word.text[2] - '0';
      } else if (word.text == ".ptr") {
        isPointer = true;
      } else if (!isPointer || !spaces.contains(word.text)) {
        failAt(word.line, "unsupported qualifier '", word.text, "'");
      }
    }
    if (common.type == Type::None)
      unexpected("a type");
    common.bytes = vector * std::max(1, bitsOf(common.type) / 8);
    common.alignment = std::max<uint32_t>(common.alignment, common.bytes);
    return common;
  }

  Declaration declarator(Declaration declaration) {
    declaration.line = token.line;
    declaration.name = take(Token::Word, "a name").text;
    if (accept("<")) {
      declaration.range = count();
      expect(">");
    }
    while (accept("[")) {
      if (token.text == "]")
        declaration.isUnsized = true;
      else
        declaration.bytes *= count();
      if (declaration.bytes > kMaxVariableBytes)
        failAt(token.line, "'", declaration.name, "' is larger than 2 GiB");
      expect("]");
    }
    if (accept("="))
      flatten(expression(), declaration.initial);
    return declaration;
  }

  static void flatten(Expression value, std::vector<Expression> &values) {
    if (value.kind != Expression::Vector)
      return values.push_back(std::move(value));
    for (Expression &item : value.items)
      flatten(std::move(item), values);
  }

  std::vector<Declaration> declarations() {
    Declaration common = qualifiers();
    std::vector<Declaration> all;
    do
      all.push_back(declarator(common));
    while (accept(","));
    expect(";");
    return all;
  }

  std::vector<Declaration> parameters() {
    std::vector<Declaration> all;
    if (!accept("(") || accept(")"))
      return all;
    do
      all.push_back(declarator(qualifiers()));
    while (accept(","));
    expect(")");
    return all;
  }

  Dim3 extent() {
    Dim3 value{1, 1, 1};
    int axis = 0;
    do
      value[axis++] = count(1 << 20);
    while (axis < 3 && accept(","));
    return value;
  }

  Function function() {
    Function function;
    Kernel &header = function.header;
    header.line = token.line;
    function.isEntry = advance().text == ".entry";
    function.results = parameters();
    header.name = take(Token::Word, "a name").text;
    function.parameters = parameters();
    while (token.kind == Token::Directive) {
      if (accept(".maxntid"))
        header.maxThreads = extent();
      else if (accept(".reqntid"))
        header.requiredThreads = extent();
      else if (accept(".reqnctapercluster"))
        header.requiredCluster = extent();
      else if (accept(".explicitcluster"))
        header.explicitCluster = true;
      else if (accept(".minnctapersm"))
        header.minCtasPerSm = count(1 << 20);
      else if (accept(".maxnreg"))
        header.maxRegisters = count(1 << 20);
      else if (accept(".maxclusterrank") || accept(".maxnctapersm"))
        count();
      else if (!accept(".noreturn") && !skipAnnotation())
        unexpected("'{'");
    }
    if (!accept(";")) {
      expect("{");
      function.body = block();
      function.isDefined = true;
    }
    return function;
  }

  std::vector<Statement> block() {
    Nested nested(*this);
    std::vector<Statement> body;
    while (!accept("}"))
      if (!skipAnnotation() && !accept(";"))
        body.push_back(statement());
    return body;
  }

  Statement statement() {
    Statement statement{.line = token.line};
    if (accept("{")) {
      statement.kind = Statement::Block;
      statement.body = block();
      return statement;
    }
    if (token.kind == Token::Directive) {
      statement.kind = Statement::Declare;
      statement.declarations = declarations();
      return statement;
    }
    if (accept("@"))
      statement.guard = term();
    statement.name = take(Token::Word, "an instruction or '}'").text;
    if (!statement.guard && accept(":")) {
      // An indirect call's targets are found from its operands instead.
      if (accept(".callprototype") || accept(".calltargets"))
        skipThrough(";");
      statement.kind = accept(".branchtargets") ? Statement::BranchTargets : Statement::Label;
      if (statement.kind == Statement::Label)
        return statement;
    }
    statement.operands = listUntil(";");
    return statement;
  }

  std::vector<Expression> listUntil(std::string_view close) {
    std::vector<Expression> items;
    if (accept(close))
      return items;
    do
      items.push_back(expression());
    while (accept(","));
    expect(close);
    return items;
  }

  /// Takes the operators that bind more tightly than `outer`.
  Expression expression(int outer = 0) {
    Expression left = term();
    while (precedenceOf(token.text) > outer) {
      Token operation = advance();
      left = combine(withoutParentheses(std::move(left)), operation,
                     withoutParentheses(expression(precedenceOf(operation.text))));
    }
    return left;
  }

  /// What follows a unary - or ~.
  Expression inverted(const Token &sign) {
    Expression operand = withoutParentheses(term());
    if (operand.kind > (sign.text == "~" ? Expression::Integer : Expression::Double) ||
        (sign.text == "~" && operand.kind == Expression::Name))
      failAt(sign.line, "'", sign.text, "' cannot stand before this operand");
    if (operand.kind == Expression::Name)
      operand.negated = !operand.negated;
    else if (operand.kind == Expression::Integer)
      operand.value = sign.text == "~" ? ~operand.value : -operand.value;
    else
      operand.value ^= uint64_t{1} << (operand.kind == Expression::Single ? 31 : 63);
    operand.isUnsigned |= sign.text == "~";
    return operand;
  }

  Expression term() {
    Nested nested(*this);
    if (accept("{"))
      return {.kind = Expression::Vector, .items = listUntil("}")};
    if (accept("["))
      return {.kind = Expression::Address, .items = listUntil("]")};
    if (accept("("))
      return {.kind = Expression::List, .items = listUntil(")")};
    if (accept("!")) {
      Expression operand = term();
      operand.negated = !operand.negated;
      return operand;
    }
    if (token.text == "-" || token.text == "~")
      return inverted(advance());
    if (token.kind == Token::Number)
      return parseNumber(advance());
    std::string_view name = take(Token::Word, "an operand").text;
    // A variable in global memory has the same address in the generic space.
    if (name == "generic" && accept("(")) {
      name = take(Token::Word, "a name").text;
      expect(")");
    }
    if (name == "WARP_SZ")
      return {.kind = Expression::Integer, .value = kLanes};
    return {.kind = Expression::Name, .name = name};
  }

  Lexer lexer;
  Token token;
  int depth = 0;
};

} // namespace

File parse(std::string_view text, int firstLine) { return Parser(text, firstLine).file(); }

uint64_t literalBits(const Expression &literal, Type type) {
  int bits = bitsOf(type);
  if (literal.kind == Expression::Double && bits == 32)
    return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
  if (literal.kind == Expression::Single && type == Type::F64)
    return std::bit_cast<uint64_t>(double{std::bit_cast<float>(uint32_t(literal.value))});
  return bits >= 64 ? literal.value : uint32_t(literal.value);
}

} // namespace kix::sim::ptx
