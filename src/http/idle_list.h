#pragma once

#include <list>
#include <unordered_map>

#include "base/clock.h"

namespace tokenmill {

class HttpSocket;

/// The connections that may be closed to make room, by how long they have been so.
class IdleList {
 public:
  struct Entry {
    HttpSocket* socket;
    Instant since;
  };

  /// Makes it the newest.
  void add(HttpSocket& socket) {
    remove(socket);
    places_[&socket] = entries_.insert(entries_.end(), {&socket, steady_now()});
  }

  void remove(HttpSocket& socket) {
    if (const auto place = places_.extract(&socket)) entries_.erase(place.mapped());
  }

  /// Null if there is none.
  const Entry* oldest() const { return entries_.empty() ? nullptr : &entries_.front(); }

 private:
  std::list<Entry> entries_;
  std::unordered_map<HttpSocket*, std::list<Entry>::iterator> places_;
};

}  // namespace tokenmill
