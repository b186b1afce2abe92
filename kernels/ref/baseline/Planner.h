// Turns ops into steps on a stream, as eager would run them, and gives their tensors memory.
#pragma once

#include "kernels/ref/device/Arguments.h"
#include "kernels/ref/reference/Array.h"
#include "kernels/ref/reference/OpView.h"
#include "kix/Ref/Baseline.h"

#include <cstring>

namespace kix::ref {

/// A strided tensor on the device. Strides and the offset count elements.
struct View {
  /// The planner may hand the memory out again once no view holds it.
  std::shared_ptr<DeviceMemory> memory;
  DType dtype = DType::F32;
  Shape shape, strides;
  int64_t offset = 0;

  /// False for an absent operand.
  explicit operator bool() const { return memory != nullptr; }
  /// Null for an absent operand.
  char *data() const;
  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return elementsOf(shape); }
  int64_t bytes() const { return elements() * byteSize(dtype); }
  bool isDense() const;
  bool isAligned(int64_t bytes) const { return reinterpret_cast<uintptr_t>(data()) % bytes == 0; }

  View permuted(const Shape &order) const;
  /// Swaps the last two dimensions.
  View transposed() const;
  View broadcastTo(const Shape &to) const;
  View narrowed(int axis, int64_t first, int64_t count, int64_t step = 1) const;
  /// Nothing if the strides allow no view.
  std::optional<View> viewedAs(const Shape &to) const;
};

/// Dimensions, outermost first, with the strides of several tensors along them.
struct Dimensions {
  Shape extents;
  std::vector<Shape> strides;

  Dimensions picked(const Shape &order) const;
  /// By the size of one tensor's strides, largest first.
  Dimensions sortedBy(size_t tensor) const;
  /// Without extents of 1, and with neighbours merged where all strides allow. Never empty.
  Dimensions merged() const;

  template <int Tensors, int Rank>
  void describe(device::IndexSpace<Tensors, Rank> &space) const {
    space.rank = std::ssize(extents);
    if (space.rank > Rank)
      throw BaselineUnavailable("needs ", space.rank, " strided dimensions, and has ", Rank);
    for (int64_t d = 0; d < space.rank; ++d) {
      space.extents[d] = device::Divisor::of(extents[space.rank - 1 - d]);
      for (int t = 0; t < Tensors; ++t)
        space.strides[t][d] = strides[t][space.rank - 1 - d];
    }
  }
};

device::Type deviceType(DType type);

struct Step {
  std::string name;
  Enqueue enqueue;
  std::function<Program()> asProgram; ///< Only for a plain kernel.
};

class Blas;
class Dnn;

class Planner {
public:
  Planner(CudaDevice &device, Precision precision) : device(device), precision(precision) {}
  ~Planner();

  CudaDevice &device;
  const Precision precision;
  /// Where `add` puts steps.
  std::vector<Step> steps;
  /// Untimed steps, to run again whenever a port has been written.
  std::vector<Step> packing;
  std::set<std::string> caveats;
  /// The memory of ports and constants, which no timed step computes.
  std::set<const DeviceMemory *> given;
  /// Whether `allocate` may return memory that earlier steps use.
  bool reusesMemory = true;
  /// The libraries' handles, made on first use.
  std::shared_ptr<Blas> blas;
  std::shared_ptr<Dnn> dnn;

  /// Dense, for later steps alone.
  View allocate(DType dtype, const Shape &shape);
  /// Dense, and never used for anything else, so it may be filled now.
  View allocateForGood(DType dtype, const Shape &shape);
  View constant(const HostTensor &value);

  /// All library calls share one workspace, which moves when it grows.
  void reserveWorkspace(size_t bytes);
  void *workspace() const { return sharedWorkspace.pointer(); }

  void add(std::string name, Enqueue enqueue);
  Step copyStep(void *to, const void *from, int64_t bytes) const;

  using Pointers = std::array<const void *, device::kPointers>;
  struct Grid {
    int64_t threads; ///< Along x; rounded up to whole CTAs.
    int parts = 1;   ///< CTAs along y.
  };

  template <typename Arguments>
  void launch(const std::string &kernel, Grid grid, Pointers pointers, const Arguments &arguments) {
    Words words{};
    static_assert(sizeof arguments <= sizeof words);
    std::memcpy(words.data(), &arguments, sizeof arguments);
    launchWithWords(kernel, grid, pointers, words);
  }

private:
  using Words = std::array<uint64_t, device::kWords>;
  void launchWithWords(const std::string &kernel, Grid grid, Pointers pointers, Words words);
  Program asProgram(Launch launch, const Pointers &pointers, const Words &words) const;
  CUfunction load(const std::string &kernel);

  std::vector<std::shared_ptr<DeviceMemory>> reusable, reserved;
  DeviceMemory sharedWorkspace;
  std::map<std::string, CUfunction> functions;
  std::vector<CUmodule> modules;
};

/// The PTX of all plain kernels.
std::string_view plainKernels();
/// A module with one of them.
std::string plainKernel(const std::string &name);

} // namespace kix::ref
