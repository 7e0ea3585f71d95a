// recv.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/stream_reader.h"
#include "cli/support/payload_writer.h"
#include "cli/support/progress.h"
#include "cli/support/stop_watcher.h"
#include "cli/transfer.h"
#include "common/base/text.h"

namespace rdmad::cli {
namespace {

// Tried in turn. The steps are wide, so that the one that fits leaves memlock for other clients.
constexpr std::array<uint32_t, 5> kReceiveDepths = {8192, 2048, 512, 128, 16};
constexpr uint32_t kMessageReceiveDepth = 512;
// Under a steady flow, senders hear of success after so much.
constexpr uint64_t kMessagesPerCommit = 256;
constexpr uint64_t kBytesPerCommit = 1 << 20;

struct ReceiveArguments : EndpointArguments {
  std::optional<uint64_t> count;
  std::optional<double> timeout;
  std::optional<uint32_t> depth;
  std::optional<uint32_t> qkey;
  std::optional<uint32_t> max_size;

  const char* noun() const { return datagram ? "datagrams" : "messages"; }
};

absl::StatusOr<std::unique_ptr<Endpoint>> OpenReceiver(const Client& client,
                                                       const ReceiveArguments& arguments,
                                                       const std::string& invitation,
                                                       Progress& progress) {
  const EndpointOptions options{
      .service = arguments.service(),
      .device = arguments.device,
      .send_depth = 1,
      .qkey = arguments.qkey,
      .blob = invitation,
      .confirm_receives = !arguments.datagram,
      .max_message_size = arguments.max_size.value_or(rings::kMaxMessageBytes),
      .on_refusal = [&progress](const absl::Status& why) {
        progress.Note(std::string(why.message()));
      }};
  std::vector<uint32_t> depths;
  for (const uint32_t depth : kReceiveDepths) {
    // There is no use for more buffers than payloads.
    if (arguments.datagram || depth <= kMessageReceiveDepth) {
      depths.push_back(std::min<uint64_t>(depth, arguments.count.value_or(depth)));
    }
  }
  if (arguments.depth) depths = {*arguments.depth};
  return OpenDeepest(client, arguments.path, options, &EndpointOptions::receive_depth, depths);
}

// Moves what arrives to standard output. A message is confirmed only after the kernel has taken it,
// so however this process ends, no sender hears of success for one that was not written.
class OutputReceiver {
 public:
  OutputReceiver(Endpoint& endpoint, const ReceiveArguments& arguments, std::string invitation,
                 bool json, Progress& progress)
      : endpoint_(endpoint),
        arguments_(arguments),
        invitation_(std::move(invitation)),
        json_(json),
        progress_(progress) {}

  // CANCELLED after a stop, or if the reader has gone.
  absl::Status Run(const StopWatcher& stop) {
    // After a stop, what has arrived is still written, but a flood must not keep us here.
    uint32_t left_after_stop = endpoint_.description().queue_pair().receive_depth();
    while (received_ != arguments_.count) {
      if (stop.requested() && left_after_stop-- == 0) break;
      absl::StatusOr<MessageView> message = endpoint_.ReceiveInPlace(Deadline());
      if (!message.ok()) RDMAD_RETURN_IF_ERROR(Commit());
      if (absl::IsDeadlineExceeded(message.status())) message = WaitForNext();
      if (absl::IsDeadlineExceeded(message.status())) return Silence();
      RDMAD_RETURN_IF_ERROR(message.status());
      const std::optional<stream::Offer> offer =
          message->call != 0 ? stream::Offer::Parse(invitation_, message->data) : std::nullopt;
      RDMAD_RETURN_IF_ERROR(offer ? AddStream(*message, *offer, stop) : Add(*message));
      if (received_ - committed_ >= kMessagesPerCommit ||
          bytes_ - committed_bytes_ >= kBytesPerCommit) {
        RDMAD_RETURN_IF_ERROR(Commit());
      }
    }
    return Commit();
  }

