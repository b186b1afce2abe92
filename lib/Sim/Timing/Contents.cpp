#include "Contents.h"

#include "Slice.h"

namespace kix::sim::timing {
namespace {

uint64_t bitsOfOne(DType type) {
  switch (type) {
  case DType::F16:
    return 0x3C00;
  case DType::BF16:
    return 0x3F80;
  case DType::F32:
    return std::bit_cast<uint32_t>(1.0F);
  default:
    return std::bit_cast<uint64_t>(1.0);
  }
}

bool counts(const Instruction &in) {
  return in.op == Op::Atom && !isFloat(in.type) &&
         (in.combine == Combine::Add || in.combine == Combine::Inc);
}

} // namespace

Contents::Contents(const Program &program, const Module &module) {
  mapVariables(module);
  auto note = [&](const Allocation &allocation, const Buffer *buffer) {
    size_t count = std::max<size_t>(buffers.size(), allocation.id + 1);
    buffers.resize(count);
    extentsById.resize(count);
    buffers[allocation.id] = buffer;
    idsByAddress[allocation.address] = allocation.id;
    extentsById[allocation.id] = {allocation.address, double(allocation.bytes),
                                  buffer && buffer->role == Role::Scratch};
  };
  for (const Variable &variable : module.variables)
    if (const Allocation *allocation = find(variable.address))
      note(*allocation, nullptr);
  for (const Buffer &buffer : program.buffers)
    note(mapBuffer(buffer, nullptr), &buffer);
}

void Contents::restart(int64_t newCopies, bool last) {
  counters.clear();
  copies = newCopies;
  comesLast = last;
}

void Contents::divideAmongQueues() {
  queues.clear();
  for (auto [address, count] : counters)
    ++queues[find(address)->id];
}

int64_t Contents::copiesOf(const Allocation &allocation) const {
  auto found = queues.find(allocation.id);
  return found == queues.end() ? copies : std::max<int64_t>(1, copies / found->second);
}

void Contents::read(const Allocation &allocation, uint64_t offset, void *to, size_t bytes,
                    const Instruction &instruction) {
  const Buffer &buffer = *buffers[allocation.id];
  auto *out = static_cast<uint8_t *>(to);
  if (auto piece = mapPieces.find(allocation.address + offset);
      piece != mapPieces.end() && piece->second.size() == bytes) {
    std::memcpy(to, piece->second.data(), bytes);
  } else if (counts(instruction)) {
    lastRead = counters[allocation.address + offset] + (comesLast ? copiesOf(allocation) - 1 : 0);
    std::memcpy(to, &lastRead, bytes);
  } else if (isFloat(buffer.dtype)) {
    uint64_t one = bitsOfOne(buffer.dtype);
    for (size_t byte = 0; byte < bytes; ++byte)
      out[byte] = uint8_t(one >> 8 * ((offset + byte) % byteSize(buffer.dtype)));
  } else if (buffer.before && offset + bytes <= buffer.before->size()) {
    std::memcpy(to, buffer.before->data() + offset, bytes);
  } else {
    std::memset(to, buffer.fill.value_or(0), bytes);
  }
}

void Contents::write(const Allocation &allocation, uint64_t offset, const void *from, size_t bytes,
                     const Instruction &instruction) {
  if (instruction.op == Op::TensormapCopy || instruction.op == Op::TensormapReplace)
    mapPieces[allocation.address + offset].assign(static_cast<const char *>(from), bytes);
  if (!counts(instruction))
    return;
  uint64_t updated = 0;
  std::memcpy(&updated, from, bytes);
  // A counter that wraps by itself does so only when no CTA needs it any more.
  uint64_t step = instruction.combine == Combine::Inc ? 1 : updated - lastRead;
  counters[allocation.address + offset] += step * copiesOf(allocation);
}

} // namespace kix::sim::timing
