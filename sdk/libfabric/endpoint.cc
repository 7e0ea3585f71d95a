#include "sdk/libfabric/endpoint.h"

#include <rdma/fi_cm.h>
#include <unistd.h>

#include <random>

#include "sdk/libfabric/info.h"
#include "sdk/libfabric/transfer_calls.h"

namespace rdmad::libfabric {
namespace {

using namespace std::chrono_literals;
using Ending = core::Completion::Ending;

constexpr os::Clock::duration kOpenTimeout = 30s;
constexpr os::Clock::duration kLinger = 15s;
constexpr size_t kDefaultLeastRoom = 16 << 10;

// As a member of a group, an endpoint publishes all its ports and any new address. So its peers
// fail over, and follow it through a hand-over.
std::string NewPath() {
  std::random_device random;
  return "libfabric/" + std::to_string(getpid()) + "." +
         std::to_string(uint64_t{random()} << 32 | random());
}

int ErrorNumberOf(const core::Completion& completion) {
  switch (completion.ending) {
    case Ending::kTruncated:
      return FI_ETRUNC;
    case Ending::kCancelled:
      return FI_ECANCELED;
    case Ending::kNoMatch:
      return FI_ENOMSG;
    case Ending::kFailed:
      return libfabric::ErrorNumberOf(*completion.failure);
    default:
      return 0;
  }
}

}  // namespace

int Endpoint::Open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
  if (info == nullptr || info->tx_attr == nullptr || info->rx_attr == nullptr ||
      CheckHints(*info) != 0)
    return Fail(FI_EINVAL, "that is not rdmad's fi_info; give the one from fi_getinfo");
  core::Options options;
  options.request.send_depth = info->tx_attr->size;
  std::shared_ptr<core::Session> session;
  std::shared_ptr<core::AsyncEndpoint> opened;
  core::Error error = options.SetPath(NewPath());
  if (!error) error = core::Session::Shared(Domain::Of(domain).run_directory(), session);
  if (!error)
    error = core::AsyncEndpoint::Open(options, session, core::Deadline(kOpenTimeout), opened);
  if (error) return Fail(error);
  *endpoint = new Endpoint(Domain::Of(domain), *info, std::move(opened), context);
  return 0;
}

Endpoint::Endpoint(Domain& domain, const fi_info& info, std::shared_ptr<core::AsyncEndpoint> core,
                   void* context)
    : Object(FI_CLASS_EP, context),
      domain_(domain),
      caps_(info.caps),
      core_(std::move(core)),
      sends_{.default_flags = info.tx_attr->op_flags},
      receives_{.default_flags = info.rx_attr->op_flags},
      least_room_(kDefaultLeastRoom) {
  static fi_ops_ep operations{.size = sizeof(fi_ops_ep),
                              .cancel = kSlot<&Endpoint::Cancel>,
                              .getopt = kSlot<&Endpoint::GetOption>,
                              .setopt = kSlot<&Endpoint::SetOption>,
                              .tx_ctx = kUnsupported,
                              .rx_ctx = kUnsupported,
                              .rx_size_left = kUnsupported,
                              .tx_size_left = kUnsupported};
  static fi_ops_cm naming{.size = sizeof(fi_ops_cm),
                          .setname = kUnsupported,
                          .getname = kSlot<&Endpoint::GetName>,
                          .getpeer = kUnsupported,
                          .connect = kUnsupported,
                          .listen = kUnsupported,
                          .accept = kUnsupported,
                          .reject = kUnsupported,
                          .shutdown = kUnsupported,
                          .join = kUnsupported};
  ops = &operations;
  cm = &naming;
  SetTransferCalls(*this);
}

Endpoint::~Endpoint() {
  {
    const Domain::Lock lock = domain_->Acquire();
    for (const Side* side : {&sends_, &receives_}) {
      if (side->queue) side->queue->Detach(*this);
      if (side->counter) side->counter->Detach(*this);
    }
  }
  core_->Close(core::Deadline(kLinger));
}

int Endpoint::Bind(fid_t other, uint64_t flags) {
  const Domain::Lock lock = domain_->Acquire();
  if (enabled_ && other->fclass != FI_CLASS_CNTR)
    return Fail(FI_EOPBADSTATE, "the endpoint is enabled; bind to it before fi_enable");
  switch (other->fclass) {
    case FI_CLASS_CQ:
      if (const int failure = BindSides(CompletionQueue::Of(other), &Side::queue, flags))
        return failure;
      if ((flags & FI_SEND) != 0) sends_.selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
      if ((flags & FI_RECV) != 0) receives_.selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
      return 0;
    case FI_CLASS_CNTR:
      return BindSides(Counter::Of(other), &Side::counter, flags);
    case FI_CLASS_AV:
      if (addresses_ || &AddressVector::Of(other).domain() != &*domain_)
        return Fail(FI_EINVAL, "bind one address vector, of the endpoint's own domain");
      addresses_ = AddressVector::Use(AddressVector::Of(other));
      return 0;
    case FI_CLASS_EQ:
      return 0;
    default:
      return -FI_EINVAL;
  }
}

