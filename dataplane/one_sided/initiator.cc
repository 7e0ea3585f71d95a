#include "dataplane/one_sided/initiator.h"

#include <atomic>
#include <cstring>

namespace rdmad::one_sided {
namespace {

using transport::Result;

constexpr uint32_t kTicksBetweenAsks = 2;
// Twice the transport's time-out, which covers a target that takes our requests and cannot answer.
constexpr uint32_t kTicksOfPatience = 40;

}  // namespace

void Initiator::Start(const TransferSpec& spec) {
  Line& line = lines_[spec.target];
  line.target = spec.target;
  line.transfers.push_back({spec});
  Advance(line);
}

void Initiator::Cancel(uint64_t target, uint64_t user_data) {
  const auto found = lines_.find(target);
  if (found == lines_.end()) return;
  Line& line = found->second;
  const auto transfer = std::ranges::find(line.transfers, user_data,
                                          [](const Transfer& each) { return each.spec.user_data; });
  if (transfer == line.transfers.end()) return;
  if (!transfer->started) {
    line.transfers.erase(transfer);
    owner_.OnTransferEnd(user_data, target, {{Result::kCancelled}});
  } else {
    Fail(line, *transfer, {{Result::kCancelled}});
    AbortFailed(line);
  }
  Advance(line);
}

void Initiator::ForEachRegion(absl::FunctionRef<void(uint64_t)> visit) const {
  for (const auto& [target, line] : lines_) {
    for (const Transfer& transfer : line.transfers) {
      visit(transfer.spec.local.region);
      visit(transfer.spec.ranges.region);
    }
  }
}

std::pair<Initiator::Line*, Initiator::Parts::iterator> Initiator::Find(const Event& event) {
  const auto line = lines_.find(event.peer);
  if (line == lines_.end()) return {};
  const auto part = std::ranges::find(line->second.parts, event.part, &Part::number);
  return {part != line->second.parts.end() ? &line->second : nullptr, part};
}

void Initiator::Advance(Line& line) {
  for (auto next = line.transfers.begin(); next != line.transfers.end();) {
    Transfer& transfer = *next;
    while (transfer.outcome.ok() && !transfer.all_cut() && line.parts.size() < kPartWindow) {
      if (spare_parts_.empty()) spare_parts_.emplace_back();
      line.parts.splice(line.parts.end(), spare_parts_, spare_parts_.begin());
      Part& part = line.parts.back();
      part.transfer = &transfer;
      part.moving = false;
      ++transfer.parts;
      if (Cut(transfer, part)) {
        AskAfresh(line, part);
      } else {
        Fail(line, transfer, {.bad_range = true});
      }
    }
    if (transfer.outcome.ok() && !transfer.started) break;  // Nor has any later one.
    if (transfer.parts != 0 || (transfer.outcome.ok() && !transfer.all_cut())) {
      ++next;
      continue;
    }
    const uint64_t user_data = transfer.spec.user_data;
    const Outcome outcome = transfer.outcome;
    next = line.transfers.erase(next);
    owner_.OnTransferEnd(user_data, line.target, outcome);
  }
  if (line.transfers.empty()) lines_.erase(line.target);
}

bool Initiator::Cut(Transfer& transfer, Part& part) {
  transfer.started = true;
  part.local.Clear();
  part.remote.clear();
  rings::Range& rest = transfer.rest;
  std::span<std::byte>& ranges = transfer.spec.ranges.bytes;
  while (part.remote.size() < kPartRanges && part.local.bytes() < kPartBytes) {
    if (rest.length == 0) {
      if (ranges.empty()) break;
      std::memcpy(&rest, ranges.data(), sizeof rest);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // So that only the copy is read below.
      ranges = ranges.subspan(sizeof rest);
      if (rest.length == 0 || !transfer.spec.local.Holds(rest.local_offset, rest.length))
        return false;
    }
    const uint64_t length = std::min<uint64_t>(rest.length, kPartBytes - part.local.bytes());
    part.local.Add(&transfer.spec.local.bytes[rest.local_offset], length);
    part.remote.push_back({rest.remote_offset, length});
    rest = {rest.local_offset + length, rest.remote_offset + length, rest.length - length};
  }
  return true;
}

void Initiator::Ask(const Line& line, const Part& part) {
  lanes_.Send(line.target, part.number, Signal::kRequest,
              std::as_bytes(std::span(&part.transfer->spec.request, 1)),
              std::as_bytes(std::span(part.remote)));
}

void Initiator::AskAfresh(const Line& line, Part& part) {
  part.number = ++last_part_;
  Ask(line, part);
}

Initiator::Parts::iterator Initiator::Erase(Line& line, Parts::iterator part) {
  const auto next = std::next(part);
  --part->transfer->parts;
  spare_parts_.splice(spare_parts_.begin(), line.parts, part);
  if (spare_parts_.size() > 2 * size_t{kPartWindow}) spare_parts_.pop_back();
  return next;
}

// Parts that are moving get until the next tick, since to abort one ends an RC link that others
// share.
void Initiator::Fail(Line& line, Transfer& transfer, const Outcome& outcome) {
  if (transfer.outcome.ok()) transfer.outcome = outcome;
  for (auto part = line.parts.begin(); part != line.parts.end();)
    part = part->transfer == &transfer && !part->moving ? Erase(line, part) : std::next(part);
}

void Initiator::FailAll(Line& line, const transport::Verdict& verdict) {
  for (Transfer& transfer : line.transfers) Fail(line, transfer, {verdict});
  AbortFailed(line);
}

void Initiator::AbortFailed(const Line& line) {
  for (const Part& part : line.parts) {
    if (!part.transfer->outcome.ok())
      lanes_.AbortData(line.target, /*sent=*/part.transfer->spec.request.access == rings::kWrite);
  }
}

void Initiator::OnAnswer(const Event& event) {
  const auto [line, part] = Find(event);
  if (line == nullptr) {
    if (event.signal == Signal::kPull) lanes_.Send(event.peer, event.part, Signal::kDrop);
    return;
  }
  Transfer& transfer = *part->transfer;
  if (event.signal >= Signal::kBadToken && event.signal <= Signal::kWrongPeer) {
    line->quiet_ticks = 0;
    Fail(*line, transfer, {.refusal = event.signal});
  } else if (part->moving) {
    return;
  } else if (event.signal == Signal::kAgain) {
    AskAfresh(*line, *part);
  } else if (part->remote.empty()) {
    if (event.signal == Signal::kDone) Erase(*line, part);
  } else if (event.signal == Signal::kPull && transfer.spec.request.access == rings::kWrite) {
    part->moving = true;
    lanes_.SendData(event.peer, event.part, Signal::kWriteData, transfer.spec.local.region,
                    part->local);
  }
  Advance(*line);
}

void Initiator::OnRequestFailed(const Event& event) {
  const auto found = lines_.find(event.peer);
  // One that was for a transfer which has ended says nothing of those that have begun since.
  if (found == lines_.end() || (event.part != 0 && Find(event).first == nullptr)) return;
  FailAll(found->second, event.verdict);
  Advance(found->second);
}

void Initiator::OnOffer(const Event& event) {
  const auto [line, part] = Find(event);
  if (line == nullptr || part->moving || part->transfer->spec.request.access != rings::kRead ||
      event.length != part->local.bytes()) {
    return lanes_.Refuse();
  }
  part->moving = true;
  lanes_.Claim(event, part->transfer->spec.local.region, part->local);
}

void Initiator::OnDataEnd(const Event& event) {
  const auto [line, part] = Find(event);
  const Result result = event.verdict.result;
  part->moving = false;
  if (result == Result::kOk) {
    line->quiet_ticks = 0;
    owner_.OnMoved(event.sent, part->local.bytes());
  } else if (event.sent) {
    // Our offer may not have arrived, and the target has room for only a few parts.
    lanes_.Send(event.peer, event.part, Signal::kDrop);
  }
  if (result == Result::kOk || !part->transfer->outcome.ok()) {
    Erase(*line, part);
  } else if (result == Result::kRefused || result == Result::kClosed ||
             result == Result::kCancelled) {
    AskAfresh(*line, *part);  // The answer tells whether the fault was its own.
  } else {
    FailAll(*line, event.verdict);
  }
  Advance(*line);
}

void Initiator::OnTick() {
  for (auto next = lines_.begin(); next != lines_.end();) {
    Line& line = (next++)->second;
    AbortFailed(line);
    if (++line.quiet_ticks >= kTicksOfPatience && std::ranges::none_of(line.parts, &Part::moving)) {
      FailAll(line, {.result = Result::kTimedOut, .detail = kTicksOfPatience * 500});
      Advance(line);
      continue;
    }
    // A part that waits is asked for at every tick: with no link left, this tick is the last.
    // Asking also finds a target that has died. The transport watches a write that is moving.
    const bool quiet = line.quiet_ticks % kTicksBetweenAsks == 0;
    for (const Part& part : line.parts) {
      const bool read = part.transfer->spec.request.access == rings::kRead;
      if (part.transfer->outcome.ok() && (!part.moving || (read && quiet))) Ask(line, part);
    }
  }
}

void Initiator::Carry(const transport::HandOver& hand_over) {
  Archive& archive = hand_over.archive;
  archive(last_part_, lines_);
  for (auto& [target, line] : lines_) {
    for (Transfer& transfer : line.transfers) {
      if (!archive.loading()) break;
      hand_over.Require(owner_.Relocate(transfer.spec.local));
      hand_over.Require(owner_.Relocate(transfer.spec.ranges));
    }
    line.parts.resize(archive.Count(line.parts.size()));
    for (Part& part : line.parts) {
      const auto is_its = [&](const Transfer& each) { return &each == part.transfer; };
      const auto first = line.transfers.begin();
      const auto place =
          archive.Value(std::distance(first, std::ranges::find_if(line.transfers, is_its)));
      if (!archive.ok()) return;
      part.transfer = &*std::next(first, place);
      archive(part.number, part.moving, part.remote);
      part.local.Carry(archive, part.transfer->spec.local.bytes.data());
    }
  }
}

const transport::Scatter* Initiator::ScatterOf(uint64_t peer, uint64_t part) {
  const auto [line, found] = Find({.peer = peer, .part = part});
  return line != nullptr ? &found->local : nullptr;
}

}  // namespace rdmad::one_sided
