#include "rdmad/endpoint.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "absl/strings/str_replace.h"
#include "sdk/core/status_codes.h"
#include "sdk/cpp/c_types.h"
#include "sdk/cpp/message_views.h"
#include "sdk/cpp/open_request.h"
#include "sdk/cpp/relay.h"

namespace rdmad {
namespace {

constexpr std::chrono::seconds kDatagramLinger{2};

// A C string would end at a NUL, and so name something else. This way it stays invalid.
const char* CString(const std::string& text, std::string& escaped) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  escaped = absl::StrReplaceAll(text, {{absl::string_view("\0", 1), "\\0"}});
  return escaped.c_str();
}

Peer SenderOf(const rdmad_message& message) {
  return {message.peer_name, sdk::FromC(message.peer.address)};
}

void Copy(const rdmad_message& from, Message& to) {
  to.data.assign(static_cast<const char*>(from.data), from.size);
  to.peer = SenderOf(from);
  to.tag = from.tag;
  to.call = from.call;
}

std::shared_ptr<char> OwnerOf(rdmad_buffer buffer) {
  return {static_cast<char*>(buffer.data), [buffer](char*) mutable { rdmad_buffer_free(&buffer); }};
}

rdmad_options OptionsOf(const EndpointOptions& options) {
  rdmad_options result;
  rdmad_options_init(&result, sizeof result);
  result.flags = RDMAD_REOPEN_AFTER_SHUTDOWN | (options.reconnect ? RDMAD_RECONNECT : 0) |
                 (options.service == v1::SERVICE_DATAGRAMS ? RDMAD_DATAGRAMS : 0) |
                 (options.confirm_receives ? RDMAD_CONFIRM_RECEIVES : 0);
  result.send_depth = options.send_depth;
  result.receive_depth = options.receive_depth;
  result.max_message_size = options.max_message_size;
  result.spin_ns = sdk::Nanoseconds(options.spin);
  result.device = options.device.c_str();
  result.blob = options.blob.data();
  result.blob_size = options.blob.size();
  if (options.completion_vector) result.completion_vector = *options.completion_vector;
  if (options.qkey) result.qkey = *options.qkey;
  const v1::RouteOptions& route = options.route;
  if (route.has_sl()) result.service_level = route.sl();
  if (route.has_gid_index()) result.gid_index = route.gid_index();
  if (route.has_global()) result.global_route = route.global() ? 1 : 0;
  result.flow_label = route.flow_label();
  result.traffic_class = route.traffic_class();
  result.hop_limit = route.hop_limit();
  result.path_bits = route.path_bits();
  result.static_rate = route.static_rate();
  return result;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Open(const Client& client,
                                                         std::string_view path,
                                                         const EndpointOptions& options) {
  std::unique_ptr<Endpoint> endpoint(new Endpoint(client, options));
  RDMAD_RETURN_IF_ERROR(endpoint->OpenHandle(path));
  return endpoint;
}

Endpoint::Endpoint(Client client, EndpointOptions options)
    : options_(std::move(options)),
      remote_(client.remote()),
      process_(getpid()),
      views_(std::make_unique<sdk::MessageViews>()),
      client_(std::move(client)) {}

absl::Status Endpoint::OpenHandle(std::string_view path) {
  rdmad_options options = OptionsOf(options_);
  options.context = this;
  if (options_.on_refusal) {
    options.on_refusal = [](void* self, int status, const char* reason) {
      static_cast<Endpoint*>(self)->options_.on_refusal(
          {static_cast<absl::StatusCode>(core::GrpcCodeOf(status)), reason});
    };
  }
  if (remote_) {
    RDMAD_RETURN_IF_ERROR(client_.CheckProcess());
    RDMAD_ASSIGN_OR_RETURN(remote_request_, sdk::OpenRequest(path, options_));
    options.start_relay = [](void* self, rdmad_relay* relay) {
      static_cast<Endpoint*>(self)->StartRelay(relay);
    };
  } else if (const absl::StatusOr<rdmad_session*> session = client_.session(); session.ok()) {
    options.session = *session;
  } else {
    return absl::FailedPreconditionError(
        "an endpoint needs a session; connect with ClientOptions::session set");
  }
  std::string escaped;
  return sdk::FromC(rdmad_open(nullptr, CString(std::string(path), escaped), &options, &handle_));
}

void Endpoint::StartRelay(rdmad_relay* relay) {
  const std::lock_guard lock(mutex_);
  const auto connect = [this, again = !relays_.empty(), old = client_]() -> absl::StatusOr<Client> {
    if (!again) return old;
    RDMAD_ASSIGN_OR_RETURN(const Client client, old.Reconnect(kNoWait));
    const std::lock_guard client_lock(mutex_);
    return client_ = client;
  };
  relays_.remove_if([](const auto& earlier) { return earlier->finished(); });
  relays_.push_back(std::make_unique<sdk::Relay>(relay, remote_request_, connect));
}

Endpoint::~Endpoint() {
  if (process_ != getpid()) {
    for (auto& relay : relays_) std::ignore = relay.release();  // Its threads are the parent's.
    return;
  }
  if (const absl::Status status = handle_ != nullptr ? Close() : absl::OkStatus(); !status.ok()) {
    std::fprintf(stderr, "rdmad: an endpoint was closed with failed sends: %s\n",
                 std::string(status.message()).c_str());
  }
  rdmad_free(handle_);
}

absl::Status Endpoint::Close() {
  closed_ = true;
  const bool datagrams = options_.service == v1::SERVICE_DATAGRAMS;
  const int result =
      rdmad_shutdown(handle_, sdk::Nanoseconds(datagrams ? kDatagramLinger : options_.linger));
  return Translate(result == RDMAD_CLOSED ? RDMAD_TIMED_OUT : result);  // The linger has ended.
}

absl::Status Endpoint::Reopen(Deadline deadline) {
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_reopen(handle_, sdk::NanosecondsUntil(deadline))));
  closed_ = false;
  rdmad_session* session = nullptr;
  if (rdmad_endpoint_session(handle_, &session) != RDMAD_OK) return absl::OkStatus();
  const std::lock_guard lock(mutex_);
  client_ = client_.WithSession(session);
  return absl::OkStatus();
}

