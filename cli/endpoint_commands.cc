// endpoint list and show.
#include <memory>

#include "absl/strings/str_cat.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "common/base/text.h"
#include "rdmad/v1/work.grpc.pb.h"

namespace rdmad::cli {
namespace {

absl::Status ForEachEndpoint(const Client& client,
                             const std::function<void(const v1::EndpointSummary&)>& visit) {
  return client.ForEachPage(
      &v1::Endpoints::Stub::ListEndpoints, v1::ListRequest(),
      [&](const auto& page) { std::ranges::for_each(page.endpoints(), visit); });
}

absl::Status ListEndpoints(const Context& context) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  Listing listing = context.NewListing(
      {"name", "handle", "owner", "pid", "process", "service", "peer_count", "sent", "received"});
  RDMAD_RETURN_IF_ERROR(
      ForEachEndpoint(client, [&](const auto& endpoint) { listing.Add(Record(endpoint)); }));
  return context.Print("endpoints", listing);
}

absl::StatusOr<v1::EndpointSummary> FindEndpoint(const Client& client, const std::string& text) {
  const uint64_t handle = ParseReference(text).value_or(v1::ObjectRef()).handle();
  std::vector<v1::EndpointSummary> found;
  RDMAD_RETURN_IF_ERROR(ForEachEndpoint(client, [&](const v1::EndpointSummary& endpoint) {
    if (endpoint.handle() == handle || endpoint.path() == text || endpoint.name() == text)
      found.push_back(endpoint);
  }));
  if (found.size() == 1) return found.front();
  if (found.empty()) {
    return absl::NotFoundError(absl::StrCat("this daemon has no endpoint ", Quote(text),
                                            "; `rdmactl endpoint list` shows those that are open"));
  }
  return absl::InvalidArgumentError(absl::StrCat(
      found.size(), " endpoints are ", Quote(text), "; give handle=", found[0].handle(),
      " for that of ", found[0].owner(), ", or another from `rdmactl endpoint list`"));
}

absl::Status ShowEndpoint(const Context& context, const std::string& text) {
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
  RDMAD_ASSIGN_OR_RETURN(const v1::EndpointSummary endpoint, FindEndpoint(client, text));
  v1::ObjectRef queue;
  queue.set_name(endpoint.queue_pair());
  RDMAD_ASSIGN_OR_RETURN(const v1::QueuePairState state,
                         client.Call(&v1::Work::Stub::InspectQueuePair, queue));
  RDMAD_ASSIGN_OR_RETURN(const Listing peers,
                         ListEntries(context, client, endpoint.address_vector()));
  return context.Print(Record(endpoint).Add("last_error", state.last_error()).Add("peers", peers));
}

}  // namespace

void AddEndpointCommands(Command root, const Context& context) {
  const Command endpoint = root.Add("endpoint", "The endpoints that programs have open");
  endpoint.Add("list", "List them, with their owners and traffic").Run([&context] {
    return ListEndpoints(context);
  });
  const auto text = std::make_shared<std::string>();
  const Command show = endpoint.Add("show", "Show one, with its peers");
  show.Text("ENDPOINT", *text, "GROUP/NAME, or handle=N").Required();
  show.Run([&context, text] { return ShowEndpoint(context, *text); });
}

}  // namespace rdmad::cli
