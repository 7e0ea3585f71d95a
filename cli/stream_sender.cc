#include "cli/stream_sender.h"

#include "absl/strings/str_cat.h"
#include "cli/support/stream_protocol.h"
#include "cli/transfer.h"
#include "common/base/text.h"

namespace rdmad::cli {
namespace {

// How long a piece may take to fill, and how often the receiver is checked on.
constexpr std::chrono::milliseconds kPieceInterval{50};

class StreamSender {
 public:
  StreamSender(Endpoint& endpoint, const Peer& receiver, std::string head, Input& input,
               Progress& progress)
      : endpoint_(endpoint),
        receiver_(receiver),
        input_(input),
        progress_(progress),
        offer_(stream::Offer::New(input.size() ? head.size() + *input.size() : 0)),
        filled_(head.size()),
        piece_(std::move(head)) {
    piece_.resize(std::max(filled_, stream::kPieceBytes));
  }

  absl::StatusOr<uint64_t> Run(const std::string& invitation) {
    RDMAD_ASSIGN_OR_RETURN(PendingCall call,
                           endpoint_.StartCall(receiver_, offer_.Text(invitation)));
    const absl::Status status = Serve(call);
    progress_.EndStream();
    // Otherwise closing would wait for a receiver that is busy with another stream.
    endpoint_.Abandon(receiver_).IgnoreError();
    if (!status.ok()) return Explain(status);
    progress_.SetDone(1, sent_);
    return sent_;
  }

 private:
  absl::Status Serve(PendingCall& call) {
    while (true) {
      const absl::StatusOr<std::string> answer = call.Wait(ended_ ? kNoDeadline : kNoWait);
      if (answer.ok() && answer->empty() && ended_) return absl::OkStatus();
      if (answer.ok()) {
        ended_ = false;
        return absl::AbortedError(absl::StrCat(
            Quote(receiver_.name), " could not take the stream; its standard error says why"));
      }
      if (ended_ || !absl::IsDeadlineExceeded(answer.status())) return answer.status();
      RDMAD_RETURN_IF_ERROR(pull_ ? AnswerPull() : AwaitPull());
    }
  }

  absl::Status AwaitPull() {
    absl::StatusOr<Message> message = endpoint_.Receive(After(kPieceInterval));
    if (absl::IsDeadlineExceeded(message.status())) return absl::OkStatus();
    RDMAD_RETURN_IF_ERROR(message.status());
    if (const std::optional<uint64_t> written = offer_.ParsePull(message->data)) {
      written_ = *written;
      progress_.SetStream(written_, offer_.size);
      pull_ = *std::move(message);
    } else {
      progress_.Note("dropped a message that was sent to this sender; send to `rdmactl recv`");
    }
    return absl::OkStatus();
  }

  // The pull stays while the input is silent.
  absl::Status AnswerPull() {
    if (filled_ == 0) {
      RDMAD_ASSIGN_OR_RETURN(filled_, input_.Fill(piece_, kPieceInterval));
      if (filled_ == 0 && !input_.ended()) return absl::OkStatus();
    }
    RDMAD_RETURN_IF_ERROR(endpoint_.Reply(*pull_, {piece_.data(), filled_}));
    pull_.reset();
    ended_ = filled_ == 0;
    sent_ += std::exchange(filled_, 0);
    return endpoint_.Confirm();
  }

  absl::Status Explain(const absl::Status& cause) const {
    return {cause.code(),
            absl::StrCat(WithoutOutcome(cause), "; the stream stopped with ", sent_,
                         " bytes sent and at least ", written_, " written; send it again (",
                         ended_ ? "unknown whether it was delivered)" : "not delivered)")};
  }

  Endpoint& endpoint_;
  const Peer& receiver_;
  Input& input_;
  Progress& progress_;
  stream::Offer offer_;
  size_t filled_;  // Of piece_.
  std::string piece_;
  std::optional<Message> pull_;  // It has no answer yet.
  uint64_t sent_ = 0;
  uint64_t written_ = 0;
  bool ended_ = false;  // The receiver may have all of it.
};

}  // namespace

absl::StatusOr<uint64_t> SendStream(Endpoint& endpoint, const Peer& receiver,
                                    const std::string& invitation, std::string head, Input& input,
                                    Progress& progress) {
  WidenPipe(input.descriptor());
  return StreamSender(endpoint, receiver, std::move(head), input, progress).Run(invitation);
}

}  // namespace rdmad::cli