absl::Status Endpoint::Translate(int result) const {
  if (result >= 0) return absl::OkStatus();
  if (result == RDMAD_RING_FULL) return absl::DeadlineExceededError(rdmad_last_error());
  if (result == RDMAD_PEER_CLOSED && remote_) return absl::UnavailableError(rdmad_last_error());
  return sdk::FromC(result);
}

int64_t Endpoint::SendTimeout(std::optional<Deadline> deadline) const {
  if (deadline) return sdk::NanosecondsUntil(*deadline);
  return options_.service == v1::SERVICE_DATAGRAMS ? sdk::Nanoseconds(kCallTimeout) : RDMAD_FOREVER;
}

rdmad_peer Endpoint::ToC(const Peer& peer, std::string& escaped) const {
  // A datagram goes to whoever has the name now.
  const bool by_name = !peer.name.empty() && options_.service == v1::SERVICE_DATAGRAMS;
  return {CString(peer.name, escaped), by_name ? rdmad_address{} : sdk::ToC(peer.address)};
}

absl::Status Endpoint::Send(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  return SendTagged(name, 0, data, deadline);
}

absl::Status Endpoint::Send(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  return SendTagged(peer, 0, data, deadline);
}

absl::Status Endpoint::SendTagged(const PeerOrName& peer, uint64_t tag, std::string_view data,
                                  std::optional<Deadline> deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer.get(), escaped);
  RDMAD_RETURN_IF_ERROR(Translate(
      rdmad_send_tagged(handle_, &to, tag, data.data(), data.size(), SendTimeout(deadline))));
  return options_.service == v1::SERVICE_DATAGRAMS ? Flush(deadline) : absl::OkStatus();
}

absl::Status Endpoint::Post(std::string_view name, std::string_view data,
                            std::optional<Deadline> deadline) {
  std::string escaped;
  return Translate(rdmad_post_to(handle_, CString(std::string(name), escaped), data.data(),
                                 data.size(), SendTimeout(deadline)));
}

absl::Status Endpoint::Post(const Peer& peer, std::string_view data,
                            std::optional<Deadline> deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer, escaped);
  return Translate(rdmad_post_peer(handle_, &to, data.data(), data.size(), SendTimeout(deadline)));
}

absl::Status Endpoint::PostTagged(const PeerOrName& peer, uint64_t tag, std::string_view data,
                                  std::optional<Deadline> deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer.get(), escaped);
  return Translate(
      rdmad_post_tagged(handle_, &to, tag, data.data(), data.size(), SendTimeout(deadline)));
}

absl::Status Endpoint::PostInPlace(const Peer& peer, size_t size, Fill fill,
                                   std::optional<Deadline> deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer, escaped);
  const auto call = [](void* function, void* buffer, size_t bytes) {
    (*static_cast<Fill*>(function))({static_cast<char*>(buffer), bytes});
  };
  return Translate(rdmad_post_in_place(handle_, &to, size, call, &fill, SendTimeout(deadline)));
}

absl::StatusOr<std::shared_ptr<char>> Endpoint::Allocate(size_t size, Deadline deadline) {
  rdmad_buffer buffer;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_allocate(handle_, size, &buffer, SendTimeout(deadline))));
  return OwnerOf(buffer);
}

