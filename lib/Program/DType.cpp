#include "kix/Program/DType.h"

#include <array>

namespace kix {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
  bool isFloat;
};

// In the order of DType.
constexpr std::array<Traits, 10> kTraits{{{"f32", 4, true},
                                          {"f16", 2, true},
                                          {"bf16", 2, true},
                                          {"f64", 8, true},
                                          {"bool", 1, false},
                                          {"i8", 1, false},
                                          {"u8", 1, false},
                                          {"i16", 2, false},
                                          {"i32", 4, false},
                                          {"i64", 8, false}}};

const Traits &traitsOf(DType type) { return kTraits[static_cast<size_t>(type)]; }

} // namespace

int byteSize(DType type) { return traitsOf(type).bytes; }
bool isFloat(DType type) { return traitsOf(type).isFloat; }
std::string_view nameOf(DType type) { return traitsOf(type).name; }

std::optional<DType> parseDType(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i)
    if (kTraits[i].name == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace kix
