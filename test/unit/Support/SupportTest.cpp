#include "kix/Support/Error.h"
#include "kix/Support/Json.h"
#include "kix/Support/Process.h"

#include <gmock/gmock.h>

using namespace kix;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(Files, TextLosesByteOrderMarkAndCarriageReturns) {
  TemporaryFolder folder;
  writeFile(folder / "a b/é.txt", "\xEF\xBB\xBFone\r\ntwo\r");
  EXPECT_EQ(readText(folder / "a b/é.txt"), "one\ntwo\r");
}

TEST(Files, FailuresNameThePath) {
  TemporaryFolder folder;
  EXPECT_THAT([&] { readFile(folder / "absent"); }, ThrowsMessage<InputError>(HasSubstr("absent")));
  EXPECT_THAT([&] { readFile(folder.path()); }, ThrowsMessage<InputError>(HasSubstr("directory")));
  writeFile(folder / "file", "");
  EXPECT_THAT([&] { writeFile(folder / "file/below", "x"); },
              ThrowsMessage<InputError>(HasSubstr("file/below")));
}

TEST(Json, RefusesDuplicateKeysAndDeepNesting) {
  EXPECT_EQ(parseJson(R"({"a": {"a": 1}, "b": {"a": 2}})", "f")["b"]["a"], 2);
  EXPECT_THAT([] { parseJson(R"({"a": 1, "a": 2})", "f"); },
              ThrowsMessage<InputError>("f:1: duplicate key \"a\""));
  EXPECT_EQ(parseJson(R"({"a": "\"}[:", "b": ["a", "a"]})", "f")["a"], "\"}[:");
  EXPECT_THAT([] { parseJson(std::string(1000, '['), "f"); },
              ThrowsMessage<InputError>(HasSubstr("nested")));
  EXPECT_THAT([] { parseJson("{\n,", "f"); }, ThrowsMessage<InputError>(HasSubstr("line 2")));
}

TEST(Process, CapturesStreamsAndStatus) {
  ProcessResult result = runProcess({"sh", "-c", "echo out; echo err >&2; exit 3"});
  EXPECT_EQ(result.status, 3);
  EXPECT_EQ(result.output, "out\n");
  EXPECT_EQ(result.errors, "err\n");
}

TEST(Process, IsKilledAtItsLimit) {
  ProcessResult result = runProcess({"sleep", "1000"}, 0.05);
  EXPECT_TRUE(result.timedOut);
  EXPECT_FALSE(result.succeeded());
}
