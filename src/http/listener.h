// For server.cpp alone: Asio is slow to compile.
#pragma once

#include <malloc.h>
#include <sys/resource.h>

#include <csignal>
#include <unordered_set>

#include "base/log.h"
#include "http/router.h"
#include "http/socket.h"
// After socket.h, which prepares for Asio.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>

namespace tokenmill {

/// What the connections share.
struct HttpShared {
  /// Makes it the newest in `idle`.
  void set_idle(HttpSocket& socket) {
    socket.unlink();
    socket.idle_since = steady_now();
    idle.push_back(socket);
  }

  HttpOptions options;
  std::unique_ptr<TlsContext> tls;  ///< Null without TLS.
  Router* router = nullptr;
  /// Those that may be closed to make room, oldest first.
  boost::intrusive::list<HttpSocket, boost::intrusive::constant_time_size<false>> idle;
  bool draining = false;
};

/// Carries one request and its reply over a connection.
class HttpTurn {
 public:
  HttpTurn(HttpSocket& socket, HttpShared& shared)
      : socket_(socket),
        shared_(shared),
        parser_(shared.options.body_limit(false), shared.options.body_limit(true),
                shared.router->takes_images()) {
    if (shared.tls && !socket.is_encrypted()) {
      error_ = ApiError(400, "This port speaks TLS. Start the address with https://.");
    }
  }

  Async<> read_head() {
    const Instant deadline = seconds_after(steady_now(), shared_.options.client_timeout);
    while (parse() && !parser_.has_head()) co_await receive(deadline);
  }

  /// True if the whole reply was sent.
  Async<bool> answer() {
    framing_.head_only = parser_.head().method == "HEAD";
    parser_.head().peer = socket_.peer();
    exchange_ = shared_.router->open(std::move(parser_.head()), socket_.make_wake());
    if (!error_ && !exchange_->is_expendable()) socket_.unlink();
    if (!error_ && exchange_->wants_body()) co_await read_body();
    if (error_) exchange_->abort(*error_);

    std::optional<HttpReply> reply;
    while (!(reply = exchange_->poll_reply())) {
      co_await wait(Instant::max());
      if (socket_.peer_left()) co_return false;
    }
    framing_.chunked = parser_.speaks_1_1();
    framing_.keep_alive = !error_ && parser_.done() && parser_.keep_alive() && !shared_.draining &&
                          (framing_.chunked || !reply->streamed);
    output_ = format_reply(*reply, framing_);
    if (reply->streamed) co_return co_await stream(reply->keep_alive);
    reply.reset();
    co_return co_await flush();
  }

  bool keep_alive() const { return framing_.keep_alive; }

 private:
  static ApiError shutting_down() {
    return {503, "The server is shutting down.", {.retry_after = 1}};
  }

  /// False once the request has failed.
  bool parse() {
    try {
      if (!error_) parser_.parse(socket_.input());
    } catch (const ApiError& error) {
      error_ = error;
    }
    return !error_;
  }

  Async<> receive(Instant deadline) {
    const bool received = co_await socket_.receive(deadline);
    if (received) co_return;
    if (socket_.interrupted()) {
      error_ = shutting_down();
    } else {
      error_ = ApiError(408, "The request did not arrive whole and in time (--client-timeout).");
    }
  }

  Async<> read_body() {
    if (parser_.expects_continue() && !parser_.done()) {
      output_ = "HTTP/1.1 100 Continue\r\n\r\n";
      co_await flush();
    }
    const Instant start = steady_now();
    socket_.set_reads_body(true);
    while (parse() && hold_body() && !parser_.done()) co_await receive(body_deadline(start));
    socket_.set_reads_body(false);
    std::string body = std::move(parser_.body());
    if (!error_) exchange_->start(std::move(body));
  }

  /// A phone needs minutes for a large file, so an upload that keeps moving earns more time.
  Instant body_deadline(Instant start) {
    constexpr double kSlowestBytesPerSecond = 32 << 10;
    const double earned = parser_.brings_file()
                              ? static_cast<double>(parser_.body().size()) / kSlowestBytesPerSecond
                              : 0;
    return seconds_after(std::min(steady_now(), seconds_after(start, earned)),
                         shared_.options.client_timeout);
  }

  bool hold_body() {
    try {
      exchange_->hold_body(parser_.body().size());
    } catch (const ApiError& error) {
      error_ = error;
    }
    return !error_;
  }

