// Using the objects: mr read and write, qp post-send, post-recv and flush, cq poll, arm and follow.
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/streaming.h"
#include "cli/support/input.h"
#include "cli/support/stop_watcher.h"
#include "common/base/text.h"
#include "rdmad/v1/work.grpc.pb.h"

namespace rdmad::cli {
namespace {

using Work = v1::Work::Stub;

constexpr char kOffsetHelp[] = "Where in the region to start (default: 0)";

struct RangeArguments {
  uint64_t offset = 0;
  uint64_t length = 0;
};

absl::Status ReadRegion(const Context& context, const Client& client, const v1::ObjectRef& region,
                        const RangeArguments& range) {
  v1::ReadRegionRequest request;
  *request.mutable_memory_region() = region;
  v1::RegionData whole;
  uint64_t done = 0;
  do {
    request.set_offset(range.offset + done);
    request.set_length(range.length - done);
    RDMAD_ASSIGN_OR_RETURN(const v1::RegionData piece, client.Call(&Work::ReadRegion, request));
    done += piece.data().size();
    if (context.json()) {
      whole.mutable_data()->append(piece.data());
    } else {
      RDMAD_RETURN_IF_ERROR(Write(piece.data()));
    }
  } while (done < range.length);
  return context.json() ? context.Print(Record(whole)) : absl::OkStatus();
}

absl::Status WriteRegion(const Context& context, const Client& client, const v1::ObjectRef& ref,
                         uint64_t offset) {
  constexpr size_t kPieceBytes = 2 << 20;
  v1::WriteRegionRequest request;
  *request.mutable_memory_region() = ref;
  request.set_offset(offset);
  RDMAD_RETURN_IF_ERROR(client.Call(&Work::WriteRegion, request).status());  // Before any input.
  RDMAD_ASSIGN_OR_RETURN(const v1::MemoryRegion region,
                         client.Call(&v1::Resources::Stub::GetMemoryRegion, ref));
  // All of it first, so that input that is too long changes nothing.
  RDMAD_ASSIGN_OR_RETURN(Input input, Input::Open("-"));
  RDMAD_ASSIGN_OR_RETURN(const std::string_view bytes, input.ReadAll(region.size() - offset));
  if (bytes.size() > region.size() - offset) {
    return absl::OutOfRangeError(
        absl::StrCat("the input at offset ", offset, " reaches outside memory region ",
                     Quote(region.name()), ", which has ", region.size(),
                     " bytes; nothing was written, so give less, or a lower offset"));
  }
  for (size_t done = 0; done < bytes.size(); done += kPieceBytes) {
    request.set_offset(offset + done);
    request.set_data(std::string(bytes.substr(done, kPieceBytes)));
    RDMAD_RETURN_IF_ERROR(client.Call(&Work::WriteRegion, request).status());
  }
  return context.json() ? context.Print(Record().Add("written", bytes.size())) : absl::OkStatus();
}

struct RequestArguments {
  void AddTo(Command command) {
    command.Text("--mr", region, "The memory region").Required();
    command.Size("--offset", offset, kOffsetHelp);
    command.Size("--length", length, "In bytes").Required();
    command.Number("--id", id, "Comes back in the completion (default: the offset)");
  }

  absl::Status Fill(v1::WorkRequest& request) const {
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_memory_region(), ParseReference(region));
    request.set_id(id.value_or(offset));
    request.set_offset(offset);
    request.set_length(length);
    return absl::OkStatus();
  }

  std::string region;
  uint64_t offset = 0;
  uint32_t length = 0;
  std::optional<uint64_t> id;
};

struct SendDestination {
  absl::Status Fill(v1::PostSendsRequest::Send& send) const {
    constexpr std::string_view kPeerId = "id=";
    if (entry.starts_with(kPeerId)) {
      RDMAD_ASSIGN_OR_RETURN(const uint64_t id, ParseNumber(entry.substr(kPeerId.size())));
      send.set_peer_id(id);
    } else if (!entry.empty()) {
      RDMAD_RETURN_IF_ERROR(ValidateName("entry name", entry));
      send.set_entry(entry);
    } else if (!handle.empty() && qpn) {
      auto& through = *send.mutable_through();
      RDMAD_ASSIGN_OR_RETURN(*through.mutable_address_handle(), ParseReference(handle));
      through.set_qpn(*qpn);
      if (qkey) through.set_qkey(*qkey);
    } else {
      return UsageError("the destination is missing; give --to ENTRY, or --ah AH with --qpn N");
    }
    return absl::OkStatus();
  }

