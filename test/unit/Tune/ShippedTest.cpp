// The winners and the context in manifests/, against today's problems and compiler.
#include "kix/Records/Context.h"
#include "kix/Records/Winner.h"
#include "kix/Records/Workload.h"
#include "kix/Target/Compiler.h"

#include <gmock/gmock.h>

namespace kix {
namespace {

constexpr const char *kRemedy = "; run scripts/record-winners.sh";

class Shipped : public testing::Test {
protected:
  Shipped() {
    setenv("KIX_MANIFESTS", "manifests", 1);
    for (const auto &entry : std::filesystem::directory_iterator("problems"))
      problems.push_back(Problem::load(entry.path()));
  }
  ~Shipped() override { unsetenv("KIX_MANIFESTS"); }

  std::optional<records::Winner> winnerOf(const Problem &problem) const {
    return findWinner(store, problem.graph({}), Precision::Eager, "h100-sxm");
  }

  std::vector<Problem> problems;
  records::Store store{"manifests"};
};

TEST_F(Shipped, EachProblemHasPublishedAndMeasuredTimesBesideIt) {
  for (const Problem &problem : problems) {
    std::multiset<std::string> bases;
    for (const Json &time :
         records::contextTimes(records::signatureOf(problem.graph({})), "h100-sxm"))
      bases.insert(time["basis"]);
    EXPECT_GE(bases.count("published"), 2U) << problem.name();
    EXPECT_GE(bases.count("measured"), 2U) << problem.name();
  }
}

TEST_F(Shipped, EachWinnerStillAppliesAndLeavesNoKnobOpen) {
  if (!std::filesystem::exists("manifests/runs"))
    GTEST_SKIP() << "no winners are shipped";
  for (const Problem &problem : problems) {
    std::optional<records::Winner> winner = winnerOf(problem);
    ASSERT_TRUE(winner) << problem.name() << " has no winner" << kRemedy;
    try {
      EXPECT_EQ(toJson(problem.complete({}, winner->schedule)), toJson(winner->schedule))
          << problem.name() << kRemedy;
    } catch (const IllegalSchedule &error) {
      ADD_FAILURE() << problem.name() << ": " << error.what() << kRemedy;
    }
  }
}

/// A schedule holds no extents. Wherever the default applies, so must the winner.
TEST_F(Shipped, EachWinnerAppliesAtOtherAxes) {
  if (!std::filesystem::exists("manifests/runs"))
    GTEST_SKIP() << "no winners are shipped";
  for (const Problem &problem : problems) {
    Schedule winner = winnerOf(problem).value().schedule;
    for (const auto &[axis, value] : problem.axes()) {
      for (int64_t other : {int64_t{1}, value / 4 * 3, value + 1}) {
        CompileOptions options{{{axis, other}}};
        try {
          problem.complete(options, {});
        } catch (const InputError &) {
          continue;
        }
        try {
          problem.complete(options, winner);
        } catch (const IllegalSchedule &error) {
          ADD_FAILURE() << problem.name() << " at " << axis << "=" << other << ": " << error.what();
        }
      }
    }
  }
}

} // namespace
} // namespace kix