  /// Events that a slow reader has not taken wait here, where they count against its key.
  Async<bool> stream(std::string_view keep_alive) {
    const HttpOptions& options = shared_.options;
    size_t sent = 0;  // Of the output.
    Instant active = steady_now();
    while (!socket_.peer_left()) {
      const Instant now = steady_now();
      const bool was_drained = output_.empty();
      std::string events;
      const bool last = exchange_->poll_events(events);
      if (events.empty() && was_drained && seconds_between(active, now) >= options.sse_keep_alive) {
        events = keep_alive;
        active = now;
      }
      append_stream_part(output_, events, last, framing_);
      const size_t taken = socket_.send_some(std::string_view(output_).substr(sent));
      if (taken > 0 || (was_drained && !output_.empty())) active = now;
      sent += taken;
      if (2 * sent >= output_.size()) output_ = output_.substr(std::exchange(sent, 0));
      std::string().swap(events);
      if (!hold_events()) break;
      if (last)
        co_return co_await socket_.send(std::string_view(output_).substr(sent),
                                        options.client_timeout);
      if (!output_.empty() && seconds_between(active, now) >= options.client_timeout) break;
      co_await wait(
          seconds_after(active, output_.empty() ? options.sse_keep_alive : options.client_timeout));
    }
    co_return false;
  }

  bool hold_events() {
    if (output_.empty()) output_.shrink_to_fit();
    try {
      exchange_->hold_events(output_.size());
    } catch (const ApiError& error) {
      exchange_->abort(error);
      return false;
    }
    return true;
  }

  Async<> wait(Instant deadline) {
    co_await socket_.wait_for_wake(deadline);
    if (socket_.interrupted()) exchange_->abort(shutting_down());
  }

  Async<bool> flush() {
    const bool sent = co_await socket_.send(output_, shared_.options.client_timeout);
    output_.clear();
    co_return sent;
  }

  HttpSocket& socket_;
  HttpShared& shared_;
  RequestParser parser_;
  std::optional<ApiError> error_;
  std::unique_ptr<HttpExchange> exchange_;
  BodyFraming framing_;
  std::string output_;
};

/// Serves every connection from one thread, so that it takes little from the kernels' cores.
/// It must outlive every Wake that it hands out.
class HttpServer {
 public:
  /// Starts listening, or fails with the address and the cause.
  explicit HttpServer(const HttpOptions& options) : shared_{options} {
    if (options.tls != TlsOptions{}) shared_.tls = std::make_unique<TlsContext>(options.tls);
    raise_file_limit(options.max_connections);
    try {
      const Tcp::endpoint address =
          *Tcp::resolver(io_).resolve(options.host, std::to_string(options.port)).begin();
      acceptor_ = Tcp::acceptor(io_, address);
    } catch (const boost::system::system_error& error) {
      fail("cannot listen on {} port {}: {}", options.host, options.port, error.code().message());
    }
  }

  std::string url() const {
    const Tcp::endpoint address = acceptor_.local_endpoint();
    const std::string host = address.address().to_string();
    return fmt::format("{}://{}:{}", shared_.tls ? "https" : "http",
                       address.address().is_v6() ? "[" + host + "]" : host, address.port());
  }

  bool is_on_loopback() const { return acceptor_.local_endpoint().address().is_loopback(); }

  /// Serves until post_stop(), or until SIGTERM or SIGINT and the requests then open have ended.
  void run(Router& router) {
    shared_.router = &router;
    await_signal();
    boost::asio::co_spawn(io_, accept(), boost::asio::detached);
    io_.run();
  }

  /// Ends open requests with a 503 and makes run() return. Any thread may call it.
  void post_stop() {
    boost::asio::post(io_, [this] { stop(); });
  }

 private:
  using Tcp = HttpSocket::Tcp;

  /// Connections past the limit, for probes and for telling requests why they are refused.
  static constexpr size_t kSpareConnections = 256;
  /// A connection that is younger may be about to speak, so it gives way only when the spares run
  /// out.
  static constexpr double kSilenceSeconds = 1;
  static constexpr std::chrono::seconds kTrimDelay{2};
  static constexpr double kLingerSeconds = 5;

  static void raise_file_limit(size_t connections) {
    rlimit limit{};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    const rlim_t wanted = connections + 2 * kSpareConnections;
    if (limit.rlim_cur >= wanted) return;
    limit.rlim_cur = std::min(wanted, limit.rlim_max);
    if (setrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur < connections) {
      log_warning("only {} files may be open, fewer than --max-connections", limit.rlim_cur);
    }
  }

