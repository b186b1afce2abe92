#include "kix/Sim/GlobalMemory.h"

#include "Execute/Handlers.h"

namespace kix::sim {

/// Twice the largest buffer, so that an offset that wraps at 32 bits lands in no other.
constexpr uint64_t kBufferSpacing = uint64_t{1} << 41;

const Allocation &GlobalMemory::map(Allocation allocation) {
  auto next = allocations.lower_bound(allocation.address);
  if (find(allocation.address) ||
      (next != allocations.end() &&
       next->first - allocation.address < std::max<uint64_t>(allocation.bytes, 1)))
    throw Error("'", allocation.name, "' overlaps another allocation at ", hex(allocation.address));
  allocation.id = nextId++;
  return allocations.emplace_hint(next, allocation.address, allocation)->second;
}

void GlobalMemory::unmap(uint64_t address) { allocations.erase(address); }

const Allocation &GlobalMemory::mapBuffer(const Buffer &buffer, uint8_t *data, bool startsDefined) {
  // A program of very many buffers packs them more closely, to stay below the generic windows.
  uint64_t gap = bufferAddresses.size() < 16384 ? kBufferSpacing : uint64_t{1} << 33;
  uint64_t address = (bufferEnd + gap) / gap * gap + (bufferEnd % gap > gap / 2 ? gap : 0);
  bufferEnd = address + buffer.bytes();
  bufferAddresses[buffer.name] = address;
  bool hasContents = buffer.before || buffer.fill;
  return map({.name = buffer.name,
              .address = address,
              .bytes = uint64_t(buffer.bytes()),
              .data = data,
              .dtype = buffer.dtype,
              .startsDefined = startsDefined,
              .isScratch = buffer.role == Role::Scratch ||
                           (buffer.role == Role::Unspecified && !hasContents && !buffer.after)});
}

void GlobalMemory::mapVariables(const Module &module) {
  for (const Variable &variable : module.variables) {
    std::string &contents = variableContents.emplace_back(variable.initial);
    contents.resize(variable.bytes);
    map({variable.name, variable.address, variable.bytes,
         reinterpret_cast<uint8_t *>(contents.data())});
  }
}

const Allocation *GlobalMemory::find(uint64_t address) const {
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin())
    return nullptr;
  const Allocation &candidate = std::prev(next)->second;
  return candidate.holds(address, 1) ? &candidate : nullptr;
}

uint64_t GlobalMemory::addressOf(const std::string &buffer) const {
  auto found = bufferAddresses.find(buffer);
  if (found == bufferAddresses.end())
    throw InputError("an argument names the unknown buffer '", buffer, "'");
  return found->second;
}

std::string GlobalMemory::describe(uint64_t address) const {
  const Allocation *nearest = nullptr;
  uint64_t least = uint64_t{1} << 36;
  for (const auto &[start, allocation] : allocations) {
    uint64_t distance = address < start                ? start - address
                        : allocation.holds(address, 1) ? 0
                                                       : address - start - allocation.bytes + 1;
    if (distance < least)
      std::tie(nearest, least) = std::pair(&allocation, distance);
  }
  if (!nearest)
    return concat("address ", hex(address), ", far from any buffer");
  return concat("byte ", int64_t(address - nearest->address), " of '", nearest->name, "' (",
                nearest->bytes, " bytes; address ", hex(address), ")");
}

void GlobalMemory::read(const Allocation &allocation, uint64_t offset, void *to, size_t bytes,
                        const Instruction &instruction) {
  std::memset(to, 0, bytes);
}

void GlobalMemory::write(const Allocation &allocation, uint64_t offset, const void *from,
                         size_t bytes, const Instruction &instruction) {}

} // namespace kix::sim
