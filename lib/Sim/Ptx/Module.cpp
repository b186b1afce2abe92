// A module's variables, functions and kernels.
#include "Decoder.h"

namespace kix::sim {
namespace ptx {
namespace {

/// Functions have addresses that no allocation has.
constexpr uint64_t kFirstFunction = 0x1000;

std::string initialBytes(const Declaration &variable, const Symbols &known) {
  std::string bytes;
  for (const Expression &item : variable.initial) {
    uint64_t bits = literalBits(item, variable.type);
    auto named = known.find(item.name);
    if (item.kind > Expression::Double || (item.kind == Expression::Name && named == known.end()))
      failAt(variable.line, "'", variable.name, "' has an unsupported initial value");
    if (item.kind == Expression::Name)
      bits += named->second.value;
    bytes.append(reinterpret_cast<const char *>(&bits), std::min(8, bitsOf(variable.type) / 8));
  }
  if (!variable.isUnsized && bytes.size() > variable.bytes)
    failAt(variable.line, "'", variable.name, "' has too many initial values");
  return bytes;
}

} // namespace
} // namespace ptx

const Kernel &Module::kernel(std::string_view name) const {
  auto found = kernels.find(name);
  if (found == kernels.end())
    throw InputError("kernel.ptx:", lastLine, ": the text ends with no kernel named '", name, "'");
  return found->second;
}

Module parseModule(std::string_view text, uint64_t variableBase) {
  ptx::File file = ptx::parse(text);
  Module module;
  module.lastLine = std::ranges::count(text, '\n') + !text.ends_with('\n');
  ptx::Surroundings surroundings;
  for (uint64_t address = ptx::kFirstFunction; const ptx::Function &function : file.functions) {
    if (!function.isDefined || function.isEntry)
      continue;
    surroundings.functions[function.header.name] = &function;
    surroundings.variables[function.header.name] = {ptx::Symbol::Variable, nullptr, Space::Const,
                                                    address++};
  }
  if (text.find("%envreg") != std::string_view::npos) {
    surroundings.workspace = ptx::roundUp(variableBase, 512);
    module.variables.push_back({"the grid's workspace", surroundings.workspace, 8});
    variableBase = surroundings.workspace + 4096;
  }
  for (const ptx::Declaration &declaration : file.variables) {
    ptx::Symbol symbol{ptx::Symbol::Variable, &declaration, declaration.space};
    if (declaration.space == Space::Global || declaration.space == Space::Const) {
      std::string initial = ptx::initialBytes(declaration, surroundings.variables);
      uint64_t bytes = std::max<uint64_t>(declaration.bytes, initial.size());
      symbol.value = ptx::roundUp(variableBase, std::max(declaration.alignment, 512U));
      module.variables.push_back({std::string(declaration.name), symbol.value, bytes, initial});
      // The gap catches an overrun.
      variableBase = symbol.value + bytes + 4096;
    } else if (declaration.space != Space::Shared) {
      ptx::failAt(declaration.line, "'", declaration.name, "' must be declared in a function");
    }
    surroundings.variables[declaration.name] = symbol;
  }
  for (const ptx::Function &function : file.functions) {
    if (!function.isDefined || !function.isEntry)
      continue;
    if (module.kernels.contains(function.header.name))
      ptx::failAt(function.header.line, "'", function.header.name, "' is defined twice");
    module.kernels[function.header.name] = ptx::decodeKernel(surroundings, function);
  }
  return module;
}

} // namespace kix::sim
