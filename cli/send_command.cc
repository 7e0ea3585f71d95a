// send.
#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "cli/stream_sender.h"
#include "cli/support/input.h"
#include "cli/support/progress.h"
#include "cli/support/stream_protocol.h"
#include "cli/transfer.h"
#include "rdmad/groups.h"

namespace rdmad::cli {
namespace {

constexpr size_t kMaxMeasuredBytes = 1 << 20;  // How far input is read, only to name its size.
constexpr uint32_t kDatagramSendDepth = 64;
constexpr std::array<uint32_t, 3> kLineSendDepths = {1024, 128, 16};
constexpr uint64_t kDefaultDatagramRate = 100'000;
// While input is silent, how often the lines that are under way are checked on.
constexpr std::chrono::milliseconds kOutcomeInterval{20};

struct SendArguments : EndpointArguments {
  bool lines = false;
  std::string file = "-";
  std::string own_name;
  std::optional<double> wait;
  std::optional<uint64_t> rate;
};

// Datagrams have no flow control, so a sender at full speed would overrun its receiver.
class Pacer {
 public:
  explicit Pacer(uint64_t rate)
      : burst_(std::clamp<uint64_t>(rate / kBurstsPerSecond, 1, kDatagramSendDepth)),
        interval_(rate == 0 ? 0 : burst_ * std::nano::den / rate) {}

