#include "kix/Families/Stencil.h"

using namespace mlir;

namespace kix {
namespace {

/// How far `other` lies from `read` in each dimension, if that is constant.
std::optional<std::vector<int64_t>> distanceBetween(ReadOp read, ReadOp other) {
  if (other.getSource() != read.getSource() || !other.getSymbols().empty())
    return std::nullopt;
  std::vector<int64_t> distance;
  for (auto [from, to] : llvm::zip(read.getMap().getResults(), other.getMap().getResults())) {
    LinearForm difference = LinearForm::of(to);
    difference.add(LinearForm::of(from), -1);
    if (!difference.terms.empty())
      return std::nullopt;
    distance.push_back(difference.constant);
  }
  return distance;
}

} // namespace

std::optional<Stencil> Stencil::around(ReadOp read) {
  if (!read.getSymbols().empty())
    return std::nullopt;
  std::map<std::vector<int64_t>, ReadOp> siblings;
  for (ReadOp other : read->getBlock()->getOps<ReadOp>())
    if (std::optional<std::vector<int64_t>> distance = distanceBetween(read, other))
      siblings[*distance] = other;
  if (siblings.size() < 2)
    return std::nullopt;

  Stencil stencil{llvm::to_vector(llvm::make_second_range(siblings))};
  int64_t corners = 1;
  for (auto [dim, first] : llvm::enumerate(siblings.begin()->first)) {
    int64_t step = 0;
    int64_t reach = 0;
    for (const std::vector<int64_t> &distance : llvm::make_first_range(siblings)) {
      if (distance[dim] < first)
        return std::nullopt;
      step = std::gcd(step, distance[dim] - first);
      reach = std::max(reach, distance[dim] - first);
    }
    stencil.steps.push_back(step);
    stencil.taps.push_back(step == 0 ? 1 : reach / step + 1);
    corners *= stencil.taps.back();
    if (corners > std::ssize(siblings))
      return std::nullopt;
  }
  return stencil;
}

bool Stencil::slidesAlong(unsigned dim) const {
  AffineMap map = ReadOp(reads[0]).getMap();
  AffineExpr position = getAffineDimExpr(dim, map.getContext());
  for (auto [index, count, step] : llvm::zip(map.getResults(), taps, steps)) {
    int64_t stride = std::abs(LinearForm::of(index).coefficientOf(position));
    if (stride != 0 && count > 1 && std::lcm(stride, step) < count * step)
      return true;
  }
  return false;
}

} // namespace kix
