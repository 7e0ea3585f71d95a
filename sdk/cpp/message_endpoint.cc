#include "sdk/cpp/message_endpoint.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "sdk/cpp/explain.h"

namespace rdmad::sdk {
namespace {

constexpr uint32_t kDefaultDepth = 256;
constexpr uint32_t kMinDepth = 2;  // One entry is for a confirm, or a claim.
constexpr os::Clock::duration kFirstNeighbourPause = std::chrono::milliseconds(1);
constexpr os::Clock::duration kLastNeighbourPause = std::chrono::milliseconds(200);

// The message endpoints of this process, by incarnation.
struct Neighbours {
  std::mutex mutex;
  absl::flat_hash_map<uint64_t, MessageEndpoint*> endpoints;
};

Neighbours& AllNeighbours() {
  static auto* const neighbours = new Neighbours;  // Outlives endpoints that are static.
  return *neighbours;
}

}  // namespace

void MessageEndpoint::SetSizes(v1::OpenEndpointRequest& request) {
  const auto depth = [](uint32_t asked) {
    return asked == 0 ? kDefaultDepth : std::max(asked, kMinDepth);
  };
  request.set_send_depth(depth(request.send_depth()));
  request.set_receive_depth(depth(request.receive_depth()));
  request.set_memory_size(kSlotBytes * (std::bit_ceil<uint64_t>(request.send_depth()) +
                                        std::bit_ceil<uint64_t>(request.receive_depth())));
}

MessageEndpoint::MessageEndpoint(std::unique_ptr<RawEndpoint> opened,
                                 const EndpointOptions& options)
    : LocalCarrier(std::move(opened)),
      confirms_(options.confirm_receives),
      linger_(options.linger),
      peers_(raw()),
      outbox_(raw(), peers_, /*spare=*/confirms_ ? 1 : 0),
      inbox_(raw(), peers_, options) {
  Restock();
  const std::lock_guard lock(AllNeighbours().mutex);
  AllNeighbours().endpoints[incarnation()] = this;
}

MessageEndpoint::~MessageEndpoint() {
  const std::lock_guard lock(AllNeighbours().mutex);
  AllNeighbours().endpoints.erase(incarnation());
}

absl::Status MessageEndpoint::Finish() {
  const std::lock_guard lock(mutex_);
  const absl::Status waited =
      AwaitDespiteInterrupts([&] { return outbox_.outstanding() == 0; }, After(linger_));
  if (!waited.ok()) outbox_.Abandon(ExplainWait(waited));
  return outbox_.TakeFailures();
}

absl::Status MessageEndpoint::Transmit(const Outgoing& outgoing) {
  const std::lock_guard lock(mutex_);
  const Deadline deadline = outgoing.deadline.value_or(kNoDeadline);
  const absl::StatusOr<uint64_t> peer_id = Start(outgoing, deadline);
  if (!peer_id.ok()) return NotDelivered(peer_id.status());
  if (!outgoing.wait) return absl::OkStatus();
  const absl::Status waited = Await([&] { return outbox_.Drained(*peer_id); }, deadline);
  if (std::optional<absl::Status> outcome = outbox_.Unwatch(*peer_id)) return *std::move(outcome);
  return MaybeDelivered(ExplainWait(waited));
}

absl::StatusOr<uint64_t> MessageEndpoint::Start(const Outgoing& outgoing, Deadline deadline) {
  if (outgoing.size > rings::kMaxMessageBytes) return MessageTooLongError(outgoing.size);
  RDMAD_RETURN_IF_ERROR(death_);
  RDMAD_ASSIGN_OR_RETURN(const Destination to, peers_.Locate(outgoing.peer));
  // A loss that the engine has reported must stop this message.
  while (raw().rings().Ready()) Pump();

  const auto ready = [&] { return outbox_.ReadyFor(to.id, outgoing.size); };
  const auto post = [&] {
    return outbox_.Post(outgoing.peer, to, outgoing.size, outgoing.fill, outgoing.wait);
  };
  RDMAD_RETURN_IF_ERROR(ExplainWait(Await(ready, deadline)));
  absl::Status posted = post();
  if (absl::IsResourceExhausted(posted) && !outbox_.Drained(to.id)) {
    // The earlier messages may hold the memory that is missing.
    RDMAD_RETURN_IF_ERROR(
        ExplainWait(Await([&] { return outbox_.Drained(to.id) && ready(); }, deadline)));
    posted = post();
  }
  RDMAD_RETURN_IF_ERROR(posted);
  return to.id;
}

absl::Status MessageEndpoint::Flush(std::optional<Deadline> deadline) {
  const std::lock_guard lock(mutex_);
  const absl::Status waited =
      Await([&] { return outbox_.outstanding() == 0; }, deadline.value_or(kNoDeadline));
  return outbox_.outstanding() == 0 ? outbox_.TakeFailures() : ExplainWait(waited);
}

absl::StatusOr<MessageView> MessageEndpoint::ReceiveInPlace(Deadline deadline) {
  const std::lock_guard lock(mutex_);
  if (inbox_.Release()) Restock();
  RDMAD_RETURN_IF_ERROR(Await([&] { return !inbox_.empty(); }, deadline));
  if (confirms_) ++unconfirmed_;
  return inbox_.Take();
}

void MessageEndpoint::ReleaseView() {
  const std::lock_guard lock(mutex_);
  if (inbox_.Release()) Restock();
}

absl::Status MessageEndpoint::Confirm() {
  const std::lock_guard lock(mutex_);
  if (!confirms_) return NothingToConfirmError();
  if (unconfirmed_ == 0) return absl::OkStatus();
  RDMAD_RETURN_IF_ERROR(death_);
  confirm_outcome_.reset();
  // The outbox leaves an entry of the ring for this.
  raw().rings().Post(rings::SendEntry{.length = std::exchange(unconfirmed_, 0),
                                      .opcode = rings::Opcode::kConfirm});
  raw().rings().RingDoorbells();
  RDMAD_RETURN_IF_ERROR(
      AwaitDespiteInterrupts([&] { return confirm_outcome_.has_value(); }, kNoDeadline));
  return *confirm_outcome_;
}

absl::StatusOr<uint32_t> MessageEndpoint::MtuTowards(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return peers_.MtuTowards(name);
}

SendTotals MessageEndpoint::totals() const {
  const std::lock_guard lock(mutex_);
  return outbox_.totals();
}

uint64_t MessageEndpoint::arriving_bytes() const {
  const std::lock_guard lock(mutex_);
  return inbox_.arriving_bytes();
}

absl::Status MessageEndpoint::Await(absl::FunctionRef<bool()> done, Deadline deadline) {
  os::Clock::duration pause = kFirstNeighbourPause;
  bool may_have_neighbours = outbox_.outstanding() != 0;
  while (!done()) {
    if (Pump()) continue;
    RDMAD_RETURN_IF_ERROR(death_);
    const Deadline until = may_have_neighbours ? std::min(deadline, After(pause)) : deadline;
    absl::Status status = raw().Wait(until);
    if (absl::IsDeadlineExceeded(status) && until != deadline) {
      may_have_neighbours = PumpNeighbours();
      pause = std::min(2 * pause, kLastNeighbourPause);
      continue;
    }
    if (absl::IsUnavailable(status) || absl::IsAborted(status)) {
      death_ = status;
      outbox_.Abandon(status);
    }
    if (!status.ok()) return status;
    pause = kFirstNeighbourPause;
  }
  return absl::OkStatus();
}

// An interrupt is kept for the next wait.
absl::Status MessageEndpoint::AwaitDespiteInterrupts(absl::FunctionRef<bool()> done,
                                                     Deadline deadline) {
  absl::Status status = Await(done, deadline);
  if (!absl::IsCancelled(status)) return status;
  while (absl::IsCancelled(status)) status = Await(done, deadline);
  Interrupt();
  return status;
}

absl::Status MessageEndpoint::ExplainWait(const absl::Status& waited) const {
  return absl::IsDeadlineExceeded(waited) ? SendsUnfinishedError(outbox_.outstanding()) : waited;
}

bool MessageEndpoint::Pump() {
  const size_t count = raw().rings().Poll(batch_);
  if (count == 0) return false;
  for (const rings::Completion& completion : std::span(batch_).first(count)) {
    switch (completion.opcode) {
      case rings::Opcode::kSend:
        outbox_.Finish(completion);
        break;
      case rings::Opcode::kReceive:
        inbox_.Finish(completion);
        break;
      case rings::Opcode::kConfirm:
        confirm_outcome_ = raw().Explain(completion);
        break;
    }
  }
  Restock();
  return true;
}

// A large message moves only once its receiver has claimed it. If this thread also owns that
// receiver, nobody else would ever do so. False if no receiver of ours is in this process.
bool MessageEndpoint::PumpNeighbours() {
  Neighbours& neighbours = AllNeighbours();
  const std::lock_guard lock(neighbours.mutex);
  bool any = false;
  for (const uint64_t receiver : outbox_.Receivers()) {
    const auto found = neighbours.endpoints.find(receiver);
    if (found == neighbours.endpoints.end() || found->second == this) continue;
    any = true;
    MessageEndpoint& neighbour = *found->second;
    // One that is inside a call serves itself.
    const std::unique_lock idle(neighbour.mutex_, std::try_to_lock);
    while (idle.owns_lock() && neighbour.Pump()) {
    }
  }
  return any;
}

void MessageEndpoint::Restock() {
  inbox_.Restock();
  raw().rings().RingDoorbells();
}

}  // namespace rdmad::sdk