// A binding only for reads and writes, as MPICH makes, does nothing: there are none.
template <typename Target>
int Endpoint::BindSides(Target& target, typename Target::Use Side::*use, uint64_t flags) {
  const bool for_sends = (flags & FI_SEND) != 0;
  const bool for_receives = (flags & FI_RECV) != 0;
  if (&target.domain() != &*domain_ || (for_sends && sends_.*use) ||
      (for_receives && receives_.*use)) {
    return Fail(FI_EINVAL,
                "bind one completion queue and one counter for each direction, of the endpoint's "
                "own domain");
  }
  if (const int failure = for_sends || for_receives ? target.Attach(*this) : 0) return failure;
  if (for_sends) sends_.*use = typename Target::Use(target);
  if (for_receives) receives_.*use = typename Target::Use(target);
  return 0;
}

int Endpoint::Control(int command, void* argument) {
  const Domain::Lock lock = domain_->Acquire();
  if (command == FI_ENABLE) return Enable();
  if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG) return -FI_ENOSYS;
  uint64_t& flags = *static_cast<uint64_t*>(argument);
  const uint64_t direction = flags & (FI_SEND | FI_RECV);
  if (direction != FI_SEND && direction != FI_RECV) return -FI_EINVAL;
  uint64_t& defaults = (direction == FI_SEND ? sends_ : receives_).default_flags;
  if (command == FI_GETOPSFLAG) flags = defaults;
  if (command == FI_SETOPSFLAG) defaults = flags & ~direction;
  return 0;
}

int Endpoint::Enable() {
  if (!addresses_) return Fail(FI_ENOAV, "the endpoint has no address vector; bind one first");
  if (!sends_.queue && !receives_.queue && !sends_.counter && !receives_.counter)
    return Fail(FI_ENOCQ, "the endpoint has no completion queue or counter; bind one first");
  enabled_ = true;
  return 0;
}

int Endpoint::GetName(void* address, size_t* size) {
  return CopyAddress(core_->Info().address, address, *size) ? 0 : -FI_ETOOSMALL;
}

int Endpoint::GetOption(int level, int name, void* value, size_t* size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (std::exchange(*size, sizeof least_room_) < sizeof least_room_) return -FI_ETOOSMALL;
  *static_cast<size_t*>(value) = least_room_;
  return 0;
}

int Endpoint::SetOption(int level, int name, const void* value, size_t size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (size != sizeof least_room_) return -FI_EINVAL;
  least_room_ = *static_cast<const size_t*>(value);
  return 0;
}

int Endpoint::CheckPost(const fi_msg_tagged& message, uint64_t flags) const {
  constexpr uint64_t kRefusedFlags =
      FI_FENCE | FI_TRIGGER | FI_MULTICAST | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;
  if (inherited()) return Fail(FI_EOPBADSTATE, core::ForkedError().text);
  if (!enabled_) return Fail(FI_EOPBADSTATE, "the endpoint is not enabled; call fi_enable first");
  if ((flags & kRefusedFlags) != 0)
    return Fail(FI_EBADFLAGS,
                "there are no fences, triggers, multicast, match or commit completions; leave that "
                "flag out");
  if (message.iov_count > ((flags & FI_MULTI_RECV) != 0 ? 1 : core::IoVector::kMostParts))
    return Fail(FI_EINVAL, "too many buffers; give at most iov_limit, and one with FI_MULTI_RECV");
  return 0;
}

