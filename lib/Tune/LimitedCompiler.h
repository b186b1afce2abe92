#pragma once

#include "kix/Tune/Backend.h"

namespace kix::tune {

class OutOfTime : public Error {
public:
  OutOfTime() : Error("the time ran out") {}
};

/// Throws OutOfTime in place of any work, once no seconds are left. Planning runs in this process
/// and cannot be killed, and a large problem needs many plans between two trials.
class LimitedCompiler : public Compiler {
public:
  LimitedCompiler(Compiler &inner, std::function<double()> secondsLeft)
      : inner(inner), secondsLeft(std::move(secondsLeft)) {}

  std::string build() override { return inner.build(); }
  std::string ptxasVersion() override { return inner.ptxasVersion(); }
  Axes axes() override { return inner.axes(); }
  Graph graph(const Axes &overrides) override { return inTime().graph(overrides); }
  std::map<std::string, AxisUse> axisUses() override { return inTime().axisUses(); }

  Schedule complete(const CompileOptions &options, const Schedule &partial) override {
    return inTime().complete(options, partial);
  }

  SearchSpace searchSpace(const CompileOptions &options, const Schedule &partial) override {
    return inTime().searchSpace(options, partial);
  }

  Compiled compile(const CompileOptions &options, const Schedule &schedule,
                   const std::optional<std::string> &region, double seconds) override {
    try {
      return inTime().compile(options, schedule, region, std::min(seconds, secondsLeft()));
    } catch (const CompileTimeout &) {
      inTime();
      throw;
    }
  }

private:
  Compiler &inTime() {
    if (secondsLeft() <= 0)
      throw OutOfTime();
    return inner;
  }

  Compiler &inner;
  std::function<double()> secondsLeft;
};

} // namespace kix::tune
