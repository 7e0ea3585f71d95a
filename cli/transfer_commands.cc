// send and recv.
#include <algorithm>
#include <array>
#include <memory>
#include <thread>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/support/input.h"
#include "cli/support/stop_watcher.h"
#include "dataplane/base/text.h"
#include "rdmad/addresses.h"
#include "rdmad/endpoint.h"

namespace rdmad::cli {
namespace {

constexpr size_t kMaxMeasuredBytes = 1 << 20;  // How far input is read, only to name its size.
constexpr uint32_t kSendDepth = 64;
constexpr uint64_t kDefaultRate = 100'000;
// Tried in turn. The steps are wide, so that the one that fits leaves memlock for other clients.
constexpr std::array<uint32_t, 5> kReceiveDepths = {8192, 2048, 512, 128, 16};

struct EndpointArguments {
  void AddTo(Command command, const std::string& path_help) {
    command.Text("ENDPOINT", path, path_help).Required();
    command.Flag("--datagram", datagram, "Use datagrams: unreliable, and at most one MTU each");
    command.Text("--device", device, kDeviceHelp);
  }

  absl::StatusOr<MemberPath> Check() const {
    if (!datagram) return UsageError("only datagrams exist so far; add --datagram");
    RDMAD_RETURN_IF_ERROR(ValidateDeviceName(device));
    RDMAD_ASSIGN_OR_RETURN(MemberPath member, ParseMemberPath(path));
    if (member.name.empty()) {
      return UsageError(Quote(path) + " names only a group; give GROUP/NAME, as in shop/cache");
    }
    return member;
  }

  std::string path;
  bool datagram = false;
  std::string device;
};

struct SendArguments : EndpointArguments {
  bool lines = false;
  std::string file = "-";
  std::string own_name;
  std::optional<double> wait;
  uint64_t rate = kDefaultRate;
};

// Datagrams have no flow control, so a sender at full speed would overrun its receiver.
class Pacer {
 public:
  explicit Pacer(uint64_t rate)
      : burst_(std::clamp<uint64_t>(rate / kBurstsPerSecond, 1, kSendDepth)),
        interval_(rate == 0 ? 0 : burst_ * std::nano::den / rate) {}

  // A late wake-up is made up for. A stall is not, because that would take a long burst.
  void WaitForTurn() {
    if (sent_++ % burst_ != 0) return;
    std::this_thread::sleep_until(next_burst_);
    next_burst_ = std::max(next_burst_ + interval_, After(interval_ / 2));
  }

 private:
  static constexpr uint64_t kBurstsPerSecond = 1000;

