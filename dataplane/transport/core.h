// The state that a transport's links and streams share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "dataplane/transport/pools.h"
#include "dataplane/transport/receiver.h"
#include "dataplane/transport/replay_filter.h"
#include "dataplane/transport/sender.h"
#include "dataplane/transport/unread_log.h"

namespace rdmad::transport {

// The buffer of a message that will not come.
struct Unused {
  uint64_t endpoint = 0;
  Buffer buffer;
  bool claimed = false;
  Remote sender;
  Arrival arrival;
  Ticket stream = 0;
  uint32_t sequence = 0;
};

// The buffers that a receiver has let go of, while a device may still write there.
struct Cancelled {
  std::vector<uint32_t> grants;  // Of the transfers that have yet to end.
  std::vector<Unused> buffers;
};

struct Endpoint {
  struct Announced {
    Ticket stream;
    uint32_t sequence;
    Remote sender;
    uint32_t length;
  };
  struct Unconfirmed {
    Ticket stream;
    uint32_t sequence;
  };

  // The streams that wait get buffers in turn. True if one of them used it.
  bool OfferToWaiting(const Buffer& buffer) {
    while (!waiting.empty()) {
      Receiver* stream = waiting.front();
      waiting.pop_front();
      if (stream->Offer(buffer)) return true;
    }
    return false;
  }

  void TakeBack(const Unused& unused) {
    if (unused.claimed) {
      Arrival arrival = unused.arrival;
      arrival.sender = &unused.sender;
      if (arrival.announcement)
        announced.PushFront({unused.stream, unused.sequence, unused.sender, arrival.length});
      client->OnEmpty(unused.buffer, arrival);
    } else if (!OfferToWaiting(unused.buffer)) {
      buffers.PushFront(unused.buffer);
    }
  }

  uint64_t incarnation = 0;
  Client* client = nullptr;  // Null once it has closed, while senders are told of unread messages.
  EndpointOptions options;
  bool receiving = true;
  GroupTags group;
  std::string name;
  std::map<uint64_t, Sender*> senders;  // By the other's incarnation.
  GrowableQueue<Buffer> buffers;        // Empty whenever a stream is waiting.
  std::deque<Receiver*> waiting;
  GrowableQueue<Announced> announced;
  Announced last_claimed{};
  GrowableQueue<Unconfirmed> unconfirmed;
  UnreadLog unread;
};

// The links, or the streams, whose timers are running.
struct Timers {
  std::vector<Ticket> tickets;
  Time next_pass = Time::min();
};

struct Core {
  static constexpr int kLinkSlotBits = 16;

  Core(const Config& settings, Network& wire_side, Secrets& keys, RcTransfers* connections);

  uint64_t Random() { return secrets.Random(); }
  uint32_t FirstNumber() {
    return config.before_wrap != 0 ? 0U - config.before_wrap : static_cast<uint32_t>(Random());
  }
  void WakeAt(Time time) { next_timer = std::min(next_timer, time); }
  Time sweep_interval() const { return config.timeout / 20; }

  // A stream whose questions get no answer for so long tries the other pairs of ports.
  Time failover_patience() const { return config.timeout / 200; }

  // Null at the owner's limit.
  Link* LinkTo(const Host& host, Owner owner);
  void RemoveLink(Link& link);

  // Calls `visit` with each stream towards the endpoint.
  template <typename Visit>
  void ForEachReceiverOf(const Endpoint& endpoint, Visit&& visit) const {
    const auto end = receivers_by_pair.upper_bound({endpoint.incarnation, UINT64_MAX});
    for (auto at = receivers_by_pair.lower_bound({endpoint.incarnation, 0}); at != end; ++at) {
      visit(*at->second);
    }
  }

  const Config config;
  Network& network;
  RcTransfers* const rc;  // May be null.
  Secrets& secrets;
  uint64_t origin;  // This and the next are for wire::Open.
  uint64_t opens_sent = 0;
  ReplayFilter opens_received;
  Statistics statistics;
  Time now{};          // Of the present call of Receive or Poll; stale in any other.
  uint32_t marks = 0;  // 1 while a packet with a congestion mark is being read.

  FlowPool flows;
  Stash stash;
  QueueShares queue_shares;
  std::map<uint64_t, Endpoint> endpoints;  // By incarnation.
  Slab<Link> links;
  Slab<Sender> senders;
  Slab<Receiver> receivers;
  Shares link_shares;
  Shares stream_shares;
  std::map<Host, Link*> links_by_host;
  std::map<std::pair<uint64_t, uint64_t>, Receiver*> receivers_by_pair;  // Ours, then theirs.
  std::map<Ticket, Cancelled> cancelled;

  std::array<wire::Grant, wire::kMaxGrants> grants;  // Of the Status that is being read.
  GrowableQueue<Ticket> ready_links;
  std::vector<Ticket> started_senders;
  std::vector<uint64_t> closed_endpoints;  // They stay until their last stream has ended.
  Timers timed_links;
  Timers timed_senders;
  Time next_timer = kNever;
  Time next_sweep = kNever;
  Time swept_at = kNever;  // kNever if nothing was left, so that no sweep was due.
  bool has_moved = false;
  // Until then, others may not know of the move, and our new address may be their name for another.
  Time settles_at = Time::min();
};

// As in Transport.
void CarryEndpoint(Core& core, const HandOver& hand_over, Endpoint& endpoint);
void CarryRest(Core& core, const HandOver& hand_over);

// Hands each frame of a packet to its link or stream.
void Dispatch(Core& core, const Host& from, std::span<const std::byte> packet);

}  // namespace rdmad::transport
