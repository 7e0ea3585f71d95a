#include "rdmad/raw_endpoint.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "dataplane/base/text.h"
#include "dataplane/os/errors.h"
#include "dataplane/os/unix_socket.h"
#include "rdmad/addresses.h"
#include "sdk/cpp/explain.h"

namespace rdmad {
namespace {

using Resources = v1::Resources::Stub;
using namespace std::chrono_literals;

constexpr auto kCloseTimeout = 5s;  // The session's end cleans up in any case.
constexpr auto kCatchUpTimeout = 10s;
constexpr auto kLookAroundInterval = 5ms;  // How often a spinning Wait checks on the daemon.
constexpr uint32_t kPollsPerClockRead = 64;

absl::StatusOr<v1::Entry> OnlyEntry(const absl::StatusOr<v1::EntryResults>& response) {
  RDMAD_RETURN_IF_ERROR(response.status());
  RDMAD_RETURN_IF_ERROR(ToStatus(response->results(0).status()));
  return response->results(0).entry();
}

v1::ObjectRef RefTo(const v1::Endpoint& endpoint) {
  v1::ObjectRef ref;
  ref.set_handle(endpoint.handle());
  return ref;
}

// Maps an object's first descriptor, of `descriptors` that must come.
absl::StatusOr<os::Mapping> MapFirst(const Attachment& attachment, size_t descriptors) {
  if (attachment.descriptors.size() != descriptors) {
    return absl::ResourceExhaustedError(
        "the daemon's descriptors did not arrive; raise this process's limit (ulimit -n)");
  }
  return os::Mapping::Create(attachment.descriptors.front(), attachment.reply.bytes);
}

}  // namespace

absl::StatusOr<std::unique_ptr<RawEndpoint>> RawEndpoint::Open(
    const Client& client, const v1::OpenEndpointRequest& request, os::Clock::duration spin) {
  if (client.remote()) {
    return sdk::NeedsSharedMemoryError(
        request.service() == v1::SERVICE_DATAGRAMS ? "a datagram endpoint" : "a raw endpoint");
  }
  if (client.session_descriptor() < 0) {
    return absl::FailedPreconditionError(
        "an endpoint needs a session; connect with ClientOptions::session set");
  }
  RDMAD_ASSIGN_OR_RETURN(v1::Endpoint description,
                         client.Call(&v1::Endpoints::Stub::OpenEndpoint, request));
  std::unique_ptr<RawEndpoint> endpoint(new RawEndpoint(client, std::move(description), spin));
  RDMAD_RETURN_IF_ERROR(endpoint->Map());
  return endpoint;
}

RawEndpoint::RawEndpoint(Client client, v1::Endpoint description, os::Clock::duration spin)
    : client_(std::move(client)), description_(std::move(description)), spin_(spin) {}

RawEndpoint::~RawEndpoint() {
  client_.Call(&v1::Endpoints::Stub::CloseEndpoint, RefTo(description_), After(kCloseTimeout))
      .IgnoreError();
}

absl::Status RawEndpoint::Map() {
  using rings::AttachKind;
  interrupt_ = os::Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!interrupt_.valid()) return os::LastError("cannot make an eventfd");

  RDMAD_ASSIGN_OR_RETURN(const Attachment memory,
                         client_.Attach(AttachKind::kMemoryRegion, region()));
  RDMAD_ASSIGN_OR_RETURN(memory_, MapFirst(memory, 1));
  RDMAD_ASSIGN_OR_RETURN(
      Attachment completions,
      client_.Attach(AttachKind::kCompletionQueue, description_.completion_queue().handle()));
  RDMAD_ASSIGN_OR_RETURN(completion_memory_, MapFirst(completions, 2));
  wake_ = std::move(completions.descriptors.back());
  RDMAD_ASSIGN_OR_RETURN(
      const Attachment queue,
      client_.Attach(AttachKind::kQueuePair, description_.queue_pair().handle()));
  RDMAD_ASSIGN_OR_RETURN(queue_memory_, MapFirst(queue, 1));

  rings_ = std::make_unique<rings::EndpointRings>(
      queue_memory_.data(),
      rings::QueuePairShape{queue.reply.queue_id, queue.reply.depth, queue.reply.receive_depth},
      completion_memory_.data(),
      rings::CompletionShape{completions.reply.queue_id, completions.reply.depth},
      [socket = wake_.get()] { os::SendWakeup(socket); });
  return absl::OkStatus();
}

absl::Status RawEndpoint::Join() {
  return client_.Call(&v1::Endpoints::Stub::JoinEndpoint, RefTo(description_)).status();
}

absl::StatusOr<Region> RawEndpoint::CreateRegion(uint64_t size) {
  v1::CreateMemoryRegionRequest request;
  request.mutable_protection_domain()->set_handle(description_.protection_domain().handle());
  request.set_size(size);
  RDMAD_ASSIGN_OR_RETURN(const v1::MemoryRegion made,
                         client_.Call(&Resources::CreateMemoryRegion, request));
  const auto attachment = client_.Attach(rings::AttachKind::kMemoryRegion, made.handle());
  absl::StatusOr<os::Mapping> mapping =
      attachment.ok() ? MapFirst(*attachment, 1) : attachment.status();
  if (mapping.ok()) return Region{made.handle(), *std::move(mapping)};
  DeleteRegion(made.handle()).IgnoreError();
  return mapping.status();
}

absl::Status RawEndpoint::DeleteRegion(uint64_t handle) {
  v1::ObjectRef ref;
  ref.set_handle(handle);
  return client_.Call(&Resources::DeleteMemoryRegion, ref).status();
}

