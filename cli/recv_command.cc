// recv.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/support/payload_writer.h"
#include "cli/support/progress.h"
#include "cli/support/stop_watcher.h"
#include "cli/transfer.h"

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
                                                       Progress& progress) {
  const EndpointOptions options{
      .service = arguments.service(),
      .device = arguments.device,
      .send_depth = 1,
      .qkey = arguments.qkey,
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
  OutputReceiver(Endpoint& endpoint, const ReceiveArguments& arguments, bool json,
                 Progress& progress)
      : endpoint_(endpoint), arguments_(arguments), json_(json), progress_(progress) {}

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
      RDMAD_RETURN_IF_ERROR(Add(*message));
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
    std::string head = Record()
                           .Add("name", message.peer.name)
                           .Add("gid", ToString(message.peer.address.gid))
                           .Add("qpn", message.peer.address.qpn)
                           .Add("size", message.data.size())
                           .Json();
    head.pop_back();  // The object stays open for the data, which may be too large to copy.
    RDMAD_RETURN_IF_ERROR(writer_.Add(head + R"(,"data":")"));
    RDMAD_RETURN_IF_ERROR(writer_.AddAsBase64(message.data));
    return writer_.Add("\"}\n");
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
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, OpenReceiver(client, arguments, progress));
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
      OutputReceiver(*endpoint, arguments, context.json(), progress).Run(*stop);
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
            "Refuse larger messages, and tell their senders (default: 1GiB)",
            {.max = rings::kMaxMessageBytes});
  recv.Size("--depth", arguments->depth,
            "How many can wait to be written (default: 512 messages or 8192 datagrams, or what "
            "memlock allows)",
            {.min = 1});
  recv.Number("--qkey", arguments->qkey, "For datagrams (default: 0x11111111)");
  recv.Run([&context, arguments] { return ReceiveToOutput(context, *arguments); });
}

}  // namespace rdmad::cli
