#include "dataplane/transport/transport.h"

#include "dataplane/transport/core.h"

namespace rdmad::transport {
namespace {

constexpr size_t kPacketsPerPoll = 60;
constexpr size_t kPacketsPerLinkTurn = 30;
// Timers are run together, and not more often than this.
constexpr Time kTimerGrain = std::chrono::microseconds(20);
// A pass visits every timer, so with many of them passes must be rarer. Links find lost packets,
// which is more urgent than the lost answers that streams find.
constexpr Time kGrainPerLink = std::chrono::microseconds(1);
constexpr Time kGrainPerStream = std::chrono::microseconds(10);

template <typename Object>
void RunTimers(Core& core, const Slab<Object>& objects, Timers& timers, Time grain_for_each) {
  if (core.now < timers.next_pass) return core.WakeAt(timers.next_pass);
  Time earliest = kNever;
  std::erase_if(timers.tickets, [&](Ticket ticket) {
    Object* object = objects.Find(ticket);
    const Time next = object != nullptr ? object->RunTimers() : kNever;
    earliest = std::min(earliest, next);
    return next == kNever;
  });
  timers.next_pass = core.now + grain_for_each * std::ssize(timers.tickets);
  core.WakeAt(std::max({earliest, timers.next_pass, core.now + kTimerGrain}));
}

void Sweep(Core& core) {
  // A sweep that is this late means that the process was stopped, or its machine.
  if (core.swept_at != kNever && core.now - core.swept_at >= 3 * core.sweep_interval()) {
    const Time pause = core.now - core.swept_at;
    core.senders.ForEach([&](Sender& stream) { stream.OnPause(pause); });
    core.receivers.ForEach([&](Receiver& stream) { stream.OnPause(pause); });
  }
  core.senders.ForEach([](Sender& stream) { stream.Sweep(); });
  core.receivers.ForEach([](Receiver& stream) { stream.Sweep(); });
  std::erase_if(core.closed_endpoints, [&](uint64_t incarnation) {
    return core.endpoints.at(incarnation).senders.empty() && core.endpoints.erase(incarnation) != 0;
  });
  for (const auto& [incarnation, endpoint] : core.endpoints) {
    if (endpoint.options.hears_sweeps && endpoint.client != nullptr) endpoint.client->OnSweep();
  }
  core.links.ForEach([&](Link& link) {
    if (link.Sweep()) core.RemoveLink(link);
  });
  core.next_sweep = core.links.size() != 0 ? core.now + core.sweep_interval() : kNever;
  core.swept_at = core.links.size() != 0 ? core.now : kNever;
}

// Null at a limit.
Sender* StreamTo(Core& core, Endpoint& endpoint, Remote to) {
  if (const auto known = endpoint.senders.find(to.incarnation); known != endpoint.senders.end()) {
    return known->second;
  }
  // A stranger's address does not tell which of our ports reaches it, or that it has moved, but its
  // messages do.
  if (const auto heard = core.receivers_by_pair.find({endpoint.incarnation, to.incarnation});
      heard != core.receivers_by_pair.end() &&
      heard->second->remote().host.SameQueuePair(to.host)) {
    to.host = heard->second->link().host();
  }
  const std::span<const Host> hosts = endpoint.client != nullptr
                                          ? endpoint.client->HostsOf(to.incarnation)
                                          : std::span<const Host>();
  const auto not_failed = std::ranges::find_if(hosts, [&](const Host& host) {
    const auto link = core.links_by_host.find(host);
    return link == core.links_by_host.end() || !link->second->failed();
  });
  if (not_failed != hosts.end() && not_failed != hosts.begin()) to.host = *not_failed;
  const Owner owner = endpoint.options.owner;
  Link* link = core.stream_shares.HasRoom(owner) ? core.LinkTo(to.host, owner) : nullptr;
  if (link == nullptr) return nullptr;
  Sender& stream = core.senders.Add(core, endpoint, *link, to);
  if (!hosts.empty()) stream.SeekBetterPath();
  return endpoint.senders[to.incarnation] = &stream;
}

}  // namespace

Transport::Transport(const Config& config, Network& network, Secrets& secrets, RcTransfers* rc)
    : core_(std::make_unique<Core>(config, network, secrets, rc)) {}

Transport::~Transport() = default;

Endpoint& Transport::Open(uint64_t incarnation, Client& client, const EndpointOptions& options) {
  Endpoint& endpoint = core_->endpoints[incarnation];
  endpoint.incarnation = incarnation;
  endpoint.client = &client;
  endpoint.options = options;
  return endpoint;
}

void Transport::SetName(Endpoint& endpoint, std::string_view name) { endpoint.name = name; }

void Transport::SetGroup(Endpoint& endpoint, const GroupTags& group) {
  endpoint.group = group;
  core_->ForEachReceiverOf(endpoint, [](Receiver& stream) { stream.CheckGroup(); });
}

void Transport::StopReceiving(Endpoint& endpoint) {
  endpoint.receiving = false;
  endpoint.waiting.clear();
  core_->ForEachReceiverOf(endpoint, [](Receiver& stream) { stream.Orphan(); });
}

void Transport::Close(Endpoint& endpoint, bool report_unread) {
  while (!endpoint.senders.empty()) endpoint.senders.begin()->second->Destroy(std::nullopt);
  StopReceiving(endpoint);
  if (report_unread) {
    endpoint.unread.Drain(*endpoint.client, [&](const Remote& sender, uint32_t count) {
      if (sender.incarnation == 0) return;  // See Confirm().
      core_->statistics.messages_unread += count;
      if (Sender* stream = StreamTo(*core_, endpoint, sender)) stream->ReportUnread(count);
    });
  }
  endpoint.client = nullptr;
  const uint64_t incarnation = endpoint.incarnation;
  if (endpoint.senders.empty()) {
    core_->endpoints.erase(incarnation);
  } else {
    core_->closed_endpoints.push_back(incarnation);
  }
}

void Transport::Send(Endpoint& endpoint, const Remote& to, std::span<const Message> messages,
                     StreamHint& hint, bool unwritten) {
  Sender* stream = core_->senders.At(hint.slot);
  if (stream == nullptr || &stream->endpoint() != &endpoint ||
      stream->remote().incarnation != to.incarnation) [[unlikely]] {
    stream = StreamTo(*core_, endpoint, to);
    if (stream != nullptr) hint.slot = Slab<Sender>::SlotOf(stream->ticket());
  }
  if (stream == nullptr) [[unlikely]] {
    for (const Message& message : messages) endpoint.client->OnSent(message, {Result::kOverloaded});
    return;
  }
  stream->Add(messages);
  if (unwritten) stream->StartWriting();
}

void Transport::OnWritten(Endpoint& endpoint, uint64_t incarnation, uint32_t bytes) {
  const auto found = endpoint.senders.find(incarnation);
  if (found != endpoint.senders.end()) found->second->OnWritten(bytes);
}

void Transport::Fail(Endpoint& endpoint, uint64_t incarnation, Result result) {
  const auto found = endpoint.senders.find(incarnation);
  if (found != endpoint.senders.end()) found->second->Destroy(result);
}

void Transport::Reject(Endpoint& endpoint, uint64_t incarnation) {
  const auto found = core_->receivers_by_pair.find({endpoint.incarnation, incarnation});
  if (found != core_->receivers_by_pair.end()) found->second->Reject();
}

void Transport::Post(Endpoint& endpoint, std::span<const Buffer> buffers) {
  while (!buffers.empty() && endpoint.OfferToWaiting(buffers.front())) buffers = buffers.subspan(1);
  endpoint.buffers.PushAll(buffers);
}

bool Transport::Claim(Endpoint& endpoint, const Buffer& buffer) {
  if (endpoint.announced.empty()) return false;
  const Endpoint::Announced announced = endpoint.last_claimed = endpoint.announced.Pop();
  Receiver* stream = core_->receivers.Find(announced.stream);
  if (stream != nullptr && endpoint.receiving) {
    stream->Claim(announced.sequence, buffer);
  } else {
    endpoint.client->OnEmpty(
        buffer,
        {.sender = &announced.sender, .length = announced.length, .result = Result::kClosed});
  }
  return true;
}

void Transport::Unclaim(Endpoint& endpoint) {
  const Endpoint::Announced claimed = std::exchange(endpoint.last_claimed, {});
  if (Receiver* stream = core_->receivers.Find(claimed.stream)) stream->Unclaim(claimed.sequence);
}

bool Transport::Confirm(Endpoint& endpoint, uint32_t count) {
  if (count > endpoint.unconfirmed.size()) return false;
  for (; count != 0; --count) {
    const Endpoint::Unconfirmed& oldest = endpoint.unconfirmed.Pop();
    Receiver* stream = endpoint.receiving ? core_->receivers.Find(oldest.stream) : nullptr;
    if (stream != nullptr) stream->Confirm(oldest.sequence);
    // With no stream it has not succeeded, but it must still take its place in the count.
    if (endpoint.options.tracks_reads) {
      endpoint.unread.Add(stream != nullptr ? stream->remote() : Remote(), 1, *endpoint.client);
    }
  }
  return true;
}

size_t Transport::unconfirmed(const Endpoint& endpoint) const {
  return size_t{endpoint.unconfirmed.size()} + endpoint.announced.size();
}

void Transport::ForEachRegion(const Endpoint& endpoint,
                              const std::function<void(uint64_t)>& visit) const {
  for (const auto& [key, stream] : endpoint.senders) stream->ForEachRegion(visit);
  for (uint32_t at = endpoint.buffers.head(); at != endpoint.buffers.tail(); ++at) {
    visit(endpoint.buffers[at].region);
  }
  for (const auto& [stream, cancelled] : core_->cancelled) {
    for (const Unused& unused : cancelled.buffers) {
      if (unused.endpoint == endpoint.incarnation) visit(unused.buffer.region);
    }
  }
  core_->ForEachReceiverOf(endpoint, [&](const Receiver& stream) { stream.ForEachRegion(visit); });
}

void Transport::SetLinkPaths(LinkId id, uint8_t paths, Time now) {
  core_->now = now;
  Link* link = core_->links.Find(id);
  if (link == nullptr) return;
  if (paths != 0) return link->SetPaths(std::min(paths, kPaths));
  core_->senders.ForEach([&](Sender& stream) {
    if (&stream.link() == link) stream.OnUnreachable();
  });
  // Receivers stay, since their senders may yet ask from another address.
  link->MarkPathless();
  if (!link->has_streams()) core_->RemoveLink(*link);
}

void Transport::FailHost(const Host& host, Time now) {
  const auto found = core_->links_by_host.find(host);
  if (found != core_->links_by_host.end()) SetLinkPaths(found->second->ticket(), 0, now);
}

void Transport::OnMoved(Time now) {
  core_->has_moved = true;
  core_->settles_at = now + core_->config.timeout;
  core_->receivers.ForEach([](Receiver& stream) { stream.Report(); });
}

void Transport::Redirect(Endpoint& endpoint, const Remote& to, Time now) {
  core_->now = now;
  const std::span<const Host> hosts = endpoint.client->HostsOf(to.incarnation);
  const auto redirect = [&](auto& stream) {
    if (std::ranges::count(hosts, stream.link().host()) == 0) stream.Redirect(to.host);
  };
  if (const auto found = endpoint.senders.find(to.incarnation); found != endpoint.senders.end()) {
    redirect(*found->second);
    found->second->SeekBetterPath();
  }
  const auto heard = core_->receivers_by_pair.find({endpoint.incarnation, to.incarnation});
  if (heard != core_->receivers_by_pair.end()) redirect(*heard->second);
}

std::optional<Host> Transport::HeardFrom(const Endpoint& endpoint, uint64_t incarnation) const {
  const auto found = core_->receivers_by_pair.find({endpoint.incarnation, incarnation});
  if (found == core_->receivers_by_pair.end()) return std::nullopt;
  return found->second->link().host();
}

void Transport::Follow(Endpoint& endpoint, const Remote& to, Time now) {
  core_->now = now;
  const auto found = endpoint.senders.find(to.incarnation);
  if (found != endpoint.senders.end() && found->second->link().host() != to.host)
    found->second->Redirect(to.host);
}

void Transport::SetMtus(const std::function<uint32_t(const Host&)>& mtu_towards) {
  core_->links.ForEach([&](Link& link) { link.SetOwnMtu(mtu_towards(link.host())); });
  core_->receivers.ForEach([](Receiver& stream) { stream.LowerMtu(stream.link().own_mtu()); });
}

void Transport::Signal(const Host& to, std::span<const std::byte> signal, Time now) {
  core_->now = now;
  if (Link* link = core_->LinkTo(to, kAdmins)) link->Signal(signal);
}

void Transport::EndTransfer(const TransferId& id, bool whole, Time now) {
  Core& core = *core_;
  core.now = now;
  if (id.sending) {
    if (Sender* stream = core.senders.Find(id.stream)) stream->OnTransferEnd(id.grant, whole);
    return;
  }
  // These go first, so that streams take turns.
  if (Link* link = core.links.Find(id.link)) {
    for (GrowableQueue<Ticket>& waiting = link->rc_waiters(); !waiting.empty();) {
      if (Receiver* stream = core.receivers.Find(waiting.Pop())) stream->OnRcFree();
    }
  }
  const auto cancelled = core.cancelled.find(id.stream);
  if (cancelled == core.cancelled.end() || std::erase(cancelled->second.grants, id.grant) == 0) {
    if (Receiver* stream = core.receivers.Find(id.stream)) stream->OnTransferEnd(id.grant, whole);
  } else if (cancelled->second.grants.empty()) {
    const auto node = core.cancelled.extract(cancelled);
    for (const Unused& unused : node.mapped().buffers) {
      const auto endpoint = core.endpoints.find(unused.endpoint);
      if (endpoint != core.endpoints.end() && endpoint->second.receiving) {
        endpoint->second.TakeBack(unused);
      }
    }
  }
}

void Transport::Receive(const Host& from, std::span<const std::byte> packet, Time now) {
  core_->now = now;
  Dispatch(*core_, from, packet);
}

void Transport::ReceiveMarked(const Host& from, std::span<const std::byte> packet, Time now) {
  core_->marks = 1;
  Receive(from, packet, now);
  core_->marks = 0;
}

size_t Transport::Poll(Time now) {
  Core& core = *core_;
  core.now = now;
  for (const Ticket ticket : core.started_senders) {
    if (Sender* stream = core.senders.Find(ticket)) stream->Start();
  }
  core.started_senders.clear();
  if (now >= core.next_sweep) Sweep(core);
  if (now >= core.next_timer) {
    core.next_timer = kNever;
    RunTimers(core, core.links, core.timed_links, kGrainPerLink);
    RunTimers(core, core.senders, core.timed_senders, kGrainPerStream);
  }
  while (core.flows.can_grant()) {
    const auto [stream, grant] = core.flows.Grant();
    core.receivers.Find(stream)->OnGrant(grant);
  }

  size_t sent = 0;
  for (uint32_t turns = core.ready_links.size(); turns != 0 && sent < kPacketsPerPoll; --turns) {
    Link* link = core.links.Find(core.ready_links.Pop());
    if (link != nullptr)
      sent += link->Transmit(std::min(kPacketsPerLinkTurn, kPacketsPerPoll - sent));
  }
  return sent;
}

Time Transport::deadline() const {
  const Core& core = *core_;
  if (!core.ready_links.empty() || !core.started_senders.empty() || core.flows.can_grant()) {
    return Time::min();
  }
  return std::min(core.next_timer, core.next_sweep);
}

void Transport::Carry(const HandOver& hand_over, Endpoint& endpoint) {
  CarryEndpoint(*core_, hand_over, endpoint);
}

void Transport::CarryRest(const HandOver& hand_over) { transport::CarryRest(*core_, hand_over); }

uint64_t Transport::Random() { return core_->Random(); }

void Transport::CountUnread(uint32_t count) { core_->statistics.messages_unread += count; }

const Statistics& Transport::statistics() const { return core_->statistics; }

Usage Transport::usage() const {
  return {core_->links.size(), core_->senders.size() + core_->receivers.size(), core_->flows.used(),
          core_->stash.used()};
}

}  // namespace rdmad::transport
