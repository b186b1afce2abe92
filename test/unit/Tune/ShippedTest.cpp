// The winners and the context in manifests/, against today's problems and compiler.
#include "kix/Records/Context.h"
#include "kix/Records/Winner.h"
#include "kix/Records/Workload.h"
#include "kix/Ref/Check.h"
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

TEST_F(Shipped, EachWinnerIsRightAtAxesThatFillNoTile) {
  if (!std::filesystem::exists("manifests/runs"))
    GTEST_SKIP() << "no winners are shipped";
  const Axes odd{{"batch_size", 3},
                 {"length", 77},
                 {"in_channels", 13},
                 {"out_channels", 21},
                 {"height", 7},
                 {"width", 10},
                 {"num_input_features", 5},
                 {"num_output_features", 11},
                 {"seq_len", 5},
                 {"input_size", 13},
                 {"hidden_size", 21},
                 {"num_layers", 2},
                 {"num_features", 7},
                 {"feature_size", 33},
                 {"num_clusters", 5},
                 {"ghost_clusters", 3},
                 {"max_seqlen", 37},
                 {"n_embd", 60},
                 {"n_head", 3}};
  for (const Problem &problem : problems) {
    CompileOptions options{odd};
    std::erase_if(options.axes,
                  [&](const auto &axis) { return !problem.axes().contains(axis.first); });
    Program program = problem.compile(options, winnerOf(problem).value().schedule).program;
    ref::CheckResult result =
        ref::check(problem.graph(options.axes), program, *openDevice("sim"), Precision::Eager);
    EXPECT_TRUE(result.passed()) << problem.name() << ": " << result.summary();
  }
}

} // namespace
} // namespace kix
