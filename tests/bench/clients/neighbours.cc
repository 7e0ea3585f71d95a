#include "tests/bench/clients/neighbours.h"

#include <array>

#include "dataplane/probe/histogram.h"
#include "rdmad/raw_endpoint.h"

namespace rdmad {
namespace {

// Two endpoints, of which the first sends to the second.
class OneWay {
 public:
  absl::Status Open(const Client& client, const std::string& name, uint32_t bytes) {
    const EndpointOptions options{
        .send_depth = 1024, .receive_depth = 1024, .completion_vector = 0};
    RDMAD_ASSIGN_OR_RETURN(source_, RawEndpoint::OpenAs(client, "bench/from-" + name, options));
    RDMAD_ASSIGN_OR_RETURN(sink_, RawEndpoint::OpenAs(client, "bench/to-" + name, options));
    RDMAD_ASSIGN_OR_RETURN(out_, source_->Allocate(bytes));
    RDMAD_ASSIGN_OR_RETURN(in_, sink_->Allocate(bytes));
    RDMAD_RETURN_IF_ERROR(sink_->Join());
    RDMAD_ASSIGN_OR_RETURN(const v1::Entry sink, source_->FindPeer("to-" + name));
    sends_.fill({.buffer = &out_, .length = bytes, .peer = sink.peer_id()});
    receives_.fill({.buffer = &in_, .length = bytes});
    return absl::OkStatus();
  }

  // Sends at most so many, as the rings have room.
  absl::Status Send(uint32_t most) {
    const uint32_t count =
        std::min({most, source_->rings().send_room(), sink_->rings().receive_room()});
    if (count == 0) return absl::OkStatus();
    RDMAD_RETURN_IF_ERROR(sink_->PostReceives(std::span(receives_).first(count)));
    return source_->PostSends(std::span(sends_).first(count));
  }

  // How many have arrived since the last call.
  absl::StatusOr<size_t> Collect() {
    RDMAD_RETURN_IF_ERROR(Drain(*source_).status());
    return Drain(*sink_);
  }

  static constexpr uint32_t kMost = 128;

 private:
  absl::StatusOr<size_t> Drain(RawEndpoint& endpoint) {
    const size_t count = endpoint.rings().Poll(completions_);
    for (const rings::Completion& each : std::span(completions_).first(count)) {
      if (each.status != 0) return endpoint.Explain(each);
    }
    return count;
  }

  std::array<rings::Completion, kMost> completions_;
  std::unique_ptr<RawEndpoint> source_;
  std::unique_ptr<RawEndpoint> sink_;
  Buffer out_;
  Buffer in_;
  std::array<SendRequest, kMost> sends_;
  std::array<ReceiveRequest, kMost> receives_;
};

}  // namespace

absl::StatusOr<double> MeasureBesideFlood(const Client& light, const Client& heavy,
                                          uint32_t flood_bytes) {
  OneWay there;
  OneWay back;
  OneWay flood;
  RDMAD_RETURN_IF_ERROR(there.Open(light, "there", 64));
  RDMAD_RETURN_IF_ERROR(back.Open(light, "back", 64));
  if (flood_bytes != 0) RDMAD_RETURN_IF_ERROR(flood.Open(heavy, "flood", flood_bytes));

  probe::Histogram times;
  const auto end = os::Clock::now() + std::chrono::seconds(1);
  for (auto start = os::Clock::now(); start < end;) {
    for (OneWay* way : {&there, &back}) {
      RDMAD_RETURN_IF_ERROR(way->Send(1));
      for (size_t arrived = 0; arrived == 0;) {
        if (flood_bytes != 0) {
          RDMAD_RETURN_IF_ERROR(flood.Collect().status());
          RDMAD_RETURN_IF_ERROR(flood.Send(OneWay::kMost));
        }
        RDMAD_ASSIGN_OR_RETURN(arrived, way->Collect());
      }
    }
    const auto now = os::Clock::now();
    times.Add(now - std::exchange(start, now));
  }
  return times.Microseconds(0.99);
}

}  // namespace rdmad
