// The simulator against what a real H100 did.
#include "Harness.h"

#include <gmock/gmock.h>

namespace kix::sim::test {
namespace {

using Row = std::vector<std::string>;

const Path kRecorded = "test/data/h100";

Row split(const std::string &text, char separator) {
  Row parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);)
    parts.push_back(part);
  return parts;
}

/// Rows after the header, grouped by their first column.
std::map<std::string, std::vector<Row>> readTable(const std::string &name) {
  std::map<std::string, std::vector<Row>> groups;
  Row lines = split(readText(kRecorded / "micro" / name), '\n');
  for (size_t index = 1; index < lines.size(); ++index) {
    Row row = split(lines[index], ',');
    groups[row[0]].push_back(row);
  }
  return groups;
}

uint32_t fromHex(const std::string &text) {
  return text.empty() ? 0 : std::stoul(text, nullptr, 16);
}

std::vector<Path> casesUnder(const Path &folder) {
  std::vector<Path> cases;
  for (const auto &entry : std::filesystem::recursive_directory_iterator(folder))
    if (entry.path().filename() == "case.json")
      cases.push_back(entry.path().parent_path());
  return cases;
}

void expectAsRecorded(const Path &folder) {
  SCOPED_TRACE(folder.string());
  Program program = readCase(folder);
  Memory memory;
  std::optional<Fault> fault = run(program, memory).fault;
  ASSERT_EQ(fault ? fault->kind : "none", program.notes.value("fault", "none"))
      << (fault ? fault->message : "");
  if (!fault) {
    EXPECT_TRUE(
        std::ranges::any_of(program.buffers, [](const Buffer &b) { return b.after.has_value(); }));
    EXPECT_TRUE(findMismatches(program, memory).empty());
    return;
  }
  EXPECT_THAT(lineOf(program.ptx, fault->line),
              testing::ContainsRegex("ld\\.|st\\.|cp\\.|wgmma|bar"));
  EXPECT_THAT(fault->message, testing::ContainsRegex("(thread|warp) [0-9]+.* of CTA"));
  EXPECT_THAT(fault->message, testing::ContainsRegex("address 0x|barrier [0-9]|an accumulator"));
}

TEST(Recorded, ConformanceCases) {
  std::vector<Path> cases = casesUnder(kRecorded / "conformance");
  EXPECT_GE(cases.size(), 61U);
  std::ranges::for_each(cases, expectAsRecorded);
}

TEST(Recorded, Yardsticks) {
  const char *shared = std::getenv("KIX_SHARED");
  Path folder = Path(shared ? shared : "../shared") / "h100" / "yardsticks";
  if (!std::filesystem::exists(folder))
    GTEST_SKIP() << "the yardsticks are not at " << folder << "; set KIX_SHARED";
  std::vector<Path> cases = casesUnder(folder);
  std::erase_if(cases, [&](const Path &path) {
    return *std::next(path.lexically_relative(folder).begin()) != "small";
  });
  EXPECT_GE(cases.size(), 12U);
  std::ranges::for_each(cases, expectAsRecorded);
}

/// Whether an approximate instruction's result lies within the card's measured error of the card's.
bool isAsClose(const std::string &op, float input, float simulated, float card) {
  if (op.find("approx") == std::string::npos && op != "div.full.f32")
    return false;
  double ulp = std::max(std::ldexp(1.0, std::ilogb(card) - 23), 0x1p-149);
  double allowed = op.starts_with("tanh") ? 8e-6
                   : op.starts_with("sin") || op.starts_with("cos")
                       ? std::max(6.5e-7, 2e-7 * std::abs(input))
                   : op.starts_with("lg2") ? std::max(2.2e-7, 3 * ulp)
                                           : 3 * ulp;
  return std::isfinite(card) && std::abs(double{simulated} - card) <= allowed;
}

TEST(Recorded, ScalarResults) {
  for (const auto &[op, rows] : readTable("scalar-results.csv")) {
    std::string body = "ld.global.b32 %r0, [%xt]; ld.global.b32 %r1, [%xt+256];";
    if (op.starts_with("red")) {
      std::string place = op.starts_with("red.global") ? "global" : "shared";
      std::string address = place == "global" ? "[%zt]" : "[%st]";
      body += concat("st.", place, ".b32 ", address, ", %r0; ", op, " ", address, ", %r1; ld.",
                     place, ".b32 %r2, ", address, ";");
    } else {
      body += op + (rows[0][2].empty() ? " %r2, %r0;" : " %r2, %r0, %r1;");
    }
    Program program = programOf(body + "st.global.b32 [%yt], %r2;", {.threads = 64});
    std::vector<uint32_t> inputs(kWords);
    for (size_t index = 0; index < rows.size(); ++index)
      std::tie(inputs[index], inputs[64 + index]) =
          std::pair(fromHex(rows[index][1]), fromHex(rows[index][2]));
    program.buffers[0].before = bytesOf(inputs);
    std::vector<uint32_t> results = outputOf(program);
    for (size_t index = 0; index < rows.size(); ++index) {
      uint32_t card = fromHex(rows[index][3]);
      auto real = [](uint32_t bits) { return std::bit_cast<float>(bits); };
      EXPECT_TRUE(results[index] == card ||
                  isAsClose(op, real(inputs[index]), real(results[index]), real(card)))
          << op << " " << rows[index][1] << " " << rows[index][2] << " gives " << std::hex
          << results[index] << ", not " << card;
    }
  }
}