  uint64_t burst_;
  std::chrono::nanoseconds interval_;
  uint64_t sent_ = 0;
  Deadline next_burst_;
};

struct Totals {
  uint64_t sent = 0;
  uint64_t bytes = 0;
};

absl::Status TooLongError(const std::string& what, uint64_t size, bool exact, uint32_t mtu,
                          const std::string& remedy) {
  return absl::InvalidArgumentError(absl::StrCat(
      what, " has ", exact ? absl::StrCat(size) : absl::StrCat("more than ", kMaxMeasuredBytes),
      " bytes, but a datagram holds at most the MTU, ", mtu, " bytes; ", remedy));
}

absl::StatusOr<Totals> SendWhole(Endpoint& endpoint, const std::string& peer, uint32_t mtu,
                                 Input& input) {
  RDMAD_ASSIGN_OR_RETURN(const std::string_view data, input.ReadAll(kMaxMeasuredBytes));
  if (data.size() > mtu) {
    const std::optional<uint64_t> size =
        data.size() <= kMaxMeasuredBytes ? data.size() : input.size();
    return TooLongError(input.name(), size.value_or(0), size.has_value(), mtu,
                        "send it in pieces, or line by line with --lines");
  }
  RDMAD_RETURN_IF_ERROR(endpoint.Send(peer, data));
  return Totals{1, data.size()};
}

absl::StatusOr<Totals> SendLines(Endpoint& endpoint, const std::string& peer, uint32_t mtu,
                                 Input& input, uint64_t rate) {
  Totals totals;
  Pacer pacer(rate);
  absl::Status status;
  while (status.ok()) {
    // Before a read that may wait for long, so that a failure is reported in good time.
    if (!input.HasLine()) RDMAD_RETURN_IF_ERROR(endpoint.Flush());
    RDMAD_ASSIGN_OR_RETURN(const std::string_view line, input.ReadLine(kMaxMeasuredBytes));
    if (line.empty()) break;
    if (line.size() > mtu) {
      status = TooLongError(absl::StrCat("line ", totals.sent + 1), line.size(),
                            line.size() <= kMaxMeasuredBytes, mtu,
                            "shorten it, and go on from that line");
      break;
    }
    pacer.WaitForTurn();
    status = endpoint.Post(peer, line);
    ++totals.sent;
    totals.bytes += line.size();
  }
  RDMAD_RETURN_IF_ERROR(endpoint.Flush());
  RDMAD_RETURN_IF_ERROR(status);
  return totals;
}

absl::Status Send(const Context& context, const SendArguments& arguments) {
  RDMAD_ASSIGN_OR_RETURN(const MemberPath to, arguments.Check());
  RDMAD_ASSIGN_OR_RETURN(Input input, Input::Open(arguments.file));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectWithSession());
  const std::string own_path =
      arguments.own_name.empty() ? to.group : absl::StrCat(to.group, "/", arguments.own_name);
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, Endpoint::Open(client, own_path,
                                                             {.service = v1::SERVICE_DATAGRAMS,
                                                              .device = arguments.device,
                                                              .send_depth = kSendDepth,
                                                              .receive_depth = 1}));
  if (arguments.wait) {
    v1::WaitRequest request;
    request.set_group(to.group);
    request.add_names(to.name);
    const absl::Status waited =
        client.Call(&v1::Directory::Stub::Wait, request, AfterSeconds(arguments.wait)).status();
    if (!absl::IsDeadlineExceeded(waited)) RDMAD_RETURN_IF_ERROR(waited);
  }
  const absl::StatusOr<uint32_t> mtu = endpoint->MtuTowards(to.name);
  if (absl::IsNotFound(mtu.status())) {
    return absl::NotFoundError(
        absl::StrCat("group ", to.group, " has no member ", to.name, "; start `rdmactl recv ",
                     arguments.path, " --datagram` first, or ",
                     arguments.wait ? "raise" : "wait for it with", " --wait SECONDS"));
  }
  RDMAD_RETURN_IF_ERROR(mtu.status());

  RDMAD_ASSIGN_OR_RETURN(const Totals totals,
                         arguments.lines
                             ? SendLines(*endpoint, to.name, *mtu, input, arguments.rate)
                             : SendWhole(*endpoint, to.name, *mtu, input));
  if (!context.json()) return absl::OkStatus();
  return context.Print(
      Record()
          .Add("sent", totals.sent)
          .Add("bytes", totals.bytes)
          .Add("device_kind", endpoint->description().protection_domain().device_kind()));
}

struct ReceiveArguments : EndpointArguments {
  std::optional<uint64_t> count;
  std::optional<double> timeout;
  std::optional<uint32_t> depth;
  std::optional<uint32_t> qkey;
};

absl::StatusOr<std::unique_ptr<Endpoint>> OpenReceiver(const Client& client,
                                                       const ReceiveArguments& arguments) {
  EndpointOptions options{.service = v1::SERVICE_DATAGRAMS,
                          .device = arguments.device,
                          .send_depth = 1,
                          .qkey = arguments.qkey};
  absl::StatusOr<std::unique_ptr<Endpoint>> endpoint;
  for (const uint32_t depth : kReceiveDepths) {
    // There is no use for more buffers than datagrams.
    options.receive_depth =
        arguments.depth.value_or(std::min<uint64_t>(depth, arguments.count.value_or(depth)));
    endpoint = Endpoint::Open(client, arguments.path, options);
    // Memlock gives the first, and a depth above the device's limit the second.
    const bool maybe_too_deep =
        absl::IsResourceExhausted(endpoint.status()) || absl::IsInvalidArgument(endpoint.status());
    if (!maybe_too_deep || arguments.depth) break;
  }
  return endpoint;
}

