// For listener.h alone: Asio is slow to compile.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
// Asio 1.81 needs <utility> first.
#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/intrusive/list.hpp>

#include "base/clock.h"
#include "http/exchange.h"
#include "http/tls.h"
#include "http/wire.h"

namespace tokenmill {

template <typename Result = void>
using Async = boost::asio::awaitable<Result>;

/// A place in the list of idle connections.
using IdleHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

/// A connection that one coroutine uses. Every wait sleeps on a single timer, which anything of
/// interest cancels: the socket becoming ready, a Wake, or the server's stop.
class HttpSocket : public std::enable_shared_from_this<HttpSocket>, public IdleHook {
 public:
  using Tcp = boost::asio::ip::tcp;

  /// `tls` may be null.
  HttpSocket(Tcp::socket socket, TlsContext* tls)
      : socket_(std::move(socket)), timer_(socket_.get_executor()), awaited_tls_(tls) {
    std::ignore = socket_.set_option(Tcp::no_delay(true), ignored_);
    std::ignore = socket_.non_blocking(true, ignored_);
    peer_ = socket_.remote_endpoint(ignored_).address().to_string();
  }

  const std::string& peer() const { return peer_; }
  std::string& input() { return input_; }
  bool peer_left() const { return peer_left_; }
  bool interrupted() const { return interrupted_; }
  bool is_encrypted() const { return tls_.has_value(); }

  /// Only a body is read in large pieces, so that thousands of waiting connections hold little.
  void set_reads_body(bool reads_body) {
    reads_body_ = reads_body;
    if (!reads_body) input_.shrink_to_fit();
  }

  /// Adds to input(). False if nothing came.
  Async<bool> receive(Instant deadline) {
    const size_t before = input_.size();
    while (input_.size() == before && can_wait(deadline)) {
      read_when_ready();
      co_await sleep(deadline);
    }
    co_return input_.size() > before;
  }

  /// Writes what the peer has room for, and returns how much that was.
  size_t send_some(std::string_view bytes) {
    size_t sent = 0;
    while (sent < bytes.size() && !blocked_ && !broken_) {
      const auto [taken, next] = write_some(bytes.substr(sent));
      sent += taken;
      if (next == Transfer::Next::wait_for_room) {
        blocked_ = true;
        socket_.async_wait(Tcp::socket::wait_write, [self = shared_from_this()](auto /*error*/) {
          self->blocked_ = false;
          self->woken_ = true;
          self->timer_.cancel();
        });
      } else if (next != Transfer::Next::go_on) {
        broken_ = peer_left_ = true;
      }
    }
    return sent;
  }

  /// False if the peer left, or took nothing for `patience` seconds.
  Async<bool> send(std::string_view bytes, double patience) {
    while (true) {
      bytes.remove_prefix(send_some(bytes));
      if (bytes.empty()) co_return true;
      if (broken_) co_return false;
      const Instant deadline = seconds_after(steady_now(), patience);
      while (blocked_ && !interrupted_ && steady_now() < deadline) co_await sleep(deadline);
      if (blocked_) co_return false;
    }
  }

  /// Returns after a Wake, or when the peer has room again or leaves, the server stops or the
  /// deadline passes.
  Async<> wait_for_wake(Instant deadline) {
    while (!woken_ && can_wait(deadline)) {
      // Reading is how a disconnect shows. Requests sent ahead are kept, up to a point.
      if (input_.size() < kMaxHeadBytes) read_when_ready();
      co_await sleep(deadline);
    }
    woken_ = false;
  }

  Wake make_wake() {
    auto posted = std::make_shared<std::atomic<bool>>(false);
    return [posted, weak = weak_from_this(), executor = socket_.get_executor()] {
      if (posted->exchange(true)) return;
      boost::asio::post(executor, [posted, weak] {
        posted->exchange(false);
        if (const auto self = weak.lock()) {
          self->woken_ = true;
          self->timer_.cancel();
        }
      });
    };
  }

  /// Ends this and every later wait.
  void interrupt() {
    interrupted_ = true;
    timer_.cancel();
  }