absl::StatusOr<std::shared_ptr<char>> Endpoint::Adopt(int memfd, Deadline deadline) {
  rdmad_buffer buffer;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_adopt(handle_, memfd, &buffer, SendTimeout(deadline))));
  return OwnerOf(buffer);
}

absl::Status Endpoint::Flush(std::optional<Deadline> deadline) {
  return Translate(rdmad_flush(handle_, SendTimeout(deadline)));
}

absl::StatusOr<uint64_t> Endpoint::Abandon(std::string_view name) {
  return Abandon(Peer{.name = std::string(name)});
}

absl::StatusOr<uint64_t> Endpoint::Abandon(const Peer& peer) {
  std::string escaped;
  const rdmad_peer to = ToC(peer, escaped);
  uint64_t count = 0;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_abandon(handle_, &to, &count)));
  return count;
}

absl::Status Endpoint::Take(absl::FunctionRef<int(int64_t)> receive, Deadline deadline) {
  views_->EndOwn(handle_);
  int result = receive(sdk::NanosecondsUntil(deadline));
  if (result == RDMAD_TIMED_OUT && has_descriptor_) {
    rdmad_rearm(handle_);
    result = receive(0);
  }
  return Translate(result);
}

absl::StatusOr<Message> Endpoint::Receive(Deadline deadline) {
  absl::StatusOr<Message> result(absl::in_place);
  const auto copy = [](void* to, const rdmad_message* from) {
    Copy(*from, *static_cast<Message*>(to));
  };
  const auto receive = [&](int64_t timeout) {
    return rdmad_recv_with(handle_, copy, &*result, timeout);
  };
  if (absl::Status status = Take(receive, deadline); !status.ok()) result = std::move(status);
  return result;
}

absl::StatusOr<MessageView> Endpoint::ReceiveInPlace(Deadline deadline) {
  rdmad_message message;
  const auto receive = [&](int64_t timeout) { return rdmad_recv(handle_, &message, timeout); };
  RDMAD_RETURN_IF_ERROR(Take(receive, deadline));
  MessageView view{{}, SenderOf(message), message.tag, message.call};
  view.data = views_->Hold(handle_, message);
  return view;
}

absl::StatusOr<Message> Endpoint::ReceiveMatching(const Match& match, Deadline deadline) {
  std::string escaped;
  const rdmad_peer from = match.peer ? ToC(*match.peer, escaped) : rdmad_peer{};
  rdmad_message message;
  const auto receive = [&](int64_t timeout) {
    return rdmad_recv_matching(handle_, match.peer ? &from : nullptr,
                               match.tag ? &*match.tag : nullptr, &message, timeout);
  };
  RDMAD_RETURN_IF_ERROR(Take(receive, deadline));
  Message result;
  Copy(message, result);
  rdmad_message_release(handle_, &message);
  return result;
}

absl::StatusOr<Received> Endpoint::ReceiveInto(std::span<char> buffer, Deadline deadline) {
  return ReceiveMatchingInto({}, buffer, deadline);
}

absl::StatusOr<Received> Endpoint::ReceiveMatchingInto(const Match& match, std::span<char> buffer,
                                                       Deadline deadline) {
  std::string escaped;
  const rdmad_peer from = match.peer ? ToC(*match.peer, escaped) : rdmad_peer{};
  rdmad_message message;
  const auto receive = [&](int64_t timeout) {
    return rdmad_recv_matching_into(handle_, match.peer ? &from : nullptr,
                                    match.tag ? &*match.tag : nullptr, buffer.data(), buffer.size(),
                                    &message, timeout);
  };
  RDMAD_RETURN_IF_ERROR(Take(receive, deadline));
  Received received{message.size, SenderOf(message), message.tag, message.call};
  rdmad_message_release(handle_, &message);
  return received;
}

absl::StatusOr<std::string> Endpoint::Call(const PeerOrName& peer, std::string_view data,
                                           Deadline deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer.get(), escaped);
  rdmad_message answer;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_call(handle_, &to, data.data(), data.size(), &answer,
                                             sdk::NanosecondsUntil(deadline))));
  return sdk::CopyAndRelease(handle_, answer);
}

absl::StatusOr<PendingCall> Endpoint::StartCall(const PeerOrName& peer, std::string_view data,
                                                Deadline deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(peer.get(), escaped);
  uint64_t call = 0;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_call_start(handle_, &to, data.data(), data.size(), &call,
                                                   sdk::NanosecondsUntil(deadline))));
  return PendingCall({handle_, sdk::Forget{rdmad_call_forget, call}});
}