ssize_t Endpoint::Send(const fi_msg_tagged& message, uint64_t flags, bool reported) {
  const Domain::Lock lock = domain_->Acquire();
  if (const int refusal = CheckPost(message, flags)) return refusal;
  const rdmad_address* to = addresses_->Find(message.addr);
  if (to == nullptr) return AddressVector::NoSuchEntry(message.addr);
  const uint64_t label = FI_SEND | (sends_.Label(flags) & ~(reported ? 0 : FI_COMPLETION));
  core::SendOperation send{.label = {message.context, label},
                           .memory = core::IoVector({message.msg_iov, message.iov_count}),
                           .inject = (flags & FI_INJECT) != 0,
                           .quiet = (label & FI_COMPLETION) == 0 && !sends_.counter,
                           .acknowledged = (flags & FI_DELIVERY_COMPLETE) != 0};
  if ((flags & FI_TAGGED) != 0) send.tag = message.tag;
  if ((flags & FI_REMOTE_CQ_DATA) != 0) send.data = message.data;
  if (send.inject && send.memory.size() > core::kMostInjectBytes)
    return Fail(FI_EMSGSIZE, "that is above inject_size; send it without FI_INJECT");
  // Completions that only a counter wants must not pile up with a program that seldom polls.
  constexpr uint32_t kMostSendsBetweenPolls = 1024;
  if (!send.quiet && ++sends_since_poll_ == kMostSendsBetweenPolls) Poll();
  const core::Error error = core_->PostSend(*to, send);
  return !error ? 0 : error.status == RDMAD_RING_FULL ? -FI_EAGAIN : Fail(error);
}

ssize_t Endpoint::Receive(const fi_msg_tagged& message, uint64_t flags) {
  using AfterPeek = core::Matcher::AfterPeek;
  const Domain::Lock lock = domain_->Acquire();
  if (const int refusal = CheckPost(message, flags)) return refusal;
  const bool peek = (flags & FI_PEEK) != 0;
  const bool claim = (flags & FI_CLAIM) != 0;
  const bool discard = (flags & FI_DISCARD) != 0;
  if (discard && peek == claim)
    return Fail(FI_EBADFLAGS, "give FI_DISCARD with either FI_PEEK or FI_CLAIM");
  core::ReceiveOperation receive{
      .label = {message.context,
                FI_RECV | receives_.Label(flags) | (peek ? FI_PEEK | FI_COMPLETION : 0)},
      .memory = core::IoVector({message.msg_iov, discard ? 0 : message.iov_count}),
      .ignored_bits = message.ignore};
  if ((flags & FI_TAGGED) != 0) receive.tag = message.tag;
  if ((flags & FI_MULTI_RECV) != 0) receive.least_room = least_room_;
  if (claim && !peek) {
    if (core_->ReceiveClaimed(receive, discard)) return 0;
    return Fail(FI_EINVAL,
                "no message has been claimed with that context; peek with FI_CLAIM first");
  }

  const bool directed = (caps_ & FI_DIRECTED_RECV) != 0 && message.addr != FI_ADDR_UNSPEC;
  const rdmad_address* from = directed ? addresses_->Find(message.addr) : nullptr;
  if (directed && from == nullptr) return AddressVector::NoSuchEntry(message.addr);
  if (peek) {
    core_->Peek(from, receive,
                claim     ? AfterPeek::kClaim
                : discard ? AfterPeek::kDiscard
                          : AfterPeek::kLeave);
  } else {
    core_->PostReceive(from, receive);
  }
  return 0;
}

// It is no error if the operation has ended, or has gone too far.
ssize_t Endpoint::Cancel(void* context) {
  if (!inherited()) core_->Cancel(context);
  return 0;
}

bool Endpoint::Poll() {
  sends_since_poll_ = 0;
  if (inherited() || !core_->Poll(completions_)) return false;
  for (core::Completion& completion : completions_) Report(completion);
  completions_.clear();
  return true;
}

void Endpoint::Report(core::Completion& completion) {
  const uint64_t label = completion.label.flags;
  const Side& side = (label & FI_SEND) != 0 ? sends_ : receives_;
  const int error = ErrorNumberOf(completion);
  const bool has_message = completion.ending != Ending::kBufferFull;
  if (completion.failure != nullptr &&
      std::exchange(last_logged_, completion.failure) != completion.failure)
    Fail(*completion.failure);
  if (side.counter && has_message && (label & FI_PEEK) == 0) side.counter->Count(error != 0);
  if (!side.queue || ((label & FI_COMPLETION) == 0 && error == 0 && !completion.frees_buffer))
    return;

  const uint64_t flags = (has_message ? label & ~(FI_COMPLETION | FI_PEEK) : 0) |
                         (completion.data ? FI_REMOTE_CQ_DATA : 0) |
                         (completion.frees_buffer ? FI_MULTI_RECV : 0);
  side.queue->Add({.fields = {completion.label.context, flags, completion.size, completion.place,
                              completion.data.value_or(0), completion.tag},
                   .source = (caps_ & FI_SOURCE) != 0 ? addresses_->IndexOf(completion.sender)
                                                      : FI_ADDR_NOTAVAIL,
                   .error = error,
                   .cut_off = completion.cut_off,
                   .failure = std::move(completion.failure)});
}

}  // namespace rdmad::libfabric
