#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "dataplane/probe/station.h"

namespace rdmad::probe {

inline constexpr uint32_t kSmallPingBytes = 64;
// A link that gives no answer for this many rounds is silent.
inline constexpr uint32_t kRoundsToSilence = 3;

// Of small probes, and then of those of full size.
using CountBySize = std::array<uint64_t, 2>;

// What one port has found.
struct PingTotals {
  static constexpr std::array kBoundsUs = {10,   25,   50,     100,    250,    500,
                                           1000, 2500, 10'000, 50'000, 250'000};

  CountBySize answered{};
  CountBySize lost{};
  // Small probes, each under the first bound that holds it. The last place has no bound.
  std::array<uint64_t, kBoundsUs.size() + 1> round_trips{};
  std::chrono::nanoseconds round_trip_sum{};
  uint32_t peers = 0;
  uint32_t silent_peers = 0;
};

// Probes several Responders for as long as it lives. In a round each link gets one probe of each
// size, on the next of its paths. It has no timer, so its engine sleeps between rounds. Answers are
// untrusted. One thread at a time.
class Pinger {
 public:
  struct Losses {
    CountBySize count{};
    bool silent = false;
  };

  explicit Pinger(Station station) : station_(std::move(station)) {}

  // Takes a peer id for each path, and gives the link's id.
  uint16_t AddLink(std::vector<uint64_t> paths, uint32_t full_size);
  void RemoveLink(uint16_t link) { links_.erase(link); }

  // Adds the answers of the round that ends to `totals`. A probe that has none by now is lost.
  void NextRound(PingTotals& totals);
  // False if nothing happened.
  bool Poll();

  // Losses wait here, since only the caller can learn whether the peer had left.
  bool has_losses() const;
  Losses TakeLosses(uint16_t link);

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Round {
    std::array<bool, 2> sent{};  // By size.
    std::array<bool, 2> answered{};
    Time start;
    std::chrono::nanoseconds round_trip{};
    std::optional<uint64_t> tally;  // The highest of its answers.
  };
  struct Link {
    std::vector<uint64_t> paths;
    uint32_t full_size = 0;
    uint32_t number = 0;  // Of the round; 0 before the first.
    Round round;
    std::optional<uint64_t> tally;  // Of the last round that had one.
    uint32_t silent_rounds = 0;
    CountBySize doubtful{};  // Unanswered, but perhaps only because the responder did not know us.
    CountBySize lost{};
  };

  static void EndRound(Link& link, PingTotals& totals);
  void BeginRound(uint16_t id, Link& link);
  void OnTally(const Tally& tally);

  Station station_;
  std::map<uint16_t, Link> links_;  // By id, which their probes carry as Header::run.
  uint16_t last_id_ = 0;
};

}  // namespace rdmad::probe
