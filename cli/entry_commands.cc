// av insert, lookup and remove: any number of addresses, with one result for each.
#include <algorithm>
#include <memory>
#include <span>

#include "absl/strings/str_cat.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/context.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"

namespace rdmad::cli {
namespace {

using Resources = v1::Resources::Stub;

enum class Operation { kInsert, kLookup, kRemove };

struct Arguments {
  std::string vector;
  std::vector<std::string> items;
  std::string file;
};

// As a key, the address counts if there is one; else the name, if there is one; else the peer id.
struct Item {
  std::string label;  // How the user would know it.
  absl::Status refusal;
  std::string name;
  std::optional<Address> address;
  uint64_t peer_id = 0;
};

// An address, or a name and an address as on a line of a file.
Item ParseInsertion(const std::string& text) {
  Item item{.label = Quote(text)};
  if (const absl::StatusOr<Address> address = ParseAddress(text); address.ok()) {
    item.address = *address;
  } else if (auto list = ParseAddressList(text, Names::kRequired); list.ok() && list->size() == 1) {
    item.name = list->front().name;
    item.address = list->front().address;
  } else {
    item.refusal = address.status();
  }
  return item;
}

// "id=N", an address with its QPN, or a name. A bare IP address is a valid name.
Item ParseKey(const std::string& text) {
  constexpr std::string_view kId = "id=";
  if (text.starts_with(kId)) {
    const absl::StatusOr<uint64_t> id = ParseNumber(text.substr(kId.size()));
    return {.label = Quote(text), .refusal = id.status(), .peer_id = id.value_or(0)};
  }
  Item item = ParseInsertion(text);
  const bool whole_address = item.address && item.address->qpn != 0;
  if (whole_address || !ValidateName("name", text).ok()) return item;
  return {.label = Quote(text), .name = text};
}

absl::StatusOr<std::vector<Item>> ReadItems(Operation operation, const Arguments& arguments) {
  std::vector<Item> items;
  if (!arguments.file.empty()) {
    RDMAD_ASSIGN_OR_RETURN(const auto list, ReadAddressList(arguments.file, Names::kOptional));
    for (const NamedAddress& line : list) {
      items.push_back(
          {.label = absl::StrCat("line ", line.line), .name = line.name, .address = line.address});
    }
  }
  for (const std::string& text : arguments.items) {
    items.push_back(operation == Operation::kInsert ? ParseInsertion(text) : ParseKey(text));
  }
  if (items.empty()) return UsageError("there is nothing to do; give addresses, or --file FILE");
  return items;
}

// Leaves out the items that were refused already.
absl::StatusOr<v1::EntryResults> CallBatch(const Client& client, Operation operation,
                                           const v1::ObjectRef& vector,
                                           std::span<const Item> items) {
  if (operation == Operation::kInsert) {
    v1::InsertAddressesRequest request;
    *request.mutable_address_vector() = vector;
    for (const Item& item : items) {
      if (!item.address) continue;
      v1::InsertAddressesRequest::Item& insertion = *request.add_items();
      insertion.set_name(item.name);
      *insertion.mutable_address() = ToMessage(*item.address);
    }
    return client.Call(&Resources::InsertAddresses, request);
  }
  v1::EntryKeysRequest request;
  *request.mutable_address_vector() = vector;
  for (const Item& item : items) {
    if (item.address) {
      *request.add_keys()->mutable_address() = ToMessage(*item.address);
    } else if (!item.name.empty()) {
      request.add_keys()->set_name(item.name);
    } else if (item.refusal.ok()) {
      request.add_keys()->set_peer_id(item.peer_id);
    }
  }
  return client.Call(
      operation == Operation::kLookup ? &Resources::LookupAddresses : &Resources::RemoveAddresses,
      request);
}

absl::Status Apply(const Context& context, Operation operation, const Arguments& arguments) {
  RDMAD_ASSIGN_OR_RETURN(const std::vector<Item> items, ReadItems(operation, arguments));
  RDMAD_ASSIGN_OR_RETURN(const v1::ObjectRef vector, ParseReference(arguments.vector));
  RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());

  Listing results = context.NewListing({"ok", "peer_id", "name", "gid", "qpn", "state", "error"});
  FailureNotes failures;
  absl::StatusOr<v1::EntryResults> response = v1::EntryResults();
  for (size_t start = 0; start < items.size(); start += kBatchSize) {
    const auto batch = std::span(items).subspan(start, std::min(kBatchSize, items.size() - start));
    if (response.ok()) response = CallBatch(client, operation, vector, batch);
    // Once a batch has taken effect, the user needs the results even if a later call fails.
    if (start == 0) RDMAD_RETURN_IF_ERROR(response.status());
    int next = 0;
    for (const Item& item : batch) {
      absl::Status status = item.refusal.ok() ? response.status() : item.refusal;
      const v1::EntryResults::Result* result = status.ok() ? &response->results(next++) : nullptr;
      if (result != nullptr) status = ToStatus(result->status());

      Record record;
      record.Add("ok", status.ok()).Add("error", std::string(status.message()));
      if (result != nullptr && status.ok()) {
        record.AddFields(result->entry());
      } else {
        failures.Add(item.label, status);
      }
      results.Add(record);
    }
  }
  RDMAD_RETURN_IF_ERROR(context.Print("results", results));
  if (failures.count() == 0) return absl::OkStatus();
  return absl::UnknownError(absl::StrCat(failures.count(), " of ", items.size(), " failed"));
}

void AddOperation(Command command, const Context& context, Operation operation) {
  auto arguments = std::make_shared<Arguments>();
  command.Text("NAME", arguments->vector, "The vector's name, or handle=N").Required();
  const Option items =
      operation == Operation::kInsert
          ? command.Texts("ADDRESS", arguments->items,
                          "Such as 192.0.2.10,qpn=0x1a3 or, named, \"cache 192.0.2.10,qpn=0x1a3\"")
          : command.Texts("KEY", arguments->items, "A name, an address with its QPN, or id=N");
  command.Text("--file", arguments->file, "A file of addresses, one a line, after optional names")
      .Excludes(items);
  command.Run([&context, operation, arguments] { return Apply(context, operation, *arguments); });
}

}  // namespace

void AddEntryCommands(Command av, const Context& context) {
  AddOperation(av.Add("insert", "Add addresses"), context, Operation::kInsert);
  AddOperation(av.Add("lookup", "Find entries"), context, Operation::kLookup);
  AddOperation(av.Add("remove", "Remove entries that were inserted"), context, Operation::kRemove);
}

}  // namespace rdmad::cli
