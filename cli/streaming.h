#pragma once

#include <stop_token>

#include "rdmad/client.h"

namespace rdmad::cli {

// Gives each response of a call to `consume`, until that says false or a stop is asked for.
template <typename Stub, typename Request, typename Response, typename Consume>
absl::Status ReadStream(const Client& client, const std::stop_token& stop,
                        std::unique_ptr<grpc::ClientReader<Response>> (Stub::*method)(
                            grpc::ClientContext*, const Request&),
                        const Request& request, Consume consume) {
  Stub stub(client.channel());
  for (int repeats = 0;; ++repeats) {
    const auto call = client.NewContext(kNoDeadline);
    const std::stop_callback cancel(stop, [&] { call->TryCancel(); });
    const auto reader = (stub.*method)(call.get(), request);
    absl::StatusOr<bool> more = true;
    for (Response response; more.value_or(false) && reader->Read(&response); repeats = 0) {
      more = consume(response);
    }
    if (!more.value_or(false)) call->TryCancel();
    const grpc::Status end = reader->Finish();
    if (!more.value_or(false) || stop.stop_requested()) return more.status();
    if (client.ShouldRepeat(*call, end, repeats)) continue;
    // A daemon that stops cancels its calls.
    return end.error_code() == grpc::CANCELLED ? client.DaemonGoneError() : client.Translate(end);
  }
}

}  // namespace rdmad::cli
