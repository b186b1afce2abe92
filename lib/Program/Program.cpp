#include "kix/Program/Program.h"

#include "kix/Support/Error.h"

#include <algorithm>
#include <set>

namespace kix {
namespace {

constexpr std::string_view kRoleNames[] = {"", "input", "parameter", "state", "output", "scratch"};
constexpr int64_t kMaxBufferBytes = int64_t{1} << 40;

/// A buffer's name becomes part of a file's name.
bool isPlainName(const std::string &name) {
  auto isSpecial = [](unsigned char c) { return c < ' ' || c == '/' || c == '\\'; };
  return !name.empty() && name.size() <= 200 && std::ranges::none_of(name, isSpecial);
}

void validateBuffer(const Buffer &buffer) {
  if (!isPlainName(buffer.name))
    throw InputError("buffer name '", buffer.name,
                     "' must have 1 to 200 bytes, with no slash or control character");
  int64_t bytes = byteSize(buffer.dtype);
  for (int64_t extent : buffer.shape) {
    if (extent < 0)
      throw InputError("buffer '", buffer.name, "' has the negative extent ", extent);
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxBufferBytes)
      throw InputError("buffer '", buffer.name, "' is larger than 1 TiB");
  }
  if (buffer.before && buffer.fill)
    throw InputError("buffer '", buffer.name, "' has both 'before' and 'fill'");
  auto checkSize = [&](const std::optional<std::string> &contents, const char *field) {
    if (contents && std::ssize(*contents) != bytes)
      throw InputError("buffer '", buffer.name, "' takes ", bytes, " bytes, but its '", field,
                       "' has ", contents->size());
  };
  checkSize(buffer.before, "before");
  checkSize(buffer.after, "after");
}

void validateLaunch(const Launch &launch, const std::set<std::string_view> &buffers) {
  for (auto [extent, field] :
       {std::pair{&launch.grid, "grid"}, {&launch.block, "block"}, {&launch.cluster, "cluster"}}) {
    int64_t total = 1;
    for (int64_t size : *extent)
      if (size < 1 || size > INT32_MAX || __builtin_mul_overflow(total, size, &total))
        throw InputError("'", field, "' has the extent ", size, ", which is out of range");
  }
  if (launch.shared < 0 || launch.registers < 0 || launch.localBytes < 0)
    throw InputError("'shared', 'registers' and 'local_bytes' must not be negative");
  auto checkBuffer = [&](const std::string &name) {
    if (!buffers.contains(name))
      throw InputError("an argument names the unknown buffer '", name, "'");
  };
  for (const Argument &argument : launch.args) {
    if (const auto *pointer = std::get_if<BufferArgument>(&argument))
      checkBuffer(pointer->buffer);
    if (const auto *map = std::get_if<TensorMapArgument>(&argument)) {
      checkBuffer(map->buffer);
      size_t rank = map->dims.size();
      if (rank < 1 || rank > 5)
        throw InputError("a tensor map has rank ", rank, ", not 1 to 5");
      if (map->isIm2col() && (map->lowerCorner.size() + 2 != rank ||
                              map->upperCorner.size() + 2 != rank || map->box.size() != 2))
        throw InputError(
            "an im2col tensor map needs two entries in 'box', and two fewer in 'lower' "
            "and 'upper' than its rank of ",
            rank);
      if ((!map->isIm2col() && map->box.size() != rank) || map->elementStrides.size() != rank ||
          map->strides.size() != rank - 1)
        throw InputError("a tensor map of rank ", rank, " needs ", rank,
                         " entries in 'box' and 'element_strides', and ", rank - 1,
                         " in 'strides'");
    }
  }
}

} // namespace

std::string_view nameOf(Role role) { return kRoleNames[static_cast<int>(role)]; }

std::optional<Role> parseRole(std::string_view name) {
  for (size_t index = 1; index < std::size(kRoleNames); ++index)
    if (kRoleNames[index] == name)
      return static_cast<Role>(index);
  return std::nullopt;
}

int64_t Buffer::elements() const {
  int64_t count = 1;
  for (int64_t extent : shape)
    count *= extent;
  return count;
}

int64_t Buffer::bytes() const { return elements() * byteSize(dtype); }

const Buffer *Program::findBuffer(std::string_view name) const {
  auto found = std::ranges::find(buffers, name, &Buffer::name);
  return found == buffers.end() ? nullptr : &*found;
}

Buffer *Program::findBuffer(std::string_view name) {
  auto found = std::ranges::find(buffers, name, &Buffer::name);
  return found == buffers.end() ? nullptr : &*found;
}

void validate(const Program &program) {
  std::set<std::string_view> names;
  for (const Buffer &buffer : program.buffers) {
    validateBuffer(buffer);
    if (!names.insert(buffer.name).second)
      throw InputError("two buffers are named '", buffer.name, "'");
  }
  for (size_t index = 0; index < program.launches.size(); ++index) {
    const Launch &launch = program.launches[index];
    try {
      validateLaunch(launch, names);
    } catch (const InputError &error) {
      throw InputError("launch ", index, " (", launch.kernel, "): ", error.what());
    }
  }
  if (!(program.tolerance.atol >= 0 && program.tolerance.rtol >= 0))
    throw InputError("'atol' and 'rtol' must not be negative");
}

} // namespace kix
