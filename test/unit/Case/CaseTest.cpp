#include "kix/Program/Gpu.h"
#include "kix/Program/Program.h"
#include "kix/Support/Error.h"

#include <gmock/gmock.h>

namespace kix {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Program example() {
  Program program{.ptx = "// nothing\n", .tolerance = {0.5, 0.25}};
  program.buffers = {{"z.weight", DType::F16, {2}, Role::Parameter, "abcd"},
                     {"mask", DType::Bool, {3}, Role::Output, std::nullopt, 255, "xyz"}};
  TensorMapArgument map{"z.weight", 16, "tf32", {8, 2}, {32}, {8, 1}, {1, 1}, 32, 128};
  Launch launch{.kernel = "k", .grid = {4, 2, 1}, .overlap = true, .registers = 40};
  launch.args = {BufferArgument{"mask", 1}, map, -3, 4000000000U, int64_t{1} << 40, -INFINITY, 0.1};
  program.launches = {launch};
  program.notes["about"] = "an example";
  return program;
}

TEST(Case, SurvivesARoundTrip) {
  TemporaryFolder first;
  TemporaryFolder second;
  writeCase(example(), first.path());
  Program program = readCase(first.path());
  writeCase(program, second.path());
  EXPECT_EQ(readFile(first / "case.json"), readFile(second / "case.json"));
  EXPECT_EQ(program.buffers[0].before, "abcd");
  EXPECT_EQ(program.buffers[1].dtype, DType::Bool);
  EXPECT_EQ(std::get<float>(program.launches[0].args[5]), -INFINITY);
  EXPECT_EQ(program.notes, example().notes);
  EXPECT_EQ(readJson(first / "case.json")["buffers"]["mask"]["dtype"], "u8");
}

TEST(Case, KeepsNoStaleCubin) {
  TemporaryFolder folder;
  Program program = example();
  program.cubin = "machine code";
  writeCase(program, folder.path());
  EXPECT_EQ(readCase(folder.path()).cubin, "machine code");
  writeCase(example(), folder.path());
  EXPECT_EQ(readCase(folder.path()).cubin, "");
}

TEST(Case, NamesTheCauseOfEachRefusal) {
  struct Damage {
    const char *place;
    Json value;
    const char *message;
  };
  const Damage damages[] = {
      {"/version", kCaseVersion + 1, "use a newer kix"},
      {"/buffers/mask/after", "../mask.after.bin", "outside the folder"},
      {"/buffers/mask/shape/0", 4, "takes 4 bytes, but 'mask.after.bin' has 3"},
      {"/buffers/mask/shape/0", int64_t{1} << 62, "larger than 1 TiB"},
      {"/buffers/mask/fill", 256, "buffers.mask.fill must be an integer from 0 to 255"},
      {"/buffers/mask/role", "result", "not 'result'"},
      {"/launches/0/grid/1", 0, "'grid' has the extent 0"},
      {"/launches/0/args/0/buffer", "y", "unknown buffer 'y'"},
      {"/launches/0/args/2/i32", 1.5, "launches[0].args[2].i32 must be an integer"},
  };
  for (const Damage &damage : damages) {
    TemporaryFolder folder;
    writeCase(example(), folder.path());
    Json document = readJson(folder / "case.json");
    document[Json::json_pointer(damage.place)] = damage.value;
    writeJson(folder / "case.json", document);
    EXPECT_THAT([&] { readCase(folder.path()); },
                ThrowsMessage<InputError>(HasSubstr(damage.message)));
  }
}

TEST(Case, WritesNothingOutsideItsFolder) {
  Program program = example();
  program.buffers.push_back({"../x", DType::U8, {1}, Role::Input, "a"});
  TemporaryFolder folder;
  EXPECT_THROW(writeCase(program, folder / "case"), InputError);
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

std::vector<std::array<int, 5>> readTable(const std::string &name) {
  std::istringstream lines(readText("test/data/h100/micro/" + name));
  std::vector<std::array<int, 5>> rows;
  for (std::string line; std::getline(lines, line);) {
    std::array<int, 5> row{};
    if (sscanf(line.c_str(), "%d,%d,%d,%d,%d", &row[0], &row[1], &row[2], &row[3], &row[4]) == 5)
      rows.push_back(row);
  }
  EXPECT_GT(rows.size(), 10U);
  return rows;
}

TEST(Gpu, OccupancyIsTheCards) {
  const Gpu &gpu = findGpu("h100-sxm");
  for (auto [registers, limit, threads, shared, ctas] : readTable("occupancy.csv"))
    EXPECT_EQ(gpu.ctasPerSm(threads, registers, shared), ctas) << registers << " " << threads;
  for (auto [threads, shared, size, clusters, ctas] : readTable("cluster-occupancy.csv"))
    EXPECT_EQ(gpu.residentClusters(size, gpu.ctasPerSm(threads, 16, shared)), clusters) << size;
  EXPECT_THROW(findGpu("a100"), InputError);
}

} // namespace
} // namespace kix