  std::string entry;
  std::string handle;
  std::optional<uint32_t> qpn;
  std::optional<uint32_t> qkey;
};

absl::Status PrintPosted(const Context& context, const absl::StatusOr<v1::Posted>& posted) {
  return posted.ok() && context.json() ? context.Print(Record(*posted)) : posted.status();
}

void AddPostSend(Command command, const Context& context) {
  struct Arguments {
    RequestArguments request;
    SendDestination to;
    std::optional<uint32_t> immediate;
  };
  const auto arguments = std::make_shared<Arguments>();
  AddForOneObject(command, context,
                  [&context, arguments](const Client& client, const v1::ObjectRef& queue) {
                    v1::PostSendsRequest request;
                    *request.mutable_queue_pair() = queue;
                    v1::PostSendsRequest::Send& send = *request.add_sends();
                    if (arguments->immediate) send.set_immediate(*arguments->immediate);
                    RDMAD_RETURN_IF_ERROR(arguments->request.Fill(*send.mutable_request()));
                    RDMAD_RETURN_IF_ERROR(arguments->to.Fill(send));
                    return PrintPosted(context, client.Call(&Work::PostSends, request));
                  });
  arguments->request.AddTo(command);
  SendDestination& to = arguments->to;
  const Option entry = command.Text("--to", to.entry, "A name in its address vector, or id=N");
  command.Text("--ah", to.handle, "An address handle, in place of --to").Excludes(entry);
  command.Number("--qpn", to.qpn, "With --ah, the queue pair at its port").Excludes(entry);
  command.Number("--qkey", to.qkey, "With --ah (default: 0x11111111)").Excludes(entry);
  command.Number("--immediate", arguments->immediate, "32 bits for the receiver's completion");
}

Listing NewCompletionListing(const Context& context) {
  return context.NewListing({"queue_pair", "id", "opcode", "ok", "length"},
                            {"peer", "source_gid", "error"});
}

struct PollArguments {
  std::optional<uint32_t> count;
  double seconds = 0;
};

// It waits in short calls, since the completions of a call that a signal cut off would be lost.
absl::Status PollQueue(const Context& context, const Client& client, const v1::ObjectRef& queue,
                       const PollArguments& arguments) {
  constexpr double kLongestCallSeconds = 0.25;
  RDMAD_ASSIGN_OR_RETURN(const auto stop, StopWatcher::Start(StopWatcher::Watch::kSignals));
  const Deadline deadline = AfterSeconds(arguments.seconds);
  const uint32_t most = arguments.count.value_or(UINT32_MAX);
  v1::PollRequest request;
  *request.mutable_completion_queue() = queue;
  Listing listing = NewCompletionListing(context);
  absl::Status status;
  while (listing.size() < most && !stop->requested()) {
    const bool enough = listing.size() >= arguments.count.value_or(1);
    const double left = std::chrono::duration<double>(deadline - After({})).count();
    request.set_count(most - listing.size());
    request.set_wait_seconds(enough ? 0 : std::clamp(left, 0.0, kLongestCallSeconds));
    const absl::StatusOr<v1::Completions> found = client.Call(&Work::Poll, request);
    status = found.status();
    if (!status.ok() || (found->completions().empty() && request.wait_seconds() == 0)) break;
    for (const v1::Completion& each : found->completions()) listing.Add(Record(each));
  }
  if (status.ok() || listing.size() != 0) status.Update(context.Print("completions", listing));
  return status;
}

absl::Status FollowQueue(const Context& context, const Client& client, const v1::ObjectRef& queue) {
  std::stop_source stop;
  RDMAD_ASSIGN_OR_RETURN(const auto watcher,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { stop.request_stop(); }));
  const auto print = [&](const v1::Completions& batch) -> absl::StatusOr<bool> {
    std::string lines;
    for (const v1::Completion& each : batch.completions()) {
      const Record record(each);
      lines +=
          context.json()
              ? record.Json()
              : absl::StrFormat("%s  id %d  %s  %d bytes  peer %s  %s", record.Cell("queue_pair"),
                                each.id(), record.Cell("opcode"), each.length(),
                                record.Cell("peer"), each.ok() ? "ok" : record.Cell("error"));
      lines += '\n';
    }
    RDMAD_RETURN_IF_ERROR(Write(lines));
    return true;
  };
  return ReadStream(client, stop.get_token(), &Work::Follow, queue, print);
}

}  // namespace

