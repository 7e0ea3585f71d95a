#include "server/objects/posting.h"

#include "absl/strings/str_cat.h"
#include "common/rings/work_writer.h"
#include "server/objects/addresses.h"
#include "server/objects/queues.h"

namespace rdmad::resources {
namespace {

absl::Status CheckWithin(Region& region, uint64_t offset, uint64_t length) {
  const uint64_t size = region.info.size;
  if (offset <= size && length <= size - offset) return absl::OkStatus();
  return absl::OutOfRangeError(absl::StrCat(length, " bytes at offset ", offset, " reach outside ",
                                            Describe(region), ", which has ", size,
                                            " bytes; keep offset + length within that"));
}

absl::Status CheckSameDomain(Object& part, QueuePair& queue) {
  Object& domain = *queue.parts.front();
  if (part.parts.front() == &domain) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(Describe(part), " belongs to ", Describe(*part.parts.front()), "; ",
                   Describe(queue), " needs one of ", Describe(domain)));
}

// Engine thread only. Gives the room that there was.
template <typename Entry>
uint32_t PostIfRoom(engine::QueuePair& queue, const std::vector<Entry>& entries) {
  queue.ShowRetired();
  rings::WorkWriter<Entry> ring(queue.spec().rings.get(), queue.spec().shape);
  const uint32_t room = ring.room();
  if (room < entries.size()) return room;
  for (const Entry& entry : entries) ring.Post(entry);
  if (ring.RingDoorbell()) queue.Activate();
  queue.Service();  // So that a receive is in place by the time that the call returns.
  return room;
}

}  // namespace

absl::StatusOr<std::shared_ptr<std::byte>> Posting::MapRange(const Caller& caller, const Ref& ref,
                                                             uint64_t offset, uint64_t length) {
  return threads_.Call([&]() -> absl::StatusOr<std::shared_ptr<std::byte>> {
    RDMAD_ASSIGN_OR_RETURN(Region * region, table_.FindOwn<Region>(caller, ref));
    RDMAD_RETURN_IF_ERROR(CheckWithin(*region, offset, length));
    return std::shared_ptr<std::byte>(region->memory, region->memory->mapping.data() + offset);
  });
}

template <typename Request>
absl::StatusOr<uint32_t> Posting::Post(const Caller& caller, const Ref& ref,
                                       std::span<const Request> requests) {
  constexpr bool kSends = std::is_same_v<Request, SendRequest>;
  std::vector<std::conditional_t<kSends, rings::SendEntry, rings::ReceiveEntry>> entries;
  std::string name;
  uint32_t room = 0;
  RDMAD_RETURN_IF_ERROR(threads_.Call([&]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(QueuePair * queue, table_.FindOwn<QueuePair>(caller, ref));
    RDMAD_RETURN_IF_ERROR(CheckWorking(*queue));
    RDMAD_RETURN_IF_ERROR(attachments_.Use(*queue));
    for (const Request& request : requests) {
      RDMAD_ASSIGN_OR_RETURN(entries.emplace_back(), EntryFor(*queue, request));
    }
    name = Describe(*queue);
    threads_.engines[queue->completions->info.engine].Post(
        [&, handle = queue->info.handle](engine::Loop& loop) {
          room = PostIfRoom(*loop.FindQueuePair(handle), entries);
        });
    return absl::OkStatus();
  }));
  if (room >= entries.size()) return room - entries.size();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the ", kSends ? "send" : "receive", " ring of ", name, " is full: it has room for ", room,
      " of these ", entries.size(),
      " requests; let some complete and poll its completion queue, or flush the queue pair"));
}

template absl::StatusOr<uint32_t> Posting::Post(const Caller&, const Ref&,
                                                std::span<const WorkRequest>);
template absl::StatusOr<uint32_t> Posting::Post(const Caller&, const Ref&,
                                                std::span<const SendRequest>);

absl::StatusOr<uint64_t> Posting::RegionFor(QueuePair& queue, const WorkRequest& request) {
  RDMAD_ASSIGN_OR_RETURN(Region * region, table_.Find<Region>({queue.info.owner}, request.region));
  RDMAD_RETURN_IF_ERROR(CheckSameDomain(*region, queue));
  RDMAD_RETURN_IF_ERROR(CheckWithin(*region, request.offset, request.length));
  return region->info.handle;
}

absl::StatusOr<rings::ReceiveEntry> Posting::EntryFor(QueuePair& queue,
                                                      const WorkRequest& request) {
  RDMAD_ASSIGN_OR_RETURN(const uint64_t region, RegionFor(queue, request));
  const uint32_t mtu = queue.first_address.mtu;
  if (queue.device != nullptr && request.length < mtu) {
    return absl::InvalidArgumentError(
        absl::StrCat("a receive of ", request.length, " bytes is smaller than the MTU, and a ",
                     "datagram of any size may come; post at least ", mtu, " bytes"));
  }
  return rings::ReceiveEntry{request.id, region, request.offset, request.length};
}

absl::StatusOr<rings::SendEntry> Posting::EntryFor(QueuePair& queue, const SendRequest& request) {
  rings::SendEntry entry{.user_data = request.id,
                         .offset = request.offset,
                         .length = request.length,
                         .immediate = request.immediate.value_or(0)};
  if (request.immediate) entry.flags |= rings::kHasImmediate;
  RDMAD_ASSIGN_OR_RETURN(entry.region, RegionFor(queue, request));
  const uint32_t limit = queue.device != nullptr ? queue.info.address.mtu : rings::kMaxMessageBytes;
  if (request.length > limit) {
    return absl::InvalidArgumentError(
        absl::StrCat("a send of ", request.length, " bytes is above the ",
                     queue.device != nullptr ? "MTU" : "limit", " of ", limit,
                     " bytes; send it in smaller pieces"));
  }
  if (const auto* handle = std::get_if<HandleDestination>(&request.to)) {
    RDMAD_ASSIGN_OR_RETURN(entry.peer, PeerFor(queue, *handle));
    return entry;
  }
  if (queue.vector == nullptr) {
    return absl::FailedPreconditionError(
        Describe(queue) +
        " has no address vector; send through an address handle, or create it with a vector");
  }
  RDMAD_ASSIGN_OR_RETURN(const EntryInfo peer,
                         FindEntry(*queue.vector, std::get<EntryKey>(request.to)));
  entry.peer = peer.id;
  return entry;
}

// The rings name a destination by a peer id, so each gets an entry that nobody else sees. It asks
// for the handle's own route, and so finds that very handle in the cache.
absl::StatusOr<uint64_t> Posting::PeerFor(QueuePair& queue, const HandleDestination& to) {
  RDMAD_ASSIGN_OR_RETURN(AddressHandle * handle,
                         table_.Find<AddressHandle>({queue.info.owner}, to.address_handle));
  RDMAD_RETURN_IF_ERROR(CheckSameDomain(*handle, queue));
  if (queue.device == nullptr) {
    return absl::InvalidArgumentError(
        "messages take the routes that their engine shares; send to an entry of the vector");
  }
  const QueuePair::HandlePeer key{handle->info.handle, to.qpn, to.qkey};
  if (const auto known = queue.handle_peers.find(key); known != queue.handle_peers.end())
    return known->second;
  Address address = handle->info.destination;
  address.qpn = to.qpn;
  address.qkey = to.qkey;
  RDMAD_ASSIGN_OR_RETURN(const Entry* added,
                         router_.InsertHidden(*queue.table, address, handle->info.options));
  router_.Publish(*queue.table);
  handle->sent_through = true;
  return queue.handle_peers[key] = added->id;
}

}  // namespace rdmad::resources