absl::Status WriteMessage(const Context& context, const Message& message) {
  if (!context.json()) return WriteBuffered(message.data);
  Record record;
  record.Add("name", message.peer.name)
      .Add("gid", ToString(message.peer.address.gid))
      .Add("qpn", message.peer.address.qpn)
      .Add("size", message.data.size())
      .Add("data", absl::Base64Escape(message.data));
  return WriteBuffered(record.Json() + "\n");
}

absl::Status Receive(const Context& context, const ReceiveArguments& arguments) {
  RDMAD_RETURN_IF_ERROR(arguments.Check().status());
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectWithSession());
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, OpenReceiver(client, arguments));
  RDMAD_ASSIGN_OR_RETURN(const auto stop,
                         StopWatcher::Start(StopWatcher::Watch::kSignalsAndClosedOutput,
                                            [&] { endpoint->Interrupt(); }));
  const v1::QueuePair& queue = endpoint->description().queue_pair();
  Note(absl::StrCat(arguments.path, " is ready at ", ToString(FromMessage(queue.address())),
                    ", on a ", endpoint->description().protection_domain().device_kind(),
                    " device, with room for ", queue.receive_depth(), " datagrams"));

  // After a stop, what has arrived is still written, but a flood must not keep us here.
  uint32_t left_after_stop = queue.receive_depth();
  for (uint64_t received = 0; received != arguments.count; ++received) {
    if (stop->requested() && left_after_stop-- == 0) break;
    absl::StatusOr<Message> message = endpoint->Receive(Deadline());
    if (absl::IsDeadlineExceeded(message.status())) {
      RDMAD_RETURN_IF_ERROR(FlushOutput());
      message = endpoint->Receive(AfterSeconds(arguments.timeout));
    }
    if (absl::IsCancelled(message.status())) break;
    if (absl::IsDeadlineExceeded(message.status())) {
      if (received != 0 && !arguments.count) break;
      return absl::DeadlineExceededError(absl::StrCat(
          "timed out after ", received,
          arguments.count ? absl::StrCat(" of ", *arguments.count) : "",
          " datagrams; check the sender and the drop counters of `rdmactl status`, or raise "
          "--timeout"));
    }
    RDMAD_RETURN_IF_ERROR(message.status());
    RDMAD_RETURN_IF_ERROR(WriteMessage(context, *message));
  }
  return FlushOutput();
}

}  // namespace

void AddTransferCommands(Command root, const Context& context) {
  const Command send = root.Add("send", "Send standard input or a file to a member of a group");
  auto sending = std::make_shared<SendArguments>();
  sending->AddTo(send, "The receiver, as GROUP/NAME");
  send.Flag("--lines", sending->lines, "Send each line as it is read, with its line end");
  send.Text("--file", sending->file, "Read this file (default: standard input)");
  send.Seconds("--wait", sending->wait, "Wait this long for the receiver to join");
  send.Text("--as", sending->own_name, "Join the group under this name while sending");
  send.Number("--rate", sending->rate,
              "At most so many lines a second; 0 is no limit (default: " +
                  std::to_string(kDefaultRate) + ")");
  send.Run([&context, sending] { return Send(context, *sending); });

  const Command recv = root.Add(
      "recv", "Open an endpoint and write what arrives to standard output; datagrams can be lost");
  auto receiving = std::make_shared<ReceiveArguments>();
  receiving->AddTo(recv, "The name to take, as GROUP/NAME");
  recv.Number("-c,--count", receiving->count, "End after so many (default: when stopped)",
              {.min = 1});
  recv.Seconds("--timeout", receiving->timeout,
               "End after a silence this long; a failure if none came, or fewer than --count");
  recv.Size("--depth", receiving->depth,
            "Datagrams that can wait to be written (default: 8192, or what memlock allows)",
            {.min = 1});
  recv.Number("--qkey", receiving->qkey, "Default: 0x11111111");
  recv.Run([&context, receiving] { return Receive(context, *receiving); });
}

}  // namespace rdmad::cli
