#include "Scratch.h"

#include <map>
#include <unordered_map>

namespace kix {
namespace {

/// A buffer takes over none that is this many times as large: a small one that lives long, as
/// batch statistics do, would keep it from the large ones.
constexpr int64_t kMaxSlack = 4;

std::vector<std::string *> bufferNamesOf(Launch &launch) {
  std::vector<std::string *> names;
  for (Argument &argument : launch.args) {
    if (auto *pointer = std::get_if<BufferArgument>(&argument))
      names.push_back(&pointer->buffer);
    else if (auto *map = std::get_if<TensorMapArgument>(&argument))
      names.push_back(&map->buffer);
  }
  return names;
}

class Pool {
public:
  explicit Pool(std::vector<Buffer> &homes) : homes(homes) {}

  /// The number of the buffer that will hold `tenant`.
  size_t acquire(const Buffer &tenant) {
    auto best = free.lower_bound(tenant.bytes());
    if (best == free.end() || best->first > tenant.bytes() * kMaxSlack) {
      if (best == free.begin()) {
        homes.push_back(tenant);
        return homes.size() - 1;
      }
      --best;
    }
    size_t number = free.extract(best).mapped();
    Buffer &home = homes[number];
    if (home.dtype != tenant.dtype || home.shape != tenant.shape) {
      home.shape = {std::max(home.bytes(), tenant.bytes())};
      home.dtype = DType::U8;
    }
    return number;
  }

  void release(size_t number) { free.emplace(homes[number].bytes(), number); }

private:
  std::vector<Buffer> &homes;
  std::multimap<int64_t, size_t> free;
};

} // namespace

void reuseScratch(Program &program) {
  struct Tenant {
    Buffer buffer;
    size_t lastLaunch = 0;
    std::optional<size_t> home;
  };
  std::unordered_map<std::string, Tenant> tenants;
  for (const Buffer &buffer : program.buffers)
    if (buffer.role == Role::Scratch)
      tenants[buffer.name].buffer = buffer;
  std::erase_if(program.buffers, [](const Buffer &buffer) { return buffer.role == Role::Scratch; });
  for (size_t number = 0; number < program.launches.size(); ++number)
    for (std::string *name : bufferNamesOf(program.launches[number]))
      if (auto tenant = tenants.find(*name); tenant != tenants.end())
        tenant->second.lastLaunch = number;

  Pool pool(program.buffers);
  for (size_t number = 0; number < program.launches.size(); ++number) {
    std::set<size_t> vacated;
    for (std::string *name : bufferNamesOf(program.launches[number])) {
      auto found = tenants.find(*name);
      if (found == tenants.end())
        continue;
      Tenant &tenant = found->second;
      if (!tenant.home)
        tenant.home = pool.acquire(tenant.buffer);
      *name = program.buffers[*tenant.home].name;
      if (tenant.lastLaunch == number)
        vacated.insert(*tenant.home);
    }
    for (size_t home : vacated)
      pool.release(home);
  }
}

} // namespace kix