/// A 64 x 8 product whose accumulators start as the words of x from 12288 on, and end in y.
Program productOf(const std::string &type, uint64_t a, uint64_t b, bool transposesA = false) {
  std::string transposes = type == "tf32" ? "" : transposesA ? ", 1, 0" : ", 0, 0";
  return programOf(
      concat(kFillShared, "mad.wide.u32 %d0, %t, 16, %x; mad.wide.u32 %d1, %t, 16, %y;",
             "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0+49152]; wgmma.fence.sync.aligned;",
             "wgmma.mma_async.sync.aligned.m64n8k", type == "tf32" ? 8 : 16, ".f32.", type, ".",
             type, " {%r0, %r1, %r2, %r3}, ", a, ", ", b, ", 1, 1, 1", transposes, ";",
             "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;",
             "st.global.v4.b32 [%d1], {%r0, %r1, %r2, %r3};"),
      {.threads = 128});
}

size_t accumulatorWord(int row, int column) {
  return (row / 16 * 32 + row % 8 * 4 + column / 2) * 4 + row % 16 / 8 * 2 + column % 2;
}

/// Writes element k of a row of a K-major matrix with a leading offset of 128 and a stride of 256.
void put(std::string &image, size_t start, int row, int k, int size, uint32_t bits) {
  std::memcpy(&image[start + row / 8 * 256 + row % 8 * 16 + k * size / 16 * 128 + k * size % 16],
              &bits, size);
}

TEST(Recorded, DotProducts) {
  int checked = 0;
  for (const auto &[type, rows] : readTable("wgmma-dot-products.csv")) {
    int size = type == "tf32" ? 4 : 2;
    Program program = productOf(type, descriptor(0, 128, 256), descriptor(2048, 128, 256));
    // Alone, so that an ordinary vector takes the vectorised path.
    for (const Row &row : rows) {
      std::string image(kWords * 4, 0);
      int at = checked++;
      Row a = split(row[1], ' ');
      Row b = split(row[2], ' ');
      for (size_t k = 0; k < a.size(); ++k) {
        put(image, 0, at % 64, k, size, fromHex(a[k]));
        put(image, 2048, at % 8, k, size, fromHex(b[k]));
      }
      uint32_t c = fromHex(row[3]);
      size_t word = accumulatorWord(at % 64, at % 8);
      std::memcpy(&image[49152 + word * 4], &c, 4);
      program.buffers[0].before = image;
      EXPECT_EQ(outputOf(program)[word], fromHex(row[4])) << type << " " << row[1];
    }
  }
  EXPECT_EQ(checked, 600);
}

/// With B a selection of three columns, D shows which of A's elements the descriptor reaches.
TEST(Recorded, Descriptors) {
  constexpr size_t kMatrixB = 48128;
  int checked = 0;
  for (const auto &[type, rows] : readTable("wgmma-descriptors.csv")) {
    int size = type == "tf32" ? 4 : 2;
    int depth = 32 / size;
    // Each element is a distinct normal number.
    auto bitsAt = [&](uint32_t address) {
      return size == 4 ? 0x20000000 + (address / 4 << 13) : 0x400 + address / 2;
    };
    std::string image(kWords * 4, 0);
    for (uint32_t address = 0; address < kMatrixB; address += size) {
      uint32_t bits = bitsAt(address);
      std::memcpy(&image[address], &bits, size);
    }
    for (int column = 0; int k : {0, depth / 2 + 1, depth - 1})
      put(image, kMatrixB, column++, k, size, size == 4 ? 0x3f800000 : 0x3c00);
    for (const Row &row : rows) {
      auto number = [&](int column) { return std::stoi(row[column]); };
      Program program =
          productOf(type, descriptor(number(3), number(4), number(5), number(2), number(6)),
                    descriptor(kMatrixB, 128, 256), row[1] == "MN");
      program.buffers[0].before = image;
      std::vector<uint32_t> d = outputOf(program);
      for (int field = 7; int m : {0, 1, 7, 10, 37, 63}) {
        for (int column = 0; const std::string &address : split(row[field++], ' ')) {
          uint32_t bits = bitsAt(std::stoi(address));
          EXPECT_EQ(d[accumulatorWord(m, column++)], size == 4 ? bits : (bits << 13) + 0x38000000)
              << testing::PrintToString(row);
        }
      }
      ++checked;
    }
  }
  EXPECT_EQ(checked, 432);
}

