#include "cli/objects.h"

#include <memory>

#include "cli/arguments.h"

namespace rdmad::cli {

void AddForOneObject(Command command, const Context& context,
                     std::function<absl::Status(const Client&, const v1::ObjectRef&)> action) {
  auto name = std::make_shared<std::string>();
  command.Text("NAME", *name, "Its name, or handle=N").Required();
  command.Run([&context, name, action = std::move(action)]() -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(const v1::ObjectRef reference, ParseReference(*name));
    RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
    return action(client, reference);
  });
}

absl::StatusOr<Listing> ListEntries(const Context& context, const Client& client, uint64_t vector) {
  v1::ListAddressesRequest request;
  request.mutable_address_vector()->set_handle(vector);
  Listing entries = context.NewListing({"peer_id", "name", "gid", "qpn", "state", "problem"});
  RDMAD_RETURN_IF_ERROR(
      client.ForEachPage(&v1::Resources::Stub::ListAddresses, request, [&](const auto& page) {
        for (const v1::Entry& entry : page.entries()) entries.Add(Record(entry));
      }));
  return entries;
}

}  // namespace rdmad::cli
