#include "cli/stream_reader.h"

namespace rdmad::cli {

StreamReader::~StreamReader() {
  if (endpoint_ == nullptr) return;
  // The pulls beyond the end are of no use, and their failures are no news.
  pulls_.clear();
  endpoint_->Abandon(sender_).IgnoreError();
  endpoint_->Close().IgnoreError();
}

absl::Status StreamReader::Open(const Client& client, const std::string& group,
                                const std::string& device) {
  // A refused answer is reported to neither end of its call, which would wait for ever.
  const auto on_refusal = [this](const absl::Status& why) {
    const std::lock_guard lock(mutex_);
    refusal_ = why;
  };
  RDMAD_ASSIGN_OR_RETURN(endpoint_, Endpoint::Open(client, group,
                                                   {.device = device,
                                                    .send_depth = stream::kDepth,
                                                    .receive_depth = stream::kDepth,
                                                    .on_refusal = on_refusal,
                                                    .linger = {}}));
  return absl::OkStatus();
}

absl::StatusOr<std::string> StreamReader::Next(Deadline deadline) {
  if (const std::lock_guard lock(mutex_); !refusal_.ok()) return refusal_;
  while (pulls_.size() < stream::kPullsInFlight) {
    absl::StatusOr<PendingCall> pull = endpoint_->StartCall(sender_, offer_.Pull(taken_), deadline);
    if (!pull.ok()) return pull.status();
    pulls_.push_back(*std::move(pull));
  }
  RDMAD_ASSIGN_OR_RETURN(std::string piece, pulls_.front().Wait(deadline));
  pulls_.pop_front();
  taken_ += piece.size();
  return piece;
}

}  // namespace rdmad::cli