 private:
  absl::StatusOr<MessageView> WaitForNext() {
    Deadline give_up = AfterSeconds(arguments_.timeout);
    while (true) {
      absl::StatusOr<MessageView> message = endpoint_.ReceiveInPlace(
          progress_.live() ? std::min(give_up, After(Progress::kInterval)) : give_up);
      const uint64_t arriving = endpoint_.arriving_bytes();
      progress_.SetUnderWay("receiving", arriving);
      if (!absl::IsDeadlineExceeded(message.status())) return message;
      // A large message that is on its way is no silence.
      if (arriving != 0) {
        give_up = std::max(AfterSeconds(arguments_.timeout), After(Progress::kInterval));
      }
      if (Deadline::clock::now() >= give_up) return message;
    }
  }

  absl::Status Silence() const {
    if (received_ != 0 && !arguments_.count) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat(
        "timed out after ", received_,
        arguments_.count ? absl::StrCat(" of ", *arguments_.count) : "", " ", arguments_.noun(),
        "; check the sender and the drop counters of `rdmactl status`, or raise --timeout"));
  }

  absl::Status Add(const MessageView& message) {
    ++received_;
    bytes_ += message.data.size();
    if (!json_) return writer_.Add(message.data);
    RDMAD_RETURN_IF_ERROR(BeginJson(message.peer, message.data.size()));
    RDMAD_RETURN_IF_ERROR(writer_.AddAsBase64(message.data));
    RDMAD_RETURN_IF_ERROR(writer_.EndBase64());
    return writer_.Add("\"}\n");
  }

  absl::Status BeginJson(const Peer& sender, std::optional<size_t> size) {
    Record record;
    record.Add("name", sender.name)
        .Add("gid", ToString(sender.address.gid))
        .Add("qpn", sender.address.qpn);
    if (size) record.Add("size", *size);
    std::string head = record.Json();
    head.pop_back();  // The object stays open for the data, which may be too large to copy.
    return writer_.Add(head + R"(,"data":")");
  }

  absl::Status AddStream(const MessageView& request, const stream::Offer& offer,
                         const StopWatcher& stop) {
    RDMAD_RETURN_IF_ERROR(Commit());  // Earlier senders need not wait for the stream.
    writer_.Mark();
    uint64_t size = 0;
    absl::Status status = CopyStream(request.peer, offer, stop, size);
    progress_.EndStream();
    if (status.ok()) {
      ++received_;
      bytes_ += size;
      return Answer(request, "");
    }
    if (absl::IsCancelled(status) && (size == 0 || !StopWatcher::Signalled())) return status;

    const std::string what =
        absl::StrCat("the stream from ", request.peer.name.empty() ? ToString(request.peer.address)
                                                                   : Quote(request.peer.name));
    // So that a sender which has died while it waited for its turn does no harm.
    if (size == 0 && !absl::IsDeadlineExceeded(status)) {
      progress_.Note(absl::StrCat("wrote nothing of ", what, ": ", WithoutOutcome(status)));
      return Answer(request, stream::kDeclined);
    }
    return absl::DataLossError(absl::StrCat(
        what, " was cut short with ", writer_.written_since_mark(),
        " bytes written: ", WithoutOutcome(status),
        writer_.TakeBack() ? "; the stream was removed from the output file, so send it again"
                           : "; the output is incomplete, so discard it and send it again"));
  }