void AddRegionWork(Command mr, const Context& context) {
  const auto range = std::make_shared<RangeArguments>();
  const Command read = mr.Add("read", "Copy some of it to standard output");
  AddForOneObject(read, context, [&context, range](const Client& client, const auto& region) {
    return ReadRegion(context, client, region, *range);
  });
  read.Size("--offset", range->offset, kOffsetHelp);
  read.Size("--length", range->length, "In bytes").Required();
  const Command write = mr.Add("write", "Copy standard input into it");
  AddForOneObject(write, context, [&context, range](const Client& client, const auto& region) {
    return WriteRegion(context, client, region, range->offset);
  });
  write.Size("--offset", range->offset, kOffsetHelp);
}

void AddQueuePairWork(Command qp, const Context& context) {
  AddPostSend(qp.Add("post-send", "Post one send"), context);
  const auto receive = std::make_shared<RequestArguments>();
  const Command post = qp.Add("post-recv", "Post one receive, of at least the MTU");
  AddForOneObject(post, context, [&context, receive](const Client& client, const auto& queue) {
    v1::PostReceivesRequest request;
    *request.mutable_queue_pair() = queue;
    RDMAD_RETURN_IF_ERROR(receive->Fill(*request.add_receives()));
    return PrintPosted(context, client.Call(&Work::PostReceives, request));
  });
  receive->AddTo(post);
  AddForOneObject(qp.Add("flush", "Put it in error, and show its requests complete as flushed"),
                  context, [&context](const Client& client, const auto& queue) -> absl::Status {
                    RDMAD_ASSIGN_OR_RETURN(const v1::Completions flushed,
                                           client.Call(&Work::FlushQueuePair, queue));
                    Listing listing = NewCompletionListing(context);
                    for (const auto& each : flushed.completions()) listing.Add(Record(each));
                    return context.Print("completions", listing);
                  });
}

void AddCompletionQueueWork(Command cq, const Context& context) {
  const auto arguments = std::make_shared<PollArguments>();
  const Command poll = cq.Add("poll", "Take its completions");
  AddForOneObject(poll, context, [&context, arguments](const Client& client, const auto& queue) {
    return PollQueue(context, client, queue, *arguments);
  });
  poll.Number("-c,--count", arguments->count, "Take at most N (default: all)", {.min = 1});
  poll.Seconds("--timeout", arguments->seconds,
               "Wait this long for --count of them, or else for one (default: 0)");

  const Command arm = cq.Add("arm", "Ask for a wake-up at the next completion, and take none");
  AddForOneObject(arm, context, [&context, arguments](const Client& client, const auto& queue) {
    v1::ArmRequest request;
    *request.mutable_completion_queue() = queue;
    request.set_wait_seconds(arguments->seconds);
    const absl::StatusOr<v1::Armed> armed =
        client.Call(&Work::Arm, request, AfterSeconds(arguments->seconds) + kCallTimeout);
    return armed.ok() ? context.Print(Record(*armed)) : armed.status();
  });
  arm.Seconds("--timeout", arguments->seconds, "Wait this long for the wake-up (default: 0)");

  AddForOneObject(cq.Add("follow", "Take its completions as they come, one a line"), context,
                  std::bind_front(FollowQueue, std::cref(context)));
}

}  // namespace rdmad::cli
