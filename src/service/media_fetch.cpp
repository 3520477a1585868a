#include "service/media_fetch.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "base/json.h"
#include "service/admission.h"

namespace tokenmill {
namespace {

/// libcurl's buffers and a TLS session.
constexpr size_t kBytesPerTransfer = size_t{256} << 10;

/// Roughly what a parsed value takes.
size_t parsed_bytes(const Json& value) {
  constexpr size_t kBytesPerValue = 64;
  size_t bytes = kBytesPerValue;
  if (value.is_string()) {
    bytes += value.get_ref<const std::string&>().size();
  } else if (value.is_object()) {
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
      bytes += name.size() + parsed_bytes(member);
    }
  } else if (value.is_array()) {
    for (const Json& item : value) bytes += parsed_bytes(item);
  }
  return bytes;
}

ApiError fetch_refusal(const ImageInput& image, std::string_view cause) {
  return {400,
          fmt::format("'{}' cannot be fetched: {}. Send the image itself, in base64.", image.field,
                      cause),
          {.param = image.field, .code = "invalid_image_url"}};
}

}  // namespace

/// The fetcher's thread owns it until `done`.
struct MediaFetcher::Job : std::enable_shared_from_this<Job> {
  Job(MediaFetcher& owner, CompletionRequest given, const Call& call)
      : fetcher(owner),
        request(std::move(given)),
        wake(call.wake),
        memory(owner.memory_, call.tenant) {
    const std::chrono::duration<double> timeout(owner.options_.fetch_timeout);
    deadline = steady_now() + std::chrono::duration_cast<Instant::duration>(timeout);
    held = kBytesPerTransfer + parsed_bytes(*request.chat->variables);
    for (const ImageInput& image : request.chat->images) {
      held += image.url.size() + (image.bytes ? image.bytes->size() : 0);
    }
    if (!memory.resize(held)) throw memory_full();
  }

  void fetch_next() {
    std::vector<ImageInput>& images = request.chat->images;
    const auto image = std::ranges::find(images, nullptr, &ImageInput::bytes);
    if (image == images.end()) return finish();
    const std::shared_ptr<Job> self = shared_from_this();
    fetcher.urls_.start({image->url,
                         deadline,
                         fetcher.options_.max_image_bytes,
                         [self](std::string_view part) { return self->append(part); },
                         [self, image](const auto& failure) { self->end_file(*image, failure); },
                         {self, &cancelled}});
  }

  bool append(std::string_view part) {
    file += part;
    if (!memory.resize(held + file.capacity())) error = memory_full();
    return !error;
  }

  void end_file(ImageInput& image, const std::optional<std::string>& failure) {
    if (failure && !error) error = fetch_refusal(image, *failure);
    if (error) return finish();
    file.shrink_to_fit();
    held += file.size();
    image.bytes = std::make_shared<const std::string>(std::exchange(file, {}));
    fetch_next();
  }

  void finish() {
    done = true;
    wake();
  }

  MediaFetcher& fetcher;
  CompletionRequest request;
  const Wake wake;
  FairBudget::Claim memory;
  Instant deadline;
  size_t held = 0;  ///< Beside `file`.
  std::string file;
  std::optional<ApiError> error;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> done = false;
};

MediaFetcher::Fetch::Fetch(MediaFetcher& fetcher, CompletionRequest request, const Call& call)
    : job_(std::make_shared<Job>(fetcher, std::move(request), call)) {
  job_->fetch_next();
}

MediaFetcher::Fetch::~Fetch() {
  job_->cancelled = true;
  if (!job_->done) job_->fetcher.urls_.wake();
}

std::shared_ptr<CompletionRequest> MediaFetcher::Fetch::request() const {
  if (!job_->done) return nullptr;
  if (job_->error) throw ApiError(*job_->error);
  return {job_, &job_->request};
}

bool MediaFetcher::must_fetch(const CompletionRequest& request) const {
  if (!request.chat) return false;
  const std::vector<ImageInput>& images = request.chat->images;
  if (std::ssize(images) > options_.max_images) {
    refuse_field(images[options_.max_images].field,
                 fmt::format("is over the limit of {} images in a request", options_.max_images));
  }
  bool lacks_bytes = false;
  for (const ImageInput& image : images) {
    if (!image.bytes) {
      if (const auto objection = urls_.objection_to(image.url))
        throw fetch_refusal(image, *objection);
      lacks_bytes = true;
    } else if (image.bytes->size() > options_.max_image_bytes) {
      refuse_field(image.field, fmt::format("has {} bytes, over the limit of {}",
                                            image.bytes->size(), options_.max_image_bytes));
    }
  }
  return lacks_bytes;
}

}  // namespace tokenmill