  // A late wake-up is made up for. A stall is not, because that would take a long burst.
  void WaitForTurn() {
    if (interval_.count() == 0 || sent_++ % burst_ != 0) return;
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

// Moves one input to one peer.
class InputSender {
 public:
  InputSender(Endpoint& endpoint, const std::string& name, bool datagram, uint32_t mtu,
              Input& input)
      : endpoint_(endpoint),
        peer_{.name = name},
        datagram_(datagram),
        limit_(datagram ? mtu : rings::kMaxMessageBytes),
        read_limit_(std::max(limit_, kMaxMeasuredBytes)),
        input_(input),
        progress_(datagram ? "sent" : "delivered", input.descriptor()) {}

  // `path` is the receiver's.
  absl::Status SendWhole(const std::string& path) {
    const std::optional<uint64_t> file_size = input_.size();
    // Each piece is freed as it moves to the daemon's memory, so the input is held only once.
    std::deque<std::string> pieces;
    size_t size = 0;
    RDMAD_RETURN_IF_ERROR(ReadPieces(stream::kPieceBytes, pieces, size));
    if (!datagram_ && !input_.ended()) {
      // If this fails, the message goes whole, or its own error says what is wrong.
      const absl::StatusOr<v1::Member> member = ResolveMember(endpoint_.client(), path);
      if (member.ok() && stream::IsInvitation(member->blob())) {
        progress_.SetUnderWay("waiting to send", file_size.value_or(size));
        RDMAD_ASSIGN_OR_RETURN(streamed_, SendStream(endpoint_, peer_, member->blob(),
                                                     std::move(pieces.front()), input_, progress_));
        return absl::OkStatus();
      }
    }
    if (file_size > read_limit_) return WholeTooLongError(absl::StrCat(*file_size));
    RDMAD_RETURN_IF_ERROR(ReadPieces(read_limit_ + 1, pieces, size));
    if (size > limit_) return WholeTooLongError(MeasuredSize(size));
    progress_.SetUnderWay("sending", size);
    RDMAD_RETURN_IF_ERROR(endpoint_.PostInPlace(peer_, size, [&](std::span<char> buffer) {
      for (char* at = buffer.data(); !pieces.empty(); pieces.pop_front()) {
        at = std::copy(pieces.front().begin(), pieces.front().end(), at);
      }
    }));
    return Drain();
  }

  absl::Status SendLines(uint64_t rate) {
    const absl::Status posted = PostLines(rate);
    // The failure of a line that was posted comes before one that stopped the posting.
    absl::Status status = Drain();
    status.Update(early_flush_);
    status.Update(posted);
    if (status.ok() || datagram_) return status;

    const SendTotals totals = endpoint_.totals();
    const uint64_t line = totals.failed != 0 ? totals.first_failed : totals.posted + 1;
    const uint64_t later = totals.succeeded - (line - 1);
    return {status.code(),
            absl::StrCat(status.message(), "; stopped at line ", line, ", with ", totals.succeeded,
                         " delivered",
                         later == 0 ? "" : absl::StrCat(", ", later, " of them after that line"))};
  }

  // A stream counts as one message.
  SendTotals totals() const {
    return streamed_ != 0 ? SendTotals{.succeeded = 1, .succeeded_bytes = streamed_}
                          : endpoint_.totals();
  }

 private:
  // Adds pieces until their `size` is `most`, or the input has ended.
  absl::Status ReadPieces(size_t most, std::deque<std::string>& pieces, size_t& size) {
    while (size < most && !input_.ended()) {
      std::string& piece = pieces.emplace_back(std::min(stream::kPieceBytes, most - size), '\0');
      size_t filled = 0;
      while (filled < piece.size() && !input_.ended()) {
        RDMAD_ASSIGN_OR_RETURN(const size_t count,
                               input_.ReadSome(std::span(piece).subspan(filled)));
        filled += count;
        progress_.SetUnderWay("reading", size + filled);
      }
      piece.resize(filled);
      size += filled;
    }
    return absl::OkStatus();
  }

  // Ends early, with no error of its own, once a line that was posted has failed.
  absl::Status PostLines(uint64_t rate) {
    Pacer pacer(rate);
    while (true) {
      RDMAD_RETURN_IF_ERROR(WatchOutcomesUntilALine());
      const SendTotals totals = ShowTotals();
      if (totals.failed != 0 || !early_flush_.ok()) return absl::OkStatus();
      RDMAD_ASSIGN_OR_RETURN(const std::string_view line, input_.ReadLine(read_limit_));
      if (line.empty()) return absl::OkStatus();
      if (line.size() > limit_) {
        return TooLongError(absl::StrCat("line ", totals.posted + 1), MeasuredSize(line.size()),
                            "shorten it, and go on from that line");
      }
      pacer.WaitForTurn();
      RDMAD_RETURN_IF_ERROR(endpoint_.Post(peer_, line));
    }
  }

  // So that a failure is reported in good time, also when the next line is long in coming. It
  // returns as soon as nothing is under way.
  absl::Status WatchOutcomesUntilALine() {
    for (std::chrono::milliseconds patience{0};; patience = kOutcomeInterval) {
      RDMAD_ASSIGN_OR_RETURN(const bool has_line, input_.AwaitLine(read_limit_, patience));
      if (has_line) return absl::OkStatus();
      const absl::Status flushed = endpoint_.Flush(Deadline());
      if (!absl::IsDeadlineExceeded(flushed)) {
        early_flush_ = flushed;
        return absl::OkStatus();
      }
      if (ShowTotals().failed != 0) return absl::OkStatus();
    }
  }

  absl::Status Drain() {
    while (true) {
      const bool in_steps = progress_.live() && !datagram_;
      absl::Status status =
          in_steps ? endpoint_.Flush(After(Progress::kInterval)) : endpoint_.Flush();
      ShowTotals();
      if (!in_steps || !absl::IsDeadlineExceeded(status)) return status;
    }
  }

  SendTotals ShowTotals() {
    const SendTotals totals = endpoint_.totals();
    progress_.SetDone(totals.succeeded, totals.succeeded_bytes);
    return totals;
  }

  std::string MeasuredSize(size_t size) const {
    if (size <= read_limit_) return absl::StrCat(size);
    return datagram_ ? absl::StrCat("more than ", read_limit_) : absl::StrCat("at least ", size);
  }

  absl::Status WholeTooLongError(const std::string& size) const {
    return TooLongError(input_.name(), size,
                        datagram_ ? "send it in pieces, or line by line with --lines"
                                  : "send it in pieces, line by line with --lines, or to an "
                                    "`rdmactl recv` with no --max-size, which takes any size");
  }

  absl::Status TooLongError(const std::string& what, const std::string& size,
                            const char* remedy) const {
    return absl::InvalidArgumentError(
        absl::StrCat(what, " has ", size, " bytes, but ",
                     datagram_ ? "a datagram holds at most the MTU, " : "a message holds at most ",
                     limit_, " bytes; ", remedy, datagram_ ? "" : " (not delivered)"));
  }

  Endpoint& endpoint_;
  Peer peer_;
  bool datagram_;
  size_t limit_;
  size_t read_limit_;
  Input& input_;
  Progress progress_;
  absl::Status early_flush_;
  uint64_t streamed_ = 0;
};

absl::StatusOr<std::unique_ptr<Endpoint>> OpenSender(const Client& client, const MemberPath& to,
                                                     const SendArguments& arguments) {
  const std::string path =
      arguments.own_name.empty() ? to.group : absl::StrCat(to.group, "/", arguments.own_name);
  // It reads nothing, so it must not let anybody believe that a message to it has arrived.
  EndpointOptions options{.service = arguments.service(),
                          .device = arguments.device,
                          .send_depth = arguments.datagram ? kDatagramSendDepth : 1,
                          .receive_depth = 1,
                          .confirm_receives = !arguments.datagram,
                          .max_message_size = 0};
  if (arguments.datagram) return Endpoint::Open(client, path, options);
  if (arguments.lines) {
    return OpenDeepest(client, path, options, &EndpointOptions::send_depth, kLineSendDepths);
  }
  // Only a stream reads, and needs room for its pulls. A remote endpoint cannot have a limit.
  options.send_depth = options.receive_depth = stream::kDepth;
  options.max_message_size = client.remote() ? rings::kMaxMessageBytes : stream::kMaxPullBytes;
  return Endpoint::Open(client, path, options);
}

// Returns the MTU towards it.
absl::StatusOr<uint32_t> FindReceiver(const Client& client, Endpoint& endpoint,
                                      const MemberPath& to, const SendArguments& arguments) {
  if (arguments.wait) {
    v1::WaitRequest request;
    request.set_group(to.group);
    request.add_names(to.name);
    const absl::Status waited =
        client.Call(&v1::Directory::Stub::Wait, request, AfterSeconds(arguments.wait)).status();
    if (!absl::IsDeadlineExceeded(waited)) RDMAD_RETURN_IF_ERROR(waited);
  }
  absl::StatusOr<uint32_t> mtu = endpoint.MtuTowards(to.name);
  if (!absl::IsNotFound(mtu.status())) return mtu;
  std::string why(mtu.status().message());
  if (!absl::StrContains(why, "[[groups]]")) {  // Only the daemon knows that a rule may help.
    why = absl::StrCat("group ", to.group, " has no member ", to.name, "; start `rdmactl recv ",
                       arguments.path, arguments.datagram ? " --datagram" : "", "` first, or ",
                       arguments.wait ? "raise" : "wait for it with", " --wait SECONDS");
  }
  return absl::NotFoundError(absl::StrCat(why, arguments.datagram ? "" : " (not delivered)"));
}

absl::Status SendInput(const Context& context, const SendArguments& arguments) {
  RDMAD_ASSIGN_OR_RETURN(const MemberPath to, arguments.Check());
  RDMAD_ASSIGN_OR_RETURN(Input input, Input::Open(arguments.file));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectWithSession());
  RDMAD_ASSIGN_OR_RETURN(const auto endpoint, OpenSender(client, to, arguments));
  RDMAD_ASSIGN_OR_RETURN(const uint32_t mtu, FindReceiver(client, *endpoint, to, arguments));
  SendTotals totals;
  {
    InputSender sender(*endpoint, to.name, arguments.datagram, mtu, input);
    const uint64_t rate = arguments.rate.value_or(arguments.datagram ? kDefaultDatagramRate : 0);
    RDMAD_RETURN_IF_ERROR(arguments.lines ? sender.SendLines(rate)
                                          : sender.SendWhole(arguments.path));
    totals = sender.totals();
  }
  if (!context.json()) return absl::OkStatus();
  return context.Print(
      Record()
          .Add("sent", totals.succeeded)
          .Add("bytes", totals.succeeded_bytes)
          .Add("device_kind", endpoint->description().protection_domain().device_kind()));
}

}  // namespace

void AddSendCommand(Command root, const Context& context) {
  const Command send = root.Add("send", "Send standard input or a file to a member of a group");
  auto arguments = std::make_shared<SendArguments>();
  arguments->AddTo(send, "The receiver, as GROUP/NAME");
  send.Flag("--lines", arguments->lines, "Send each line as it is read, with its line end");
  send.Text("--file", arguments->file, "Read this file (default: standard input)");
  send.Seconds("--wait", arguments->wait, "Wait this long for the receiver to join");
  send.Text("--as", arguments->own_name, "Join the group under this name while sending");
  send.Number("--rate", arguments->rate,
              absl::StrCat("At most so many lines a second; 0 is no limit (default: 0, or ",
                           kDefaultDatagramRate, " with --datagram)"));
  send.Run([&context, arguments] { return SendInput(context, *arguments); });
}

}  // namespace rdmad::cli
