// Turns rdmad_options into an endpoint.
#include <cstring>

#include "sdk/c/error.h"
#include "sdk/c/handles.h"
#include "sdk/c/relay.h"
#include "sdk/c/session.h"

namespace rdmad::c {
namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr rdmad_options kDefaults{.size = sizeof(rdmad_options),
                                  .send_depth = core::kDefaultDepth,
                                  .receive_depth = core::kDefaultDepth,
                                  .max_message_size = rings::kMaxMessageBytes,
                                  .open_timeout_ns = 30 * kSecond,
                                  .linger_ns = 15 * kSecond,
                                  .spin_ns = RDMAD_DEFAULT_SPIN_NS,
                                  .completion_vector = -1,
                                  .qkey = -1,
                                  .service_level = -1,
                                  .gid_index = -1,
                                  .global_route = -1};

core::Error Invalid(const std::string& text) { return {RDMAD_INVALID_ARGUMENT, text}; }

template <size_t Capacity>
core::Error SetText(const char* what, std::string_view text, rings::FixedText<Capacity>& field) {
  field.Set(text);
  if (text.size() <= Capacity) return {};
  return Invalid(std::string("the ") + what + " has " + std::to_string(text.size()) +
                 " bytes; give at most " + std::to_string(Capacity));
}

core::Error SetRequest(const rdmad_options& given, rings::OpenRequest& request) {
  if (given.blob == nullptr && given.blob_size != 0)
    return Invalid("the blob is null; give it, or a size of 0");
  if (core::Error error =
          SetText("blob", {static_cast<const char*>(given.blob), given.blob_size}, request.blob))
    return error;
  if (core::Error error =
          SetText("device's name", given.device != nullptr ? given.device : "", request.device))
    return error;
  if (std::max({given.completion_vector, given.qkey, given.service_level, given.gid_index}) >
      UINT32_MAX) {
    return Invalid(
        "completion_vector, qkey, service_level or gid_index is above 32 bits; give a smaller one");
  }
  const auto or_unset = [](int64_t value) { return std::max<int64_t>(value, -1); };
  request.qkey = or_unset(given.qkey);
  request.completion_vector = or_unset(given.completion_vector);
  request.send_depth = given.send_depth;
  request.receive_depth = given.receive_depth;
  request.datagrams = given.flags & RDMAD_DATAGRAMS;
  request.confirm_receives = given.flags & RDMAD_CONFIRM_RECEIVES;
  request.service_level = or_unset(given.service_level);
  request.gid_index = or_unset(given.gid_index);
  request.global = given.global_route;
  request.flow_label = given.flow_label;
  request.traffic_class = given.traffic_class;
  request.hop_limit = given.hop_limit;
  request.path_bits = given.path_bits;
  request.static_rate = given.static_rate;
  return {};
}

core::Error Convert(const rdmad_options& given, const char* path, core::Options& options) {
  if (given.size != sizeof given || given.flags >= 2 * RDMAD_RECONNECT) {
    return Invalid(
        "the options have an unknown size or flag; fill them with rdmad_options_init first");
  }
  if (path == nullptr) return Invalid("the path is null; give \"GROUP/NAME\", \"GROUP\" or \"\"");
  if (core::Error error = options.SetPath(path)) return error;
  options.flags = given.flags;
  options.max_message_size = std::min<uint64_t>(given.max_message_size, rings::kMaxMessageBytes);
  options.spin_ns = given.spin_ns;
  if (given.on_refusal != nullptr) {
    options.on_refusal = [call = given.on_refusal,
                          context = given.context](const core::Error& reason) {
      call(context, reason.status, reason.text.c_str());
    };
  }
  if (given.start_relay != nullptr) {
    options.start_relay = [call = given.start_relay, context = given.context](
                              const std::shared_ptr<core::StreamBackend>& stream) {
      call(context, new rdmad_relay{stream->monitor().shared_from_this(), stream});
    };
  }
  return SetRequest(given, options.request);
}

core::Error Open(const char* run_directory, const char* path, const rdmad_options& given,
                 rdmad_endpoint*& handle) {
  core::Options options;
  if (core::Error error = Convert(given, path, options)) return error;
  std::shared_ptr<core::Session> session;
  if (given.start_relay == nullptr) {
    if (given.session != nullptr) session = given.session->session;
    core::Error error = session != nullptr
                            ? session->Check()
                            : core::Session::Shared(RunDirectoryOr(run_directory), session);
    if (error) return error;
  }
  std::shared_ptr<core::Endpoint> endpoint;
  if (core::Error error = core::Endpoint::Open(std::move(options), session,
                                               core::Deadline(given.open_timeout_ns), endpoint)) {
    return error;
  }
  handle = NewHandle(endpoint, given.linger_ns);
  if (handle != nullptr) return {};
  endpoint->Free();
  return {RDMAD_NO_RESOURCES, "this process has 65,536 endpoints, its limit; close some"};
}

}  // namespace
}  // namespace rdmad::c

const char* rdmad_version() { return RDMAD_VERSION; }

void rdmad_options_init(rdmad_options* options, size_t size) {
  if (options == nullptr) return;
  rdmad_options defaults = rdmad::c::kDefaults;
  defaults.size = size;
  std::memcpy(options, &defaults, std::min(size, sizeof defaults));
}

int rdmad_open(const char* run_directory, const char* path, const rdmad_options* options,
               rdmad_endpoint** endpoint) {
  namespace c = rdmad::c;
  if (endpoint == nullptr) return c::Fail(RDMAD_INVALID_ARGUMENT, "give a place for the endpoint");
  *endpoint = nullptr;
  return c::Report(
      c::Open(run_directory, path, options != nullptr ? *options : c::kDefaults, *endpoint));
}
