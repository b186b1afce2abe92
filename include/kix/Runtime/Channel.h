// How a Worker and `kix-run serve` talk: one JSON document a line, over a socket.
//
//   to the child    {"open": {...}}, then any number of {"check": {...}} and {"time": {...}}
//   to the parent   any number of {"at": WHO}, then {"done": ...} or {"failed": TRIAL}
//
// "at" names who holds the device, and so who is to blame if the child fails or falls silent: a
// program's index, a baseline's name, kEveryone or kHost. With "lost" set, the child then exits.
#pragma once

#include "kix/Runtime/Worker.h"

namespace kix {

constexpr std::string_view kHost = "";
constexpr std::string_view kEveryone = "*";
constexpr std::array<const char *, 2> kBaselineNames = {"eager", "eager-graph"};

/// Owns a socket.
class Channel {
public:
  explicit Channel(int socket) : socket(socket) {}
  ~Channel();
  Channel(const Channel &) = delete;
  Channel &operator=(const Channel &) = delete;

  /// Does nothing once the other end has gone; `receive` reports that.
  void send(const Json &message);

  /// Waits for up to `seconds`, or for ever if they are negative.
  std::optional<Json> receive(double seconds = -1);
  bool closed() const { return ended; }

  /// Returns when the other end has gone. It may be called beside the other methods.
  void waitForHangUp() const;

private:
  int socket;
  std::string received;
  bool ended = false;
};

Json gpuToJson(const Gpu &gpu);
Gpu gpuFromJson(const Json &document);

/// Each writes its graph and programs under `folder`, and returns the rest.
Json writeRequest(const CheckRequest &request, const Path &folder);
Json writeRequest(const TimeRequest &request, const Path &folder);
CheckRequest readCheckRequest(const Json &document, const Path &folder);
TimeRequest readTimeRequest(const Json &document, const Path &folder);

} // namespace kix