absl::Status Endpoint::ReplyTo(const Peer& caller, uint64_t call, std::string_view data,
                               Deadline deadline) {
  std::string escaped;
  const rdmad_peer to = ToC(caller, escaped);
  return Translate(
      rdmad_reply(handle_, &to, call, data.data(), data.size(), sdk::NanosecondsUntil(deadline)));
}

absl::StatusOr<Grant> Endpoint::Share(std::span<char> memory, const GrantOptions& options,
                                      Deadline deadline) {
  std::string escaped;
  const rdmad_peer only = options.peer ? ToC(*options.peer, escaped) : rdmad_peer{};
  const uint32_t access = (options.read ? RDMAD_READ : 0) | (options.write ? RDMAD_WRITE : 0);
  Grant grant(handle_);
  RDMAD_RETURN_IF_ERROR(sdk::FromCWithReason(rdmad_share(
      handle_, memory.data(), memory.size(), access, options.peer ? &only : nullptr,
      sdk::Nanoseconds(options.lifetime), &grant.token_, sdk::NanosecondsUntil(deadline))));
  return grant;
}

absl::StatusOr<Transfer> Endpoint::Write(const PeerOrName& peer, std::string_view token,
                                         std::span<const char> memory,
                                         std::span<const Range> ranges,
                                         std::optional<Notice> notice) {
  return StartTransfer(rdmad_write, peer.get(), token, memory, ranges, notice);
}

absl::StatusOr<Transfer> Endpoint::Read(const PeerOrName& peer, std::string_view token,
                                        std::span<char> memory, std::span<const Range> ranges,
                                        std::optional<Notice> notice) {
  return StartTransfer(rdmad_read, peer.get(), token, memory, ranges, notice);
}

absl::StatusOr<Transfer> Endpoint::StartTransfer(decltype(&rdmad_read) start, const Peer& peer,
                                                 std::string_view token,
                                                 std::span<const char> memory,
                                                 std::span<const Range> ranges,
                                                 std::optional<Notice> notice) {
  std::string escaped;
  const rdmad_peer to = ToC(peer, escaped);
  rdmad_transfer_request request{.peer = &to,
                                 .token = token.data(),
                                 .token_size = token.size(),
                                 .memory = const_cast<char*>(memory.data()),
                                 .memory_size = memory.size(),
                                 .ranges = ranges.data(),
                                 .range_count = ranges.size()};
  if (notice) {
    request.notice = notice->data.empty() ? "" : notice->data.data();
    request.notice_size = notice->data.size();
    request.notice_tag = notice->tag;
  }
  uint64_t number = 0;
  RDMAD_RETURN_IF_ERROR(sdk::FromCWithReason(start(handle_, &request, &number)));
  return Transfer({handle_, sdk::Forget{rdmad_transfer_forget, number}});
}

absl::Status Endpoint::Confirm(Deadline deadline) {
  return Translate(rdmad_confirm(handle_, sdk::NanosecondsUntil(deadline)));
}

absl::StatusOr<uint32_t> Endpoint::MtuTowards(std::string_view name, Deadline deadline) {
  std::string escaped;
  rdmad_address address;
  RDMAD_RETURN_IF_ERROR(Translate(rdmad_resolve(handle_, CString(std::string(name), escaped),
                                                &address, sdk::NanosecondsUntil(deadline))));
  return address.mtu;
}

rdmad_info Endpoint::Info() const {
  rdmad_info info{};
  rdmad_endpoint_info(handle_, &info);
  return info;
}

SendTotals Endpoint::totals() const {
  const rdmad_info info = Info();
  return {info.posted, info.succeeded,       info.succeeded_bytes,
          info.failed, info.maybe_delivered, info.first_failed};
}

uint64_t Endpoint::arriving_bytes() const { return Info().arriving_bytes; }

int Endpoint::descriptor() const {
  has_descriptor_ = true;
  return closed_ ? -1 : std::max(-1, rdmad_event_descriptor(handle_));
}

void Endpoint::Interrupt() noexcept { rdmad_endpoint_interrupt(handle_); }

const v1::Endpoint& Endpoint::description() const {
  const uint64_t incarnation = Info().address.incarnation;
  std::unique_lock lock(mutex_);
  if (!descriptions_.empty() &&
      descriptions_.back().queue_pair().address().incarnation() == incarnation) {
    return descriptions_.back();
  }
  lock.unlock();  // StartRelay takes it under the library's lock.
  std::string bytes;
  for (int size = 0;
       (size = rdmad_endpoint_description(handle_, bytes.data(), bytes.size())) >= 0 &&
       std::cmp_not_equal(size, bytes.size());) {
    bytes.resize(size);
  }
  lock.lock();
  descriptions_.emplace_back().ParseFromString(bytes);
  return descriptions_.back();
}

Client Endpoint::client() const {
  const std::lock_guard lock(mutex_);
  return client_;
}

}  // namespace rdmad
