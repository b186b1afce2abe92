#pragma once

#include "kix/Target/Compiler.h"

namespace kix {

enum class Product : uint8_t { Tile, Llvm, Ptx, Cubin, Case };

struct EmitRequest {
  Product product = Product::Tile;
  /// "-" is standard input or output.
  std::string input;
  std::string output;
  CompileOptions options;
  std::optional<Path> schedule;
  std::optional<Path> store;
};

/// Compiles a problem, or tile IR, and writes one product. Throws Error.
void emit(const EmitRequest &request);

struct Source {
  std::string text;
  std::string origin;
};

/// Reads a file, or standard input for "-". Throws InputError.
Source readSource(const std::string &input);

} // namespace kix
