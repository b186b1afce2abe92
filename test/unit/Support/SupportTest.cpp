#include "kix/Support/Error.h"
#include "kix/Support/Folder.h"
#include "kix/Support/Json.h"
#include "kix/Support/Process.h"

#include <fstream>
#include <gmock/gmock.h>
#include <sys/stat.h>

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

TEST(Folder, NoNameOrLinkLeadsOutside) {
  namespace fs = std::filesystem;
  TemporaryFolder top;
  Path folder = top / "folder";
  writeFile(top / "secret", "secret");
  writeFile(folder / "sub/file", "own");
  fs::create_symlink("sub/file", folder / "inward");
  fs::create_symlink("../secret", folder / "outward");
  fs::create_symlink("../new", folder / "dangling");
  fs::create_symlink("..", folder / "up");
  fs::create_symlink("loop", folder / "loop");
  fs::create_symlink("folder", top / "alias");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);

  EXPECT_EQ(readFile(pathInside(top / "alias", "inward")), "own");
  EXPECT_EQ(pathInside(folder, "sub/new/file"), folder / "sub/new/file");
  for (const char *name : {"/secret", "../secret", "new/../../secret", "outward", "dangling",
                           "up/secret", "up/new/file", "loop", "pipe"})
    EXPECT_THAT([&] { pathInside(folder, name); }, ThrowsMessage<InputError>(HasSubstr(name)));

  EXPECT_THROW(targetInside(folder, "up/secret"), InputError);
  for (const char *name : {"outward", "dangling", "pipe"}) {
    writeFile(targetInside(folder, name), "written");
    EXPECT_EQ(readFile(pathInside(folder, name)), "written");
  }
  EXPECT_EQ(readFile(top / "secret"), "secret");
  EXPECT_FALSE(fs::exists(top / "new"));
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

TEST(Process, WhatItStartedIsKilledWithIt) {
  ProcessResult result = runProcess({"sh", "-c", "sleep 30 & echo $!; wait"}, 1);
  Path status = concat("/proc/", std::stoi(result.output), "/stat");
  std::string line;
  std::getline(std::ifstream(status), line);
  EXPECT_THAT(line, testing::Not(HasSubstr("(sleep) S")));
}
