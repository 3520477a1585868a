// dump_audio FILE: writes the file's 16 kHz mono samples as floats. "-" reads a pipe, and writes
// each packet's samples as they come.
#include <unistd.h>

#include <cstdio>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "media/audio/audio.h"

int main(int argc, char** argv) {
  using namespace tokenmill;
  try {
    if (argc != 2) fail("usage: dump_audio FILE");
    const bool is_pipe = std::string_view(argv[1]) == "-";
    const std::string bytes = is_pipe ? "" : read_file(argv[1], size_t{1} << 30);
    const auto decoder = is_pipe ? open_audio_stream(STDIN_FILENO) : open_audio(bytes, 3600);
    std::vector<float> samples;
    for (bool more = true; more; samples.clear()) {
      more = decoder->read(samples, 1);
      if (!samples.empty()) std::fwrite(samples.data(), sizeof(float), samples.size(), stdout);
      std::fflush(stdout);
    }
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
