#include "server/local_api.h"

#include <condition_variable>
#include <deque>
#include <future>
#include <limits>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "server/api.h"

namespace tokenmill {

struct LocalCall::State {
  uint64_t number = 0;
  LocalRequest request;  ///< The transport's, once it is posted.

  // Guarded by the desk's mutex.
  std::list<ReplyPart> parts;  ///< An empty deque would cost every waiting request 600 bytes.
  bool ended = false;
  std::condition_variable changed;

  bool readable() const { return ended || !parts.empty(); }
};

struct LocalDesk {
  void wake(uint64_t number) {
    const std::lock_guard lock(mutex);
    woken.push_back(number);
    changed.notify_one();
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::shared_ptr<LocalCall::State>> waiting;
  std::vector<uint64_t> woken;
  uint64_t posted = 0;
  bool stopping = false;
};

namespace {

constexpr size_t kFewestOpenRequests = 64;

ServerOptions without_limits(ServerOptions options) {
  options.admission = {.max_queued = std::numeric_limits<int>::max(),
                       .memory_bytes = size_t{1} << 60};
  options.http.max_connections = std::numeric_limits<int>::max();
  options.log.enabled = false;
  return options;
}

void split_events(std::string_view events, std::list<ReplyPart>& parts) {
  constexpr std::string_view kObject = "data: {";
  while (!events.empty()) {
    std::string_view line = events.substr(0, events.find('\n'));
    events.remove_prefix(std::min(line.size() + 1, events.size()));
    if (!line.starts_with(kObject)) continue;
    line.remove_prefix(kObject.size() - 1);
    int status = 200;
    if (line.starts_with(R"({"error":)")) {  // An event has no status of its own.
      status = line.find(R"("type":"server_error")") == std::string_view::npos ? 400 : 500;
    }
    parts.push_back({status, std::string(line)});
  }
}

}  // namespace

/// Its thread is the only one that touches an exchange, and never does so under the desk's lock,
/// because the engine wakes it while holding locks of its own.
class LocalApi::Transport {
 public:
  Transport(const ServerOptions& options, std::shared_ptr<LocalDesk> desk)
      : desk_(std::move(desk)),
        most_open_(std::max<size_t>(kFewestOpenRequests,
                                    2 * options.models.front().runtime.engine.max_num_seqs)),
        api_(options) {
    const auto loaded = std::make_shared<std::promise<std::exception_ptr>>();
    std::future<std::exception_ptr> outcome = loaded->get_future();
    api_.load([loaded](const std::exception_ptr& failure) { loaded->set_value(failure); });
    if (const std::exception_ptr failure = outcome.get()) std::rethrow_exception(failure);
    thread_ = std::thread([this] { run(); });
  }
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;

  ~Transport() {
    {
      const std::lock_guard lock(desk_->mutex);
      desk_->stopping = true;
      desk_->changed.notify_one();
    }
    thread_.join();
  }

 private:
  using SharedState = std::shared_ptr<LocalCall::State>;

  struct OpenRequest {
    SharedState state;
    std::unique_ptr<HttpExchange> exchange;
    bool streaming = false;
  };

  void run() {
    std::vector<uint64_t> woken;
    std::unique_lock lock(desk_->mutex);
    while (true) {
      const auto can_open = [&] { return !desk_->waiting.empty() && open_.size() < most_open_; };
      desk_->changed.wait(lock,
                          [&] { return desk_->stopping || !desk_->woken.empty() || can_open(); });
      if (desk_->stopping) break;
      SharedState next;
      if (can_open()) {
        next = std::move(desk_->waiting.front());
        desk_->waiting.pop_front();
        if (next->ended) continue;
      }
      woken.clear();
      woken.swap(desk_->woken);
      lock.unlock();
      if (next) open(next);
      for (const uint64_t number : woken) poll(number);
      lock.lock();
    }
    for (const SharedState& state : desk_->waiting) end(*state);
    for (const auto& [number, request] : open_) end(*request.state);
    lock.unlock();
    open_.clear();
  }

  static void end(LocalCall::State& state) {
    state.ended = true;
    state.changed.notify_all();
  }

  void open(const SharedState& state) {
    LocalRequest& request = state->request;
    auto exchange = api_.open(
        {.method = "POST", .target = request.path, .headers = {{"x-request-id", request.id}}},
        [desk = desk_, number = state->number] { desk->wake(number); });
    if (exchange->wants_body()) exchange->start(std::move(request.body));
    open_.emplace(state->number, OpenRequest{state, std::move(exchange)});
    poll(state->number);
  }

  void poll(uint64_t number) {
    const auto found = open_.find(number);
    if (found == open_.end()) return;
    const SharedState state = found->second.state;
    std::list<ReplyPart> parts;
    const bool last = read_parts(found->second, parts);

    std::unique_lock lock(desk_->mutex);
    const bool cancelled = state->ended;
    if (!cancelled) {
      state->parts.splice(state->parts.end(), parts);
      state->ended = last;
      if (state->readable()) state->changed.notify_all();
    }
    lock.unlock();
    if (last || cancelled) open_.erase(found);
    if (last && !cancelled && state->request.on_end) state->request.on_end();
  }

  /// True once there will be no more.
  static bool read_parts(OpenRequest& request, std::list<ReplyPart>& parts) {
    if (!request.streaming) {
      std::optional<HttpReply> reply = request.exchange->poll_reply();
      if (!reply) return false;
      if (!reply->streamed) {
        parts.push_back({reply->status, std::move(reply->body)});
        return true;
      }
      request.streaming = true;
    }
    std::string events;
    const bool last = request.exchange->poll_events(events);
    split_events(events, parts);
    return last;
  }

  const std::shared_ptr<LocalDesk> desk_;
  const size_t most_open_;
  Api api_;
  std::map<uint64_t, OpenRequest> open_;
  std::thread thread_;
};

bool LocalCall::wait_for(std::chrono::milliseconds timeout) {
  // Longer waits would overflow the clock's nanoseconds.
  timeout = std::min<std::chrono::milliseconds>(timeout, std::chrono::years(100));
  std::unique_lock lock(desk_->mutex);
  return state_->changed.wait_for(lock, timeout, [this] { return state_->readable(); });
}

std::optional<ReplyPart> LocalCall::next() {
  std::unique_lock lock(desk_->mutex);
  state_->changed.wait(lock, [this] { return state_->readable(); });
  if (state_->parts.empty()) return std::nullopt;
  ReplyPart part = std::move(state_->parts.front());
  state_->parts.pop_front();
  return part;
}

void LocalCall::cancel() {
  {
    const std::lock_guard lock(desk_->mutex);
    state_->parts.clear();
    if (std::exchange(state_->ended, true)) return;
    state_->changed.notify_all();
  }
  desk_->wake(state_->number);
}

LocalApi::LocalApi(ServerOptions options)
    : desk_(std::make_shared<LocalDesk>()),
      transport_(std::make_unique<Transport>(without_limits(std::move(options)), desk_)) {}

LocalApi::~LocalApi() = default;

std::unique_ptr<LocalCall> LocalApi::post(LocalRequest request) {
  auto state = std::make_shared<LocalCall::State>();
  state->request = std::move(request);
  auto call = std::make_unique<LocalCall>(desk_, state);
  const std::lock_guard lock(desk_->mutex);
  state->number = ++desk_->posted;
  desk_->waiting.push_back(std::move(state));
  desk_->changed.notify_one();
  return call;
}

}  // namespace tokenmill