/// Runs one row of the TMA table: shared memory starts as x and ends in y, and the tensor is z.
/// A case cannot ask for NaN fill, so for that the kernel edits a copy of its map.
std::optional<Fault> runCopy(const Json &row, Memory &memory) {
  const Json &map = row["map"];
  std::string operation = row["operation"];
  std::string tile = concat("[%s+", row["shared_offset"], "]");
  std::string tensor = concat("[%map, {", row["coordinates"][0], ", ", row["coordinates"][1], ", ",
                              row["coordinates"][2], "}]");
  int bytes = row.value("barrier_bytes", 16);
  std::string copy =
      operation == "load"
          ? concat("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes ",
                   tile, ", ", tensor, ", [%bar];")
      : operation == "store" ? concat("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group ",
                                      tensor, ", ", tile, ";")
      : operation == "add"
          ? concat("cp.reduce.async.bulk.tensor.3d.global.shared::cta.add.bulk_group ", tensor,
                   ", ", tile, ";")
          : concat("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes ", tile,
                   ", [%z+", row["global_offset"], "], ", bytes, ", [%bar];");
  if (map["nan_fill"])
    copy = "mov.u64 %d0, 0; " +
           concat("copy: add.u64 %d1, %map, %d0; add.u64 %d2, %y, %d0; ld.b64 %d3, [%d1]; st.b64 "
                  "[%d2+32768], %d3;",
                  "add.u64 %d0, %d0, 8; setp.lt.u64 %p1, %d0, 128; @%p1 bra copy; add.u64 %map, "
                  "%y, 32768;",
                  "tensormap.replace.tile.fill_mode.global.b1024.b32 [%map], 1;") +
           copy;
  bool isLoad = operation.ends_with("load");
  Program program = programOf(
      concat(kFillShared, "@!%first bra done; mbarrier.init.shared.b64 [%bar], 1;",
             "mbarrier.arrive.expect_tx.shared.b64 _, [%bar], ", isLoad ? bytes : 0, ";", copy,
             "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; "
             "mbarrier.try_wait.parity.shared.b64 %p0, [%bar], 0; @!%p0 trap;",
             "done: bar.sync 0; add.u32 %r2, %s, 16384;",
             "dump: ld.shared.b32 %r0, [%st]; st.global.b32 [%yt], %r0; add.u32 %st, %st, 512; "
             "add.u64 %yt, %yt, 512;",
             "setp.lt.u32 %p0, %st, %r2; @%p0 bra dump;"),
      {.threads = 128});
  program.launches[0].args[3] =
      TensorMapArgument{"z",
                        operation == "bulk load" ? 0 : row["global_offset"].get<int>(),
                        map["dtype"],
                        map["dims"],
                        map["strides"],
                        map["box"],
                        map["element_strides"],
                        map["swizzle"]};
  return run(program, memory).fault;
}

TEST(Recorded, TensorCopies) {
  constexpr uint32_t kUntouched = 0xabababab;
  Row lines = split(readText(kRecorded / "micro" / "tma-results.jsonl"), '\n');
  EXPECT_EQ(lines.size(), 65U);
  for (const std::string &line : lines) {
    Json row = Json::parse(line);
    // A plain copy needs no map, but the kernel takes one.
    row.emplace("map", Json::parse(lines[0])["map"]);
    row.emplace("coordinates", Json::array({0, 0, 0}));
    SCOPED_TRACE(row["name"].get<std::string>());
    std::vector<uint32_t> source(kWords);
    std::iota(source.begin(), source.end(), 0);
    std::vector<uint32_t> destination(kWords, kUntouched);
    auto overlay = [&](std::vector<uint32_t> &words, const char *key) {
      for (size_t index = 0; const Json &word : row.value(key, Json::array()))
        words[index++] = fromHex(word);
    };
    overlay(source, "source");
    overlay(destination, "destination_before");
    bool isLoad = row["operation"].get<std::string>().ends_with("load");
    Memory memory{{"x", bytesOf(isLoad ? destination : source)},
                  {"z", bytesOf(isLoad ? source : destination)}};
    std::optional<Fault> fault = runCopy(row, memory);
    ASSERT_EQ(fault ? fault->kind : "none", row["result"] == 0     ? "none"
                                            : row["result"] == 715 ? "illegal-instruction"
                                                                   : "misaligned")
        << (fault ? fault->message : "");
    if (fault)
      continue;
    for (size_t index = 0; index < row.value("words", Json::array()).size(); ++index)
      destination[row["words"][index]] = row["values"][index];
    overlay(destination, "destination_after");
    std::vector<uint32_t> actual = wordsOf(memory[isLoad ? "y" : "z"]);
    size_t known = row.contains("source") ? row["destination_after"].size() : 4096;
    actual.resize(known);
    destination.resize(known);
    EXPECT_EQ(actual, destination);
  }
}

} // namespace
} // namespace kix::sim::test