  /// Closing with unread input resets the connection, which could destroy the reply just sent.
  Async<> discard_input(Instant deadline) {
    if (tls_) tls_->shut_down();
    tls_.reset();
    std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored_);
    reads_body_ = true;
    while (can_wait(deadline)) {
      std::string().swap(input_);
      // At full speed, a client that is refused again and again would take a core from the engine.
      co_await sleep(steady_now() + kDiscardPause);
      co_await receive(deadline);
    }
  }

  /// Every wait ends, as if the peer had left.
  void close() {
    if (tls_) tls_->shut_down();
    tls_.reset();  // Its descriptor may soon be another connection's.
    std::ignore = socket_.close(ignored_);
    broken_ = peer_left_ = true;
    timer_.cancel();
  }

  bool broken() const { return broken_; }

  Instant idle_since;

 private:
  static constexpr size_t kHeadReadBytes = 4096;
  static constexpr std::chrono::milliseconds kDiscardPause{5};

  bool can_wait(Instant deadline) const {
    return !peer_left_ && !interrupted_ && steady_now() < deadline;
  }

  Async<> sleep(Instant deadline) {
    timer_.expires_at(deadline);
    return timer_.async_wait(boost::asio::redirect_error(boost::asio::use_awaitable, ignored_));
  }

  void read_when_ready(Tcp::socket::wait_type event = Tcp::socket::wait_read) {
    if (std::exchange(reading_, true)) return;
    socket_.async_wait(event, [self = shared_from_this()](auto /*error*/) { self->read(); });
  }

  void read() {
    std::array<char, 4 * TlsSession::kRecordBytes> bytes;
    const auto [count, next] = awaited_tls_ != nullptr ? start_tls() : read_some(bytes);
    input_.append(bytes.data(), count);
    if (next == Transfer::Next::closed) peer_left_ = true;
    reading_ = false;
    if (next == Transfer::Next::wait_for_room) read_when_ready(Tcp::socket::wait_write);
    timer_.cancel();
  }

  /// A client that starts in plain HTTP is left so, to be told of its mistake.
  Transfer start_tls() {
    char first = 0;
    boost::system::error_code error;
    socket_.receive(boost::asio::buffer(&first, 1), Tcp::socket::message_peek, error);
    if (error) return {.next = next_after(error, Transfer::Next::wait_for_input)};
    if (first == TlsSession::kHandshakeRecord) tls_ = awaited_tls_->accept(socket_.native_handle());
    awaited_tls_ = nullptr;
    return {};
  }

  Transfer read_some(std::span<char> bytes) {
    if (tls_) return tls_->read(bytes);
    boost::system::error_code error;
    const size_t room = reads_body_ ? bytes.size() : kHeadReadBytes;
    const size_t count = socket_.read_some(boost::asio::buffer(bytes.data(), room), error);
    return {count, next_after(error, Transfer::Next::wait_for_input)};
  }

  Transfer write_some(std::string_view bytes) {
    if (tls_) return tls_->write(bytes);
    boost::system::error_code error;
    const size_t count = socket_.write_some(boost::asio::buffer(bytes), error);
    return {count, next_after(error, Transfer::Next::wait_for_room)};
  }

  static Transfer::Next next_after(const boost::system::error_code& error, Transfer::Next wait) {
    if (error == boost::asio::error::would_block) return wait;
    return error ? Transfer::Next::closed : Transfer::Next::go_on;
  }

  Tcp::socket socket_;
  boost::asio::steady_timer timer_;
  TlsContext* awaited_tls_;  ///< Until the client's first byte.
  std::optional<TlsSession> tls_;
  boost::system::error_code ignored_;
  std::string peer_;
  std::string input_;
  bool reading_ = false;
  bool reads_body_ = false;
  bool blocked_ = false;  ///< Until the peer has room for more.
  bool broken_ = false;   ///< Nothing can be sent any more.
  bool woken_ = false;
  bool peer_left_ = false;
  bool interrupted_ = false;
};

}  // namespace tokenmill
