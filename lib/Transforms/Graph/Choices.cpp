#include "kix/Support/Error.h"
#include "kix/Transforms/Graph.h"

using namespace mlir;

namespace kix {
namespace {

constexpr int64_t kUnrollLimits[] = {0, 8, 32, 128};
constexpr int64_t kGroupLimits[] = {1, 2, 3, 4, 6, 8, 12, 16};
constexpr StringLiteral kKeyWords[] = {
    "map",      "fold", "prefix", "contract", "recur",  "rows",  "chain",   "rest",
    "resident", "unit", "scale",  "unrolled", "output", "state", "updates", "stack",
    "folds",    "mean", "spread", "part",     "offset", "again", "rounded", "sum"};
constexpr StringLiteral kFlags[] = {
    "by_parts",  "chain",    "half", "hoist", "inline",       "join",  "merge", "moments", "parts",
    "recompute", "resident", "rows", "stack", "tensor_cores", "whole", "widen", "windows"};

} // namespace

std::optional<std::string> GraphChoices::defectOf(const std::string &name, const Json &value) {
  StringRef kind = StringRef(name).rsplit(':').second;
  std::vector<Json> legal{Json(false), Json(true)};
  if (kind == "unroll")
    legal.assign(std::begin(kUnrollLimits), std::end(kUnrollLimits));
  else if (kind == "split")
    legal.assign(std::begin(kGroupLimits), std::end(kGroupLimits));
  else if (!llvm::is_contained(kFlags, kind))
    return concat("there is no graph choice '", name,
                  "'; a choice is LABEL:KIND, and the kinds are ",
                  llvm::join(ArrayRef(kFlags), ", "), ", split and unroll");
  if (llvm::is_contained(legal, value))
    return std::nullopt;
  return concat("graph choice '", name, "' is ", value.dump(), ", but must be one of ",
                Json(legal).dump());
}

Json GraphChoices::scheduledFor(Operation *op, StringRef kind) const {
  for (StringRef label : {cast<CoreOp>(op).getOrigin().getValue(), StringRef(kEveryOp)})
    if (auto found = scheduled.find((label + ":" + kind).str()); found != scheduled.end())
      return found->second;
  return nullptr;
}

Json GraphChoices::choose(Operation *op, StringRef kind, const Json &fallback,
                          std::vector<Json> worthTrying) {
  std::string name = (cast<CoreOp>(op).getOrigin().getValue() + ":" + kind).str();
  Json value = scheduledFor(op, kind);
  if (value.is_null())
    value = fallback;
  if (!llvm::is_contained(worthTrying, value))
    worthTrying.push_back(value);
  choices.push_back({name, value, std::move(worthTrying)});
  return value;
}

bool GraphChoices::flag(Operation *op, StringRef kind, bool fallback, bool isClose) {
  std::vector<Json> worthTrying{Json(fallback)};
  if (isClose)
    worthTrying.emplace_back(!fallback);
  return choose(op, kind, fallback, worthTrying);
}

bool GraphChoices::unrolls(Operation *op, int64_t terms, bool fallback) {
  const int64_t *enough = llvm::lower_bound(kUnrollLimits, terms);
  std::vector<Json> worthTrying{Json(0)};
  if (enough != std::end(kUnrollLimits))
    worthTrying.emplace_back(*enough);
  return terms <= choose(op, "unroll", fallback ? worthTrying.back() : worthTrying[0], worthTrying)
                      .get<int64_t>();
}

int64_t GraphChoices::groups(Operation *op, int64_t most) {
  int64_t fallback = llvm::upper_bound(kGroupLimits, std::max<int64_t>(most, 1))[-1];
  std::vector<Json> worthTrying;
  for (int64_t limit : kGroupLimits)
    if (limit == 1 || (fallback > 1 && limit * 2 >= fallback && limit <= fallback * 2))
      worthTrying.emplace_back(limit);
  return choose(op, "split", fallback, worthTrying);
}

StringRef placeOf(StringRef name) {
  name = name.split(':').first;
  if (name.split('.').first == kOwnPlace)
    return kOwnPlace;
  size_t firstDot = name.find('.');
  return firstDot == StringRef::npos ? name : name.substr(0, name.find('.', firstDot + 1));
}

bool isWellFormedKey(StringRef name) {
  SmallVector<StringRef> words;
  name.drop_front(placeOf(name).size()).split(words, '.');
  return llvm::all_of(llvm::drop_begin(words),
                      [](StringRef word) {
                        return llvm::is_contained(kKeyWords, word.rtrim("0123456789"));
                      }) &&
         words[0].empty();
}

void labelOps(ProblemOp problem) {
  llvm::StringMap<int> counts;
  for (auto [position, op] : llvm::enumerate(problem.getBody()->getOps<CoreOp>())) {
    StringRef kind = op->getName().stripDialect();
    std::string label = op.getOrigin() ? op.getOrigin().str() : concat(position, ".core");
    if (placeOf(label) == label) {
      int number = ++counts[label + "." + kind.str()];
      if (number > 1 || !isa<ContractOp>(op))
        label += "." + kind.str() + (number > 1 ? std::to_string(number) : "");
    }
    op->setAttr("origin", StringAttr::get(problem.getContext(), label));
  }
}

} // namespace kix
