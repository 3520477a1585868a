#include <gmock/gmock.h>

#include "base/files.h"
#include "base/json.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"
#include "tools/batch/journal.h"
#include "tools/batch/line_reader.h"

namespace tokenmill::batch {
namespace {

Json journal_settings() {
  return {{"model", "m"}};
}

std::string journal_of_two(const std::filesystem::path& path) {
  Journal journal(path);
  journal.begin(journal_settings(), false);
  journal.add(Digest::of("a"), {200, R"({"a":1})"});
  journal.add(Digest::of("b"), {400, R"({"b":2})"});
  return read_file(path, 1000);
}

TEST(BatchLines, EveryLineEndCountsOnce) {
  const TempDir folder;
  write_file(folder / "in", "\xEF\xBB\xBF\r\none\r\n\n \t\ntwo\r\xEF\xBB\xBFthree");
  LineReader reader(folder / "in");
  std::string lines;
  while (const auto line = reader.next()) lines += fmt::format("{}:{} ", line->number, line->text);
  EXPECT_EQ(lines, "2:one 5:two 6:three ");
  EXPECT_EQ(reader.bytes_left(), 0U);
}

TEST(BatchJournal, CutAnywhereItKeepsTheWholeRecordsAndTakesMore) {
  const TempDir folder;
  const std::string whole = journal_of_two(folder / "journal");
  for (size_t size = 0; size <= whole.size(); ++size) {
    write_file(folder / "journal", whole.substr(0, size));
    {
      Journal journal(folder / "journal");
      journal.begin(journal_settings(), false);
      journal.add(Digest::of("c"), {200, "{}"});
    }
    Journal journal(folder / "journal");
    journal.begin(journal_settings(), false);
    const auto lines = std::ranges::count(whole.substr(0, size), '\n');
    EXPECT_EQ(journal.contains(Digest::of("a")), lines >= 2) << size;
    EXPECT_EQ(journal.contains(Digest::of("b")), lines == 3) << size;
    EXPECT_EQ(journal.reply(Digest::of("c")).json, "{}") << size;
  }
}

TEST(BatchJournal, ADamagedRecordCostsOnlyItself) {
  const TempDir folder;
  std::string text = journal_of_two(folder / "journal");
  text[text.find(":1}") + 1] = '7';
  write_file(folder / "journal", text);
  Journal journal(folder / "journal");
  journal.begin(journal_settings(), false);
  EXPECT_FALSE(journal.contains(Digest::of("a")));
  EXPECT_EQ(journal.reply(Digest::of("b")).status, 400);
}

TEST(BatchJournal, TheEnginesFailuresAreTriedAgain) {
  const TempDir folder;
  for (int run = 0; run < 2; ++run) {
    Journal journal(folder / "journal");
    journal.begin(journal_settings(), false);
    EXPECT_FALSE(journal.contains(Digest::of("a")));
    journal.add(Digest::of("a"), {500, "{}"});
    EXPECT_EQ(journal.reply(Digest::of("a")).status, 500);
  }
}

TEST(BatchJournal, Version1KeepsOpeningAndALaterOneIsLeftAlone) {
  const TempDir folder;
  std::string text =
      "tokenmill batch journal 1 {\"model\":\"m\"}\n"
      "cc000eeb195ef85bfce22490cebcd1ca a96faf705af16834e6c632b61e964e1f 200 {\"a\":1}\n";
  write_file(folder / "journal", text);
  {
    Journal journal(folder / "journal");
    journal.begin({{"model", "m"}, {"--added-later", 1}}, false);
    EXPECT_EQ(journal.reply(Digest::of("a")).json, R"({"a":1})");
  }
  text[text.find('1')] = '2';
  write_file(folder / "journal", text);
  EXPECT_ERROR(Journal(folder / "journal").begin(journal_settings(), false), "newer tokenmill");
  EXPECT_EQ(read_file(folder / "journal", 1000), text);
}

}  // namespace
}  // namespace tokenmill::batch
