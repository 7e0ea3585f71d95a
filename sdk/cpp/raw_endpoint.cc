#include "rdmad/raw_endpoint.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"
#include "sdk/cpp/c_types.h"
#include "sdk/cpp/open_request.h"
#include "sdk/cpp/process.h"
#include "sdk/cpp/retry.h"

namespace rdmad {
namespace {

using Resources = v1::Resources::Stub;
using namespace std::chrono_literals;

constexpr auto kCloseTimeout = 5s;  // The session's end cleans up in any case.
constexpr auto kCatchUpTimeout = 10s;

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

absl::Status DeleteRegionOf(const Client& client, uint64_t handle, Deadline deadline) {
  v1::ObjectRef ref;
  ref.set_handle(handle);
  return client.Call(&Resources::DeleteMemoryRegion, ref, deadline).status();
}

bool HasKnownFlags(const SendRequest& request) {
  return (request.flags & ~(rings::kSignalled | rings::kHasImmediate)) == 0;
}
bool HasKnownFlags(const ReceiveRequest& request) { return request.flags <= rings::kClaim; }

template <typename Request, typename Entry, typename Convert>
absl::Status PostInChunks(MappedRings& rings, std::span<const Request> requests,
                          int (*post)(rdmad_rings*, const Entry*, size_t, uint32_t),
                          Convert convert) {
  std::array<Entry, 32> entries;
  int result = RDMAD_OK;
  while (!requests.empty() && result == RDMAD_OK) {
    const size_t count = std::min(requests.size(), entries.size());
    std::transform(requests.begin(), requests.begin() + count, entries.begin(), convert);
    requests = requests.subspan(count);
    result = post(rings.handle(), entries.data(), count, requests.empty() ? 0 : RDMAD_MORE);
  }
  return sdk::FromC(result);
}

}  // namespace

Buffer::State::~State() {
  DeleteRegionOf(client, region.handle, After(kCloseTimeout)).IgnoreError();
}

absl::StatusOr<std::unique_ptr<RawEndpoint>> RawEndpoint::OpenAs(const Client& client,
                                                                 std::string_view path,
                                                                 const EndpointOptions& options) {
  RDMAD_ASSIGN_OR_RETURN(v1::OpenEndpointRequest request, sdk::OpenRequest(path, options));
  request.set_memory_size(1);  // The caller allocates what it needs.
  return Open(client, request, options.spin);
}

absl::StatusOr<std::unique_ptr<RawEndpoint>> RawEndpoint::Open(
    const Client& client, const v1::OpenEndpointRequest& request, os::Clock::duration spin) {
  if (client.remote()) {
    return sdk::NeedsSharedMemoryError(
        request.service() == v1::SERVICE_DATAGRAMS ? "a datagram endpoint" : "a raw endpoint");
  }
  RDMAD_RETURN_IF_ERROR(sdk::CheckNotForked());
  if (client.session_descriptor() < 0) {
    return absl::FailedPreconditionError(
        "an endpoint needs a session; connect with ClientOptions::session set");
  }
  RDMAD_ASSIGN_OR_RETURN(v1::Endpoint description,
                         client.Call(&v1::Endpoints::Stub::OpenEndpoint, request));
  std::unique_ptr<RawEndpoint> endpoint(new RawEndpoint(client, std::move(description)));
  RDMAD_RETURN_IF_ERROR(endpoint->Map(spin));
  return endpoint;
}

RawEndpoint::~RawEndpoint() {
  client_.Call(&v1::Endpoints::Stub::CloseEndpoint, RefTo(description_), After(kCloseTimeout))
      .IgnoreError();
}

absl::Status RawEndpoint::Map(os::Clock::duration spin) {
  RDMAD_ASSIGN_OR_RETURN(memory_, MapRegion(region()));
  rdmad_rings* handle = nullptr;
  const int result =
      rdmad_rings_open(*client_.session(), description_.queue_pair().handle(),
                       description_.completion_queue().handle(), sdk::Nanoseconds(spin), &handle);
  rings_ = MappedRings(handle);
  return sdk::FromC(result);
}

absl::StatusOr<os::Mapping> RawEndpoint::MapRegion(uint64_t handle) const {
  RDMAD_ASSIGN_OR_RETURN(rdmad_session* const session, client_.session());
  void* memory = nullptr;
  size_t size = 0;
  RDMAD_RETURN_IF_ERROR(sdk::FromC(rdmad_region_map(session, handle, &memory, &size)));
  return os::Mapping({static_cast<std::byte*>(memory), size});
}

absl::StatusOr<Buffer> RawEndpoint::Allocate(uint64_t size) {
  RDMAD_ASSIGN_OR_RETURN(Region region, CreateRegion(size));
  Buffer buffer;
  buffer.state_.reset(new Buffer::State{client_, description_.queue_pair().address().incarnation(),
                                        std::move(region)});
  return buffer;
}

template <typename Request>
absl::Status RawEndpoint::CheckBatch(std::span<const Request> requests, uint32_t room) const {
  RDMAD_RETURN_IF_ERROR(sdk::FromC(rdmad_rings_check(rings_.handle())));
  if (requests.size() > room) return sdk::FromC(RDMAD_RING_FULL);
  const uint64_t self = description_.queue_pair().address().incarnation();
  for (const Request& request : requests) {
    const Buffer::State* state = request.buffer != nullptr ? request.buffer->state_.get() : nullptr;
    const char* problem = nullptr;
    if (state == nullptr || state->endpoint != self) {
      problem = " names no buffer, or another endpoint's; give one from this endpoint's Allocate";
    } else if (const size_t size = state->region.memory.bytes().size();
               request.offset > size || request.length > size - request.offset) {
      problem = " reaches outside its buffer; keep offset + length within its size";
    } else if (!HasKnownFlags(request)) {
      problem = " has an unknown flag; use those of its kind in common/rings/entries.h";
    }
    if (problem == nullptr) [[likely]]
      continue;
    return absl::InvalidArgumentError(
        absl::StrCat("nothing was posted: request ", &request - requests.data(), problem));
  }
  return absl::OkStatus();
}

absl::Status RawEndpoint::PostSends(std::span<const SendRequest> requests) {
  RDMAD_RETURN_IF_ERROR(CheckBatch(requests, rings_.send_room()));
  return PostInChunks(rings_, requests, rdmad_post_sends, [](const SendRequest& request) {
    return rdmad_send{request.user_data, request.buffer->state_->region.handle,
                      request.offset,    request.peer,
                      request.length,    request.immediate,
                      RDMAD_OP_SEND,     request.flags};
  });
}

absl::Status RawEndpoint::PostReceives(std::span<const ReceiveRequest> requests) {
  RDMAD_RETURN_IF_ERROR(CheckBatch(requests, rings_.receive_room()));
  return PostInChunks(rings_, requests, rdmad_post_receives, [](const ReceiveRequest& request) {
    return rdmad_receive{request.user_data, request.buffer->state_->region.handle, request.offset,
                         request.length, request.flags};
  });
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
  absl::StatusOr<os::Mapping> mapping = MapRegion(made.handle());
  if (mapping.ok()) return Region{made.handle(), *std::move(mapping)};
  DeleteRegion(made.handle()).IgnoreError();
  return mapping.status();
}

absl::Status RawEndpoint::DeleteRegion(uint64_t handle) {
  return DeleteRegionOf(client_, handle, After(kCallTimeout));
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

  sdk::Retry retry(After(kCatchUpTimeout));
  do {
    // The vector comes first, because it still answers while the directory is away.
    absl::StatusOr<v1::Entry> entry = Lookup(key);
    if (!absl::IsNotFound(entry.status()) || resolve.group().empty()) return entry;
    RDMAD_RETURN_IF_ERROR(client_.Call(&v1::Directory::Stub::Resolve, resolve).status());
  } while (retry.Pause());
  return absl::UnavailableError(absl::StrCat(
      resolve.group(), "/", name,
      " is in the directory but has not reached this endpoint's vector; see the daemon's log"));
}

absl::StatusOr<v1::Entry> RawEndpoint::DescribePeer(uint64_t peer) const {
  v1::EntryKeysRequest::Key key;
  key.set_sender(peer);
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
  return sdk::FromC(rdmad_wait(rings_.handle(), nullptr, 0, sdk::NanosecondsUntil(deadline)));
}

absl::StatusOr<std::span<rings::Completion>> RawEndpoint::Wait(
    std::span<rings::Completion> completions, Deadline deadline) {
  if (const size_t count = rings_.Poll(completions)) return completions.first(count);
  RDMAD_RETURN_IF_ERROR(Wait(deadline));
  return completions.first(rings_.Poll(completions));
}

absl::Status RawEndpoint::Explain(const rings::Completion& completion) const {
  if (completion.cause == rings::Cause::kFlushed && failure() != rings::Failure::kNone) {
    return absl::AbortedError(rings::Describe(failure()));
  }
  const std::string problem = completion.cause == rings::Cause::kUnreachable
                                  ? DescribePeer(completion.peer).value_or(v1::Entry()).problem()
                                  : "";
  return sdk::FromC(rdmad_completion_explain(reinterpret_cast<const rdmad_completion*>(&completion),
                                             carries_messages() ? 1 : 0, problem.c_str()));
}

}  // namespace rdmad
