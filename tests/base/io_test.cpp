#include <csignal>

#include "base/files.h"
#include "base/json.h"
#include "base/log.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

TEST(Files, ReadingNamesTheFileAndTheCause) {
  const TempDir folder;
  EXPECT_EQ(read_file(write_file(folder / "a", "12345"), 5), "12345");
  EXPECT_ERROR(read_file(folder / "a", 4), "a is larger than the limit of 4 bytes");
  EXPECT_ERROR(read_file(folder / "b", 4), "b: No such file");
  EXPECT_ERROR(MappedFile{folder.path()}, "is not a regular file");
}

TEST(Files, AnAtomicFileReplacesTheOldOneOnlyOnCommit) {
  const TempDir folder;
  const auto path = write_file(folder / "a", "old");
  AtomicFile(path).write("abandoned");
  EXPECT_EQ(read_file(path, 99), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);

  AtomicFile file(path);
  file.write("new");
  EXPECT_EQ(read_file(path, 99), "old");
  file.commit();
  EXPECT_EQ(read_file(path, 99), "new");
}

TEST(Files, ReleasedPagesStayReadable) {
  const TempDir folder;
  const MappedFile file(write_file(folder / "a", std::string(20000, 'x')));
  file.release(file.bytes().subspan(5000, 10000));
  EXPECT_THAT(file.bytes(), testing::Each(std::byte{'x'}));
  EXPECT_TRUE(MappedFile(write_file(folder / "empty", "")).bytes().empty());
}

TEST(FilesDeathTest, AMappedFileThatIsTruncatedIsNamed) {
  const TempDir folder;
  const MappedFile before(write_file(folder / "before", "x"));
  const MappedFile file(write_file(folder / "weights", std::string(200000, 'x')));
  const MappedFile after(write_file(folder / "after", "x"));
  resize_file(file.path(), 10);
  const volatile std::byte* last = &file.bytes().back();
  EXPECT_EXIT(std::exit(static_cast<int>(*last)), testing::ExitedWithCode(1),
              "/weights was truncated");
  // Any other SIGBUS is still fatal.
  EXPECT_DEATH(std::raise(SIGBUS), "");
}

TEST(Json, KeepsKeyOrderAndTheLastOfRepeatedKeys) {
  EXPECT_EQ(dump_json(parse_json("\xEF\xBB\xBF{\"b\":1,\"a\":[{}],\"b\":2}", "text")),
            R"({"b":2,"a":[{}]})");
}

TEST(Json, LimitsNesting) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kMaxJsonDepth), "body").is_array());
  EXPECT_ERROR(parse_json(nested(kMaxJsonDepth + 1), "body"), "body is nested more than");
  EXPECT_THROW(parse_json("{", "body"), UsageError);
}

TEST(Json, FilesMayHoldPythonsNonFiniteNumbers) {
  const TempDir folder;
  const auto path = write_file(folder / "a", R"([Infinity, -Infinity, NaN, -1, "\"NaN"])");
  EXPECT_EQ(dump_json(read_json_file(path)), R"([null,null,null,-1,"\"NaN"])");
}

TEST(Json, DumpingReplacesBytesThatAreNotUtf8) {
  EXPECT_EQ(dump_json("a\xFF"), "\"a\uFFFD\"");
}

TEST(Log, TextCannotForgeALineAndLevelsFilter) {
  testing::internal::CaptureStderr();
  log_info("a{}", "\nb\x1b");
  set_log_level(LogLevel::error);
  log_warning("hidden");
  set_log_level(LogLevel::info);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::EndsWith(" a\\x0ab\\x1b\n"));
}

}  // namespace
}  // namespace tokenmill