absl::StatusOr<v1::Entry> RawEndpoint::Lookup(const v1::EntryKeysRequest::Key& key) const {
  v1::EntryKeysRequest request;
  request.mutable_address_vector()->set_handle(description_.address_vector().handle());
  *request.add_keys() = key;
  return OnlyEntry(client_.Call(&Resources::LookupAddresses, request));
}

absl::StatusOr<v1::Entry> RawEndpoint::FindPeer(const std::string& name) const {
  RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  v1::EntryKeysRequest::Key key;
  key.set_name(name);
  v1::ResolveRequest resolve;
  resolve.set_group(description_.group());
  resolve.set_name(name);

  const Deadline give_up = After(kCatchUpTimeout);
  for (auto pause = 1ms; os::Clock::now() < give_up; pause = std::min(2 * pause, 100ms)) {
    // The vector comes first, because it still answers while the directory is away.
    absl::StatusOr<v1::Entry> entry = Lookup(key);
    if (!absl::IsNotFound(entry.status()) || resolve.group().empty()) return entry;
    RDMAD_RETURN_IF_ERROR(client_.Call(&v1::Directory::Stub::Resolve, resolve).status());
    std::this_thread::sleep_for(pause);
  }
  return absl::UnavailableError(absl::StrCat(
      resolve.group(), "/", name,
      " is in the directory but has not reached this endpoint's vector; see the daemon's log"));
}

absl::StatusOr<v1::Entry> RawEndpoint::DescribePeer(uint64_t peer) const {
  v1::EntryKeysRequest::Key key;
  key.set_peer_id(peer);
  return Lookup(key);
}

absl::StatusOr<v1::Entry> RawEndpoint::InsertPeer(const Address& address, const std::string& name) {
  if (!name.empty()) RDMAD_RETURN_IF_ERROR(ValidateName("peer name", name));
  v1::InsertAddressesRequest request;
  request.mutable_address_vector()->set_handle(description_.address_vector().handle());
  v1::InsertAddressesRequest::Item& item = *request.add_items();
  item.set_name(name);
  *item.mutable_address() = ToMessage(address);
  return OnlyEntry(client_.Call(&Resources::InsertAddresses, request));
}

absl::Status RawEndpoint::RemovePeer(uint64_t peer) {
  v1::EntryKeysRequest request;
  request.mutable_address_vector()->set_handle(description_.address_vector().handle());
  request.add_keys()->set_peer_id(peer);
  return OnlyEntry(client_.Call(&Resources::RemoveAddresses, request)).status();
}

absl::Status RawEndpoint::Wait(Deadline deadline) {
  rings_->Poll({});  // Reports what was read, since the engine may be waiting for those slots.
  while (true) {
    const SpinResult result = Spin(deadline);
    if (result == SpinResult::kReady) break;
    absl::Status alive = CheckAlive();
    if (rings_->Ready()) break;  // What landed before a failure is still delivered.
    if (!alive.ok()) return alive;

    const os::Clock::time_point now = os::Clock::now();
    if (result == SpinResult::kLookAround && now < deadline) continue;
    if (!rings_->Arm()) continue;
    if (now >= deadline) {
      spin_.Reset();
      return absl::DeadlineExceededError("nothing arrived before the deadline");
    }
    Sleep(deadline - now);
  }
  spin_.Reset();
  return absl::OkStatus();
}

RawEndpoint::SpinResult RawEndpoint::Spin(Deadline deadline) {
  Deadline stop = kNoDeadline;
  for (uint32_t polls = 1; !rings_->Ready(); ++polls) {
    if (!spin_.KeepSpinning()) return SpinResult::kSleep;
    if (polls % kPollsPerClockRead != 0) continue;
    const os::Clock::time_point now = os::Clock::now();
    stop = std::min({stop, deadline, now + kLookAroundInterval});
    if (now >= stop) return SpinResult::kLookAround;
  }
  return SpinResult::kReady;
}

absl::Status RawEndpoint::CheckAlive() {
  const bool connected = os::DrainWakeups(wake_.get());
  const rings::Failure failure = rings_->failure();
  if (failure == rings::Failure::kDeleted) {
    return absl::UnavailableError(
        "the endpoint was deleted, by an operator or because the daemon has stopped; check "
        "`rdmactl status`, then open it again");
  }
  if (failure != rings::Failure::kNone) return absl::AbortedError(rings::Describe(failure));
  if (!connected) return client_.DaemonGoneError();
  if (eventfd_t count = 0; eventfd_read(interrupt_.get(), &count) == 0) {
    return absl::CancelledError("the wait was interrupted");
  }
  return absl::OkStatus();
}

void RawEndpoint::Sleep(os::Clock::duration timeout) const {
  std::array<pollfd, 2> watched{{{wake_.get(), POLLIN}, {interrupt_.get(), POLLIN}}};
  const timespec limit = absl::ToTimespec(absl::FromChrono(timeout));
  ppoll(watched.data(), watched.size(), &limit, nullptr);  // The caller looks again in every case.
}

void RawEndpoint::Interrupt() noexcept { eventfd_write(interrupt_.get(), 1); }

absl::Status RawEndpoint::Explain(const rings::Completion& completion) const {
  absl::Status cause = sdk::ExplainCause(*this, completion);
  if (cause.ok() || !carries_messages() || completion.opcode != rings::Opcode::kSend) return cause;
  return (completion.flags & rings::kMaybeDelivered) != 0 ? sdk::MaybeDelivered(cause)
                                                          : sdk::NotDelivered(cause);
}

}  // namespace rdmad