  Async<> accept() {
    boost::asio::steady_timer pause(io_);
    Instant next_warning;
    while (acceptor_.is_open()) {
      boost::system::error_code error;
      auto token = boost::asio::redirect_error(boost::asio::use_awaitable, error);
      Tcp::socket accepted = co_await acceptor_.async_accept(token);
      if (!acceptor_.is_open()) break;
      if (!error) {
        if (make_room())
          adopt(std::make_shared<HttpSocket>(std::move(accepted), shared_.tls.get()));
        continue;
      }
      // Most likely out of descriptors.
      if (steady_now() >= next_warning) {
        log_warning("cannot accept a connection: {}", error.message());
        next_warning = seconds_after(steady_now(), kLingerSeconds);
      }
      if (close_oldest_idle(kSilenceSeconds)) continue;
      pause.expires_after(std::chrono::milliseconds(200));
      co_await pause.async_wait(token);
    }
  }

  bool make_room() {
    while (sockets_.size() >= max_connections() && close_oldest_idle(kSilenceSeconds)) {
    }
    return sockets_.size() < max_connections() + kSpareConnections || close_oldest_idle(0);
  }

  bool close_oldest_idle(double least_seconds) {
    auto& idle = shared_.idle;
    if (idle.empty() || seconds_between(idle.front().idle_since, steady_now()) < least_seconds)
      return false;
    close(idle.front());
    return true;
  }

  void close(HttpSocket& socket) {
    socket.close();
    sockets_.erase(&socket);
    socket.unlink();
  }

  void adopt(const std::shared_ptr<HttpSocket>& socket) {
    sockets_.insert(socket.get());
    shared_.set_idle(*socket);
    boost::asio::co_spawn(io_, converse(*socket),
                          [this, socket](const std::exception_ptr& failure) {
                            if (failure) log_warning("dropped a connection after a failure");
                            close(*socket);
                            end_turn(*socket);
                          });
  }

  Async<> converse(HttpSocket& socket) {
    for (bool again = true; again;) {
      if (socket.input().empty()) {
        co_await socket.receive(seconds_after(steady_now(), shared_.options.idle_timeout));
      } else {  // Requests sent ahead must not keep the thread to themselves.
        co_await boost::asio::post(io_, boost::asio::use_awaitable);
      }
      if (socket.input().empty()) co_return;
      HttpTurn turn(socket, shared_);
      co_await turn.read_head();
      if (socket.broken()) co_return;
      if (!shared_.draining) busy_.insert(&socket);
      const bool answered = co_await turn.answer();
      if (!answered || socket.broken()) co_return;
      shared_.set_idle(socket);
      again = turn.keep_alive();
      end_turn(socket);
    }
    co_await socket.discard_input(seconds_after(steady_now(), kLingerSeconds));
  }

  void end_turn(HttpSocket& socket) {
    busy_.erase(&socket);
    if (shared_.draining && busy_.empty()) stop();
    // Twice, since a worker or the engine may let go of the request a little later.
    if (std::exchange(trims_due_, 2) == 0) trim_heap_soon();
  }

  /// The allocator keeps what large requests have freed, unless it is asked.
  void trim_heap_soon() {
    if (!acceptor_.is_open()) return;
    trim_timer_.expires_after(kTrimDelay);
    trim_timer_.async_wait([this](const boost::system::error_code& error) {
      if (error) return;
      malloc_trim(0);
      if (--trims_due_ > 0) trim_heap_soon();
    });
  }

  void await_signal() {
    signals_.async_wait([this](const boost::system::error_code& error, int /*signal*/) {
      if (error) return;
      if (shared_.draining || busy_.empty()) {
        stop();
      } else {
        drain();
      }
    });
  }

  /// The port stays open meanwhile, so that probes and late requests get a clear answer.
  void drain() {
    log_info("draining {} requests, for at most {} s", busy_.size(), shared_.options.drain_timeout);
    shared_.draining = true;
    shared_.router->drain();
    await_signal();
    drain_timer_.expires_at(seconds_after(steady_now(), shared_.options.drain_timeout));
    drain_timer_.async_wait([this](const boost::system::error_code& /*error*/) { stop(); });
  }

  void stop() {
    if (!acceptor_.is_open()) return;
    shared_.draining = true;
    acceptor_.close();
    signals_.cancel();
    drain_timer_.cancel();
    trim_timer_.cancel();
    for (HttpSocket* socket : sockets_) socket->interrupt();
  }

  size_t max_connections() const { return shared_.options.max_connections; }

  HttpShared shared_;
  boost::asio::io_context io_{1};
  Tcp::acceptor acceptor_{io_};
  boost::asio::signal_set signals_{io_, SIGTERM, SIGINT};
  boost::asio::steady_timer drain_timer_{io_};
  boost::asio::steady_timer trim_timer_{io_};
  int trims_due_ = 0;
  std::unordered_set<HttpSocket*> sockets_;
  std::unordered_set<HttpSocket*> busy_;  ///< Those with a request that a drain waits for.
};

}  // namespace tokenmill
