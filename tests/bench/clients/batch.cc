#include "tests/bench/clients/batch.h"

#include <pthread.h>

#include <array>
#include <cstring>

#include "common/os/cpus.h"
#include "common/rings/prefetch.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad {
namespace {

constexpr uint32_t kMessageBytes = 64;
constexpr uint32_t kRingDepth = 1024;
constexpr uint32_t kBatch = 64;

class BatchStream {
 public:
  absl::Status Open(const Client& client) {
    const EndpointOptions options{
        .send_depth = kRingDepth, .receive_depth = kRingDepth, .completion_vector = 0};
    RDMAD_ASSIGN_OR_RETURN(source_, RawEndpoint::OpenAs(client, "bench/batch-source", options));
    RDMAD_ASSIGN_OR_RETURN(sink_, RawEndpoint::OpenAs(client, "bench/batch-sink", options));
    RDMAD_ASSIGN_OR_RETURN(out_, source_->Allocate(uint64_t{kRingDepth} * kMessageBytes));
    RDMAD_ASSIGN_OR_RETURN(in_, sink_->Allocate(uint64_t{kRingDepth} * kMessageBytes));
    RDMAD_RETURN_IF_ERROR(source_->Join());
    RDMAD_RETURN_IF_ERROR(sink_->Join());
    RDMAD_ASSIGN_OR_RETURN(const v1::Entry sink, source_->FindPeer("batch-sink"));
    sends_.fill({.buffer = &out_, .length = kMessageBytes, .peer = sink.peer_id(), .flags = 0});
    sends_.back().flags = rings::kSignalled;
    receives_.fill({.buffer = &in_, .length = kMessageBytes});
    return absl::OkStatus();
  }

  absl::Status Turn() {
    while (sink_->rings().receive_room() >= kBatch) {
      for (ReceiveRequest& receive : receives_)
        receive.user_data = receive.offset = Place(posted_++);
      RDMAD_RETURN_IF_ERROR(sink_->PostReceives(receives_));
    }
    for (const rings::Completion& done : Poll(*source_))
      RDMAD_RETURN_IF_ERROR(source_->Explain(done));
    if (source_->rings().send_room() >= kBatch) RDMAD_RETURN_IF_ERROR(SendBatch());

    const std::span<rings::Completion> arrivals = Poll(*sink_);
    for (const rings::Completion& each : arrivals) __builtin_prefetch(in_.data() + each.user_data);
    for (const rings::Completion& each : arrivals) {
      uint64_t number = 0;
      std::memcpy(&number, in_.data() + each.user_data, sizeof number);
      if (each.status != 0 || number != received_++) return absl::DataLossError("out of order");
    }
    return absl::OkStatus();
  }

  uint64_t received() const { return received_; }

 private:
  static uint64_t Place(uint64_t number) { return number % kRingDepth * kMessageBytes; }

  std::span<rings::Completion> Poll(RawEndpoint& endpoint) {
    return std::span(completions_).first(endpoint.rings().Poll(completions_));
  }

  absl::Status SendBatch() {
    for (SendRequest& send : sends_) {
      send.offset = Place(sent_);
      rings::ClaimForWriting(out_.data() + Place(sent_ + rings::kClaimAhead));
      std::memcpy(out_.data() + send.offset, &sent_, sizeof sent_);
      ++sent_;
    }
    return source_->PostSends(sends_);
  }

  std::array<rings::Completion, kBatch> completions_;
  std::unique_ptr<RawEndpoint> source_;
  std::unique_ptr<RawEndpoint> sink_;
  Buffer out_;
  Buffer in_;
  std::array<SendRequest, kBatch> sends_;
  std::array<ReceiveRequest, kBatch> receives_;
  uint64_t sent_ = 0;
  uint64_t posted_ = 0;
  uint64_t received_ = 0;
};

}  // namespace

absl::StatusOr<double> MeasureBatchRate(const Client& client, double seconds) {
  BatchStream stream;
  RDMAD_RETURN_IF_ERROR(stream.Open(client));
  RDMAD_ASSIGN_OR_RETURN(const v1::DaemonStatus daemon,
                         client.Call(&v1::Admin::Stub::GetStatus, v1::GetStatusRequest()));
  std::vector<int> cpus = os::AllowedCpus();
  std::erase(cpus, static_cast<int>(daemon.engines(0).cpu()));
  RDMAD_RETURN_IF_ERROR(os::PinThread(pthread_self(), cpus.at(0)));

  const auto start = os::Clock::now();
  std::chrono::duration<double> elapsed{};
  while (elapsed.count() < seconds) {
    for (int turn = 0; turn < 256; ++turn) RDMAD_RETURN_IF_ERROR(stream.Turn());
    elapsed = os::Clock::now() - start;
  }
  return static_cast<double>(stream.received()) / elapsed.count();
}

}  // namespace rdmad
