// The compiled artefact: a PTX module, its buffers, and the launches that run in order on one
// stream. On disk it is a case: a folder with kernel.ptx and case.json.
#pragma once

#include "kix/Program/DType.h"
#include "kix/Support/Json.h"

#include <array>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace kix {

enum class Role : uint8_t { Unspecified, Input, Parameter, State, Output, Scratch };

/// "input", "parameter", ...; empty for Unspecified.
std::string_view nameOf(Role role);
std::optional<Role> parseRole(std::string_view name);

/// Dense, and aligned to 512 bytes.
struct Buffer {
  std::string name;
  DType dtype = DType::F32;
  std::vector<int64_t> shape;
  Role role = Role::Unspecified;
  /// The contents before the first launch. With neither, they are arbitrary.
  std::optional<std::string> before;
  std::optional<uint8_t> fill;
  /// The contents expected after the last launch.
  std::optional<std::string> after;

  int64_t elements() const;
  int64_t bytes() const;
};

struct BufferArgument {
  std::string buffer;
  int64_t offset = 0; ///< Bytes.
};

/// A CUtensorMap with zero fill, passed by value. Lists are innermost first.
struct TensorMapArgument {
  std::string buffer;
  int64_t offset = 0;
  std::string dtype; ///< A DType's name, or "tf32", which rounds as it loads.
  std::vector<int64_t> dims;
  std::vector<int64_t> strides; ///< Bytes, from the second dimension.
  std::vector<int64_t> box;
  std::vector<int64_t> elementStrides;
  int swizzle = 0;     ///< Bytes.
  int l2Promotion = 0; ///< Bytes.
  /// Empty for a tiled map. An im2col map has one of each for W, H and D, as far as its rank goes,
  /// and its `box` is the channels of a pixel, then the pixels.
  std::vector<int64_t> lowerCorner;
  std::vector<int64_t> upperCorner;

  bool isIm2col() const { return !lowerCorner.empty() || !upperCorner.empty(); }
};

using Argument =
    std::variant<BufferArgument, TensorMapArgument, int32_t, uint32_t, int64_t, float, double>;

using Dim3 = std::array<int64_t, 3>;

inline int64_t product(const Dim3 &extent) { return extent[0] * extent[1] * extent[2]; }

struct Launch {
  std::string kernel;
  Dim3 grid{1, 1, 1};
  Dim3 block{1, 1, 1};
  Dim3 cluster{1, 1, 1};
  int64_t shared = 0; ///< Dynamic bytes.
  bool cooperative = false;
  bool overlap = false; ///< Programmatic dependent launch.
  /// What ptxas allotted to each thread.
  int registers = 0;
  int localBytes = 0;
  bool wgmmaSerialized = false;
  std::vector<Argument> args;
};

struct Tolerance {
  double atol = 0;
  double rtol = 0;
};

struct Program {
  std::string ptx;
  std::string cubin; ///< What ptxas made of `ptx`, or empty. On disk it is kernel.cubin.
  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  Tolerance tolerance; ///< Against each buffer's `after`.
  /// The other top-level fields of case.json. Unknown fields below the top level are dropped.
  Json notes = Json::object();

  /// Null if there is none.
  const Buffer *findBuffer(std::string_view name) const;
  Buffer *findBuffer(std::string_view name);
};

/// The newest version of case.json that this build reads, and the one it writes.
constexpr int kCaseVersion = 1;

/// Checks what needs no knowledge of the PTX: names, sizes and references. Throws InputError.
void validate(const Program &program);

/// Both validate, and throw InputError. Buffers keep their order.
Program readCase(const Path &folder);
void writeCase(const Program &program, const Path &folder);

} // namespace kix
