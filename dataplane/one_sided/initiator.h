#pragma once

#include <list>
#include <map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "dataplane/one_sided/lanes.h"

namespace rdmad::one_sided {

struct TransferSpec {
  uint64_t user_data = 0;
  uint64_t target = 0;
  Request request{};
  Memory local;
  // rings::Range after rings::Range. It is untrusted, and each is read once, when its turn comes.
  Memory ranges;
};

// An endpoint's own reads and writes. Those to one target start in order. It drives all recovery: a
// part that fails, or that nothing answers, is asked for again.
class Initiator {
 public:
  Initiator(Lanes& lanes, Owner& owner) : lanes_(lanes), owner_(owner) {}

  // Each ends with Owner::OnTransferEnd.
  void Start(const TransferSpec& spec);
  void Cancel(uint64_t target, uint64_t user_data);
  bool idle() const { return lines_.empty(); }
  void ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const;

  void OnAnswer(const Event& event);
  void OnRequestFailed(const Event& event);
  void OnOffer(const Event& event);
  void OnDataEnd(const Event& event);
  void OnTick();

  void Carry(const transport::HandOver& hand_over);
  // Null if there is no such part.
  const transport::Scatter* ScatterOf(uint64_t peer, uint64_t part);

 private:
  struct Transfer {
    bool all_cut() const { return started && rest.length == 0 && spec.ranges.bytes.empty(); }

    TransferSpec spec;
    rings::Range rest;  // Of the range that was read last.
    bool started = false;
    uint32_t parts = 0;
    Outcome outcome;
  };
  struct Part {
    uint64_t number = 0;
    Transfer* transfer = nullptr;
    bool moving = false;  // The transport has its memory.
    transport::Scatter local;
    std::vector<RemoteRange> remote;
  };
  using Parts = std::list<Part>;
  // All that goes to one target.
  struct Line {
    void Carry(Archive& archive) { archive(target, transfers, quiet_ticks); }

    uint64_t target = 0;
    std::list<Transfer> transfers;  // Oldest first.
    Parts parts;
    uint32_t quiet_ticks = 0;  // Since a part was last whole.
  };

  // The line is null if the part is not one of ours.
  std::pair<Line*, Parts::iterator> Find(const Event& event);
  // Reports the transfers that have ended, and fills the window. It may remove the line.
  void Advance(Line& line);
  // False if a range is outside the transfer's memory.
  static bool Cut(Transfer& transfer, Part& part);
  void Ask(const Line& line, const Part& part);
  // Under a new number, so that nothing of the last attempt can pass for this one's.
  void AskAfresh(const Line& line, Part& part);
  Parts::iterator Erase(Line& line, Parts::iterator part);
  void Fail(Line& line, Transfer& transfer, const Outcome& outcome);
  void FailAll(Line& line, const transport::Verdict& verdict);
  void AbortFailed(const Line& line);

  Lanes& lanes_;
  Owner& owner_;
  uint64_t last_part_ = 0;
  std::map<uint64_t, Line> lines_;  // By target.
  Parts spare_parts_;
};

}  // namespace rdmad::one_sided
