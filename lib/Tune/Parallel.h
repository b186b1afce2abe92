#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <vector>

namespace kix::tune {

/// Calls `body` with each index below `count`, on up to `threads` threads. Rethrows.
inline void inParallel(size_t count, size_t threads, const std::function<void(size_t)> &body) {
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min(count, threads))
    workers.push_back(std::async(std::launch::async, [&] {
      for (size_t index = next++; index < count; index = next++)
        body(index);
    }));
  for (std::future<void> &worker : workers)
    worker.get();
}

} // namespace kix::tune
