#include "kix/Support/Error.h"

#include <iostream>

namespace kix {

int runTool(const char *name, const std::function<int()> &body) {
  try {
    return body();
  } catch (const std::bad_alloc &) {
    std::cerr << name << ": error: out of memory\n";
  } catch (const std::exception &error) {
    std::cerr << name << ": error: " << error.what() << "\n";
  }
  return kBadInput;
}

} // namespace kix
