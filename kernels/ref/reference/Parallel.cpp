#include "Parallel.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

namespace kix::ref {

/// Enough work to outweigh starting a thread.
constexpr int64_t kOperationsPerRange = 1 << 19;

void parallelFor(int64_t count, int64_t cost, const std::function<void(int64_t, int64_t)> &body) {
  static const int64_t cores = std::max(1U, std::thread::hardware_concurrency());
  static thread_local bool nested = false;
  int64_t step = std::max(
      {int64_t{1}, kOperationsPerRange / std::max<int64_t>(cost, 1), count / (16 * cores)});
  int64_t workers = nested ? 1 : std::min(cores, count / step);
  if (workers <= 1) {
    if (count > 0)
      body(0, count);
    return;
  }

  std::atomic<int64_t> next = 0;
  std::mutex guard;
  std::exception_ptr failure;
  auto work = [&] {
    nested = true;
    try {
      for (int64_t begin; (begin = next.fetch_add(step)) < count;)
        body(begin, std::min(count, begin + step));
    } catch (...) {
      std::lock_guard lock(guard);
      failure = std::current_exception();
      next = count;
    }
    nested = false;
  };
  {
    std::vector<std::jthread> threads;
    for (int64_t i = 1; i < workers; ++i)
      threads.emplace_back(work);
    work();
  }
  if (failure)
    std::rethrow_exception(failure);
}

} // namespace kix::ref
