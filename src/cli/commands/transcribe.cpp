#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <memory>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "cli/command.h"
#include "cli/speech/sample_reader.h"
#include "cli/speech/transcriber.h"
#include "media/audio/audio.h"
#include "service/service.h"
#include "settings/engine_flags.h"

namespace tokenmill {
namespace {

class TranscribeCommand final : public Command {
  void declare(Flags& flags) override {
    add_model_flags(flags, options_.model, options_.revision).required();
    const std::string outer = flags.group("Model");
    add_quantization_flag(flags, options_.loading.quantization);
    flags.add("threads", options_.threads, "Compute threads (default: the physical cores)")
        .range(1, 1024);
    flags.group(outer);
    flags.add("file", file_, "A recording; - is standard input, which may be a live stream")
        .positional()
        .required()
        .value("FILE");
    flags.add("language", request_.language, "What is spoken, such as en or de (default: detected)")
        .value("CODE");
    flags.add("translate", request_.translate, "Translate into English");
    flags.add("initial-prompt", request_.prompt, "Text that guides spelling and style")
        .value("TEXT");
    flags.add_choice("format", format_, transcript_formats(), "What to print");
  }

  void run() override {
    // The input comes first, so that a wrong one is refused before a model is downloaded.
    if (file_ == "-" || std::filesystem::is_other(file_)) {
      SampleReader reader(open_stream());
      with_model([&](Transcriber& transcriber) { transcriber.print_stream(reader); });
      return;
    }
    const MappedFile file(file_);
    const std::unique_ptr<AudioDecoder> decoder = open_audio(
        {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()}, kAnyAudioLength);
    with_model([&](Transcriber& transcriber) {
      transcriber.print_recording(std::bind_front(&AudioDecoder::read, decoder.get()));
    });
  }

  int open_stream() const {
    if (file_ == "-" && isatty(STDIN_FILENO) != 0) {
      fail<UsageError>("standard input is a terminal; pipe a recording into it, or name a file");
    }
    const int descriptor =
        file_ == "-" ? dup(STDIN_FILENO) : open(file_.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) fail("cannot open {}: {}", file_, std::strerror(errno));
    return descriptor;
  }

  void with_model(const std::function<void(Transcriber&)>& use) const {
    ServiceOptions options = ServiceOptions::local({.runtime = options_});
    options.log_versions = false;
    Service service(std::move(options));
    service.load();
    const std::shared_ptr<ModelVersion> model = service.models.find({});
    if (model->task() != Task::transcribe) {
      fail<UsageError>("{} {}; this command needs a speech model, such as openai/whisper-base",
                       options_.model, describe(model->task()));
    }
    Transcriber transcriber(model->as<SpeechRuntime>(Task::transcribe), request_, format_);
    use(transcriber);
  }

  RuntimeOptions options_;
  std::string file_;
  SpeechRequest request_;
  TranscriptFormat format_ = TranscriptFormat::text;
};

const Registration<TranscribeCommand> kTranscribe("transcribe",
                                                  "Turn a recording or live speech into text");

}  // namespace
}  // namespace tokenmill
