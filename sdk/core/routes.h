#pragma once

#include <array>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "sdk/core/backend.h"
#include "sdk/core/failure_log.h"

namespace rdmad::core {

struct Send;

// The way to one incarnation of a peer, and its window. While a name is being looked up, it has a
// route of its own.
struct Route : std::enable_shared_from_this<Route> {
  enum class State : uint8_t {
    kUnknown,  // The next send looks it up.
    kFinding,
    kReady,
    kLosing,  // A send has failed. It waits for the others, and for the reason.
    kLost,    // Nothing goes to it until the loss has been reported.
  };

  bool idle() const {
    return unfinished == 0 && in_flight == 0 && failures.empty() && state != State::kFinding &&
           state != State::kLosing;
  }

  Destination destination;
  State state = State::kUnknown;
  uint32_t epoch = 0;     // Rises when it is reset, which unbinds its name and ends its lookups.
  bool inserted = false;  // We have put it into the daemon's vector.

  uint32_t unfinished = 0;  // Its sends with no outcome, wherever they are.
  uint64_t unfinished_bytes = 0;
  uint32_t in_flight = 0;  // Those that the backend has, abandoned ones too.
  uint64_t in_flight_bytes = 0;
  uint32_t abandoned = 0;     // Nothing is transmitted until they have come back.
  std::list<Send*> queued;    // Not transmitted yet, oldest first.
  std::vector<Send*> failed;  // They wait for the reason.
  bool starved = false;       // It is among those that wait for the ring or for memory.

  Error loss;
  bool explained = false;
  Clock::time_point loss_expires = Clock::time_point::max();  // That of a lookup with no sends.
  FailureLog failures;
  bool troubled = false;  // It is among those with something to report.
};

// Finds routes by name and by address. It forgets idle ones, since anybody can become a peer.
class Routes {
 public:
  explicit Routes(bool datagrams) : datagrams_(datagrams) {}

  // These make a route if there is none.
  Route& ByName(std::string_view name);
  Route& ByAddress(const rdmad_address& address);
  // Null if there is none.
  Route* FindName(std::string_view name) const;
  Route* FindIncarnation(uint64_t incarnation) const;

  void Bind(const std::string& name, Route& route) {
    by_name_[name] = {route.shared_from_this(), route.epoch};
  }
  void Unbind(const std::string& name) {
    last_found_ = nullptr;
    by_name_.erase(name);
  }
  // Makes it unknown again. `backend` may be null.
  static void Reset(Route& route, Backend* backend);
  // For a route that has just been inserted into the daemon's vector.
  void NoteInserted(Route& route, Backend& backend);
  // Call it when no route is in hand.
  void Trim(Backend& backend);
  void Clear();

 private:
  using AddressKey = std::array<char, sizeof(rdmad_address)>;
  struct Binding {
    std::shared_ptr<Route> route;
    uint32_t epoch = 0;

    bool valid() const { return route->epoch == epoch; }
  };
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view bytes) const { return std::hash<std::string_view>()(bytes); }
    size_t operator()(const AddressKey& key) const { return (*this)({key.data(), key.size()}); }
  };

  static constexpr size_t kMostKept = 65'536;

  const bool datagrams_;
  std::unordered_map<std::string, Binding, Hash, std::equal_to<>> by_name_;
  mutable const std::pair<const std::string, Binding>* last_found_ = nullptr;
  std::unordered_map<AddressKey, std::shared_ptr<Route>, Hash> by_address_;
  mutable Route* last_incarnation_ = nullptr;
  std::deque<Binding> inserted_;  // Oldest first.
  size_t trim_at_ = kMostKept;
};

}  // namespace rdmad::core
