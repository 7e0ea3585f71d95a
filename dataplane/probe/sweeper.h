#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "dataplane/probe/station.h"

namespace rdmad::probe {

inline constexpr uint32_t kMaxSweepPaths = 256;
inline constexpr uint32_t kMaxSweepLinks = 256;

struct SweepPlan {
  // Another sweeper, which has a link to this one too.
  struct Link {
    std::vector<uint64_t> peers;  // One for each path; all links have as many.
    uint32_t peer_slot = 0;       // The place of that link in its plan.
    uint32_t full_size = 0;
  };

  uint16_t run = 0;
  uint32_t count = 0;  // For each path and size.
  uint32_t small_size = 0;
  std::vector<Link> links;
};

// One port's part in a test of the fabric. It sends over each path at two sizes, and counts what
// the others send. No count depends on an answer; answers only give times. One thread at a time.
class Sweeper {
 public:
  // Two values for each path: small, then full size.
  struct Outcome {
    std::vector<uint32_t> arrived;
    std::vector<uint32_t> round_trip_ns;  // Medians; 0 if no answer came.
    std::optional<rings::Completion> failure;
  };

  explicit Sweeper(Station station) : station_(std::move(station)) {}

  void Begin(SweepPlan plan);
  // Lets each link send that many more. What it did not use of the last allowance is gone.
  void Allow(uint32_t probes);
  // False if nothing happened.
  bool Poll();

  bool sent_all() const;
  // The others' probes that have yet to arrive, and the answers to its own.
  uint64_t missing() const { return missing_; }
  // So many probes have waited at once that the receive queue may have run out.
  bool fell_behind() const { return fell_behind_; }
  Outcome OutcomeOf(size_t link) const;

 private:
  using Time = std::chrono::steady_clock::time_point;

  struct Timing {
    Time sent;
    uint32_t round_trip_ns = 0;
  };
  struct LinkState {
    uint32_t next = 0;
    uint32_t allowance = 0;
    std::vector<bool> unreachable;  // By path.
    std::vector<uint32_t> arrived;
    std::vector<Timing> timings;
    std::optional<rings::Completion> failure;
  };

  uint32_t sends_per_link() const { return paths_ * (1 + 2 * plan_.count); }
  void SendNext(const SweepPlan::Link& link, LinkState& state);
  void OnProbe(const rings::Completion& completion, Header header);
  void OnFailure(const rings::Completion& failure);

  Station station_;
  SweepPlan plan_;
  uint32_t paths_ = 0;
  std::vector<LinkState> states_;
  bool allowed_ = false;
  uint64_t missing_ = 0;
  uint32_t backlog_ = 0;
  bool fell_behind_ = false;
};

}  // namespace rdmad::probe