  // `size` counts the bytes that have been handed to the writer.
  absl::Status CopyStream(const Peer& sender, const stream::Offer& offer, const StopWatcher& stop,
                          uint64_t& size) {
    RDMAD_ASSIGN_OR_RETURN(const MemberPath own, arguments_.Check());
    StreamReader reader(sender, offer);
    RDMAD_RETURN_IF_ERROR(reader.Open(endpoint_.client(), own.group, arguments_.device));
    WidenPipe(STDOUT_FILENO);
    while (true) {
      progress_.SetStream(size, offer.size);
      RDMAD_ASSIGN_OR_RETURN(const std::string piece, AwaitPiece(reader, stop));
      if (json_ && size == 0) RDMAD_RETURN_IF_ERROR(BeginJson(sender, std::nullopt));
      if (piece.empty()) break;
      size += piece.size();
      RDMAD_RETURN_IF_ERROR(json_ ? writer_.AddAsBase64(piece) : writer_.Add(piece));
      RDMAD_RETURN_IF_ERROR(writer_.Flush());
    }
    if (!json_) return absl::OkStatus();
    RDMAD_RETURN_IF_ERROR(writer_.EndBase64());
    RDMAD_RETURN_IF_ERROR(writer_.Add(absl::StrCat(R"(","size":)", size, "}\n")));
    return writer_.Flush();
  }

  absl::StatusOr<std::string> AwaitPiece(StreamReader& reader, const StopWatcher& stop) const {
    const Deadline give_up = AfterSeconds(arguments_.timeout);
    while (!stop.requested()) {
      absl::StatusOr<std::string> piece = reader.Next(After(Progress::kInterval));
      if (!absl::IsDeadlineExceeded(piece.status())) return piece;
      if (Deadline::clock::now() >= give_up) {
        return absl::DeadlineExceededError("its sender was silent for longer than --timeout");
      }
    }
    return absl::CancelledError("this command was told to stop");
  }

  // A sender that cannot be told fails by itself, and that is no reason to stop receiving.
  absl::Status Answer(const MessageView& request, std::string_view text) {
    const absl::Status status = endpoint_.Reply(request, text);
    return absl::IsCancelled(status) ? status : absl::OkStatus();
  }

  absl::Status Commit() {
    RDMAD_RETURN_IF_ERROR(writer_.Flush());
    committed_ = received_;
    committed_bytes_ = bytes_;
    progress_.SetDone(received_, bytes_);
    return arguments_.datagram ? absl::OkStatus() : endpoint_.Confirm();
  }

  Endpoint& endpoint_;
  const ReceiveArguments& arguments_;
  std::string invitation_;  // Empty if it takes no streams.
  bool json_;
  Progress& progress_;
  PayloadWriter writer_;
  uint64_t received_ = 0;
  uint64_t bytes_ = 0;
  uint64_t committed_ = 0;
  uint64_t committed_bytes_ = 0;
};

absl::Status ReceiveToOutput(const Context& context, const ReceiveArguments& arguments) {
  RDMAD_RETURN_IF_ERROR(arguments.Check().status());
  if (arguments.qkey && !arguments.datagram) {
    return UsageError("only datagrams have a Q_Key; add --datagram, or leave out --qkey");
  }
  if (arguments.max_size && arguments.datagram) {
    return UsageError("a datagram's limit is the MTU; leave out --max-size or --datagram");
  }
  RDMAD_RETURN_IF_ERROR(PayloadWriter::CheckOutput());
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectWithSession());
  Progress progress("received", STDOUT_FILENO);
  // A stream's size may be known only at its end, which is too late to refuse it.
  const std::string invitation =
      arguments.datagram || arguments.max_size ? "" : stream::NewInvitation();
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint,
                         OpenReceiver(client, arguments, invitation, progress));
  RDMAD_ASSIGN_OR_RETURN(const auto stop,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { endpoint->Interrupt(); }));
  const v1::QueuePair& queue = endpoint->description().queue_pair();
  progress.Note(absl::StrCat(
      arguments.path, " is ready at ", ToString(FromMessage(queue.address())), ", on a ",
      endpoint->description().protection_domain().device_kind(), " device, ",
      arguments.datagram ? absl::StrCat("with room for ", queue.receive_depth(), " datagrams")
                         : "for messages"));

  const absl::Status status =
      OutputReceiver(*endpoint, arguments, invitation, context.json(), progress).Run(*stop);
  return absl::IsCancelled(status) ? absl::OkStatus() : status;
}

}  // namespace

void AddRecvCommand(Command root, const Context& context) {
  const Command recv =
      root.Add("recv", "Open an endpoint and write what arrives to standard output");
  auto arguments = std::make_shared<ReceiveArguments>();
  arguments->AddTo(recv, "The name to take, as GROUP/NAME");
  recv.Number("-c,--count", arguments->count, "End after so many (default: when stopped)",
              {.min = 1});
  recv.Seconds("--timeout", arguments->timeout,
               "End after a silence this long; a failure if none came, or fewer than --count");
  recv.Size("--max-size", arguments->max_size,
            "Take no streams, and refuse larger messages, up to 1GiB (default: any size)",
            {.max = rings::kMaxMessageBytes});
  recv.Size("--depth", arguments->depth,
            "How many can wait to be written (default: 512 messages or 8192 datagrams, or what "
            "memlock allows)",
            {.min = 1});
  recv.Number("--qkey", arguments->qkey, "For datagrams (default: 0x11111111)");
  recv.Run([&context, arguments] { return ReceiveToOutput(context, *arguments); });
}

}  // namespace rdmad::cli
