// create, list, show and delete for the six kinds of object.
#include <functional>
#include <memory>

#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "common/base/text.h"
#include "rdmad/addresses.h"
#include "rdmad/v1/work.grpc.pb.h"

namespace rdmad::cli {
namespace {

using Resources = v1::Resources::Stub;

constexpr char kPdHelp[] = "The protection domain";
constexpr Range kPositive{.min = 1};  // The API reads 0 as "the default".

template <typename Object>
absl::Status Show(const Context& context, const Client& /*client*/, const Object& object) {
  return context.Print(Record(object));
}

absl::Status Show(const Context& context, const Client& client, const v1::AddressVector& vector) {
  RDMAD_ASSIGN_OR_RETURN(const Listing entries, ListEntries(context, client, vector.handle()));
  return context.Print(Record(vector).Add("entries", entries));
}

template <typename Queue, typename State>
absl::Status ShowWithState(const Context& context, const Client& client, const Queue& queue,
                           Client::Method<v1::Work::Stub, v1::ObjectRef, State> inspect) {
  v1::ObjectRef reference;
  reference.set_handle(queue.handle());
  RDMAD_ASSIGN_OR_RETURN(const State state, client.Call(inspect, reference));
  return context.Print(Record(queue).AddFields(state));
}

absl::Status Show(const Context& context, const Client& client, const v1::QueuePair& queue) {
  return ShowWithState(context, client, queue, &v1::Work::Stub::InspectQueuePair);
}

absl::Status Show(const Context& context, const Client& client, const v1::CompletionQueue& queue) {
  return ShowWithState(context, client, queue, &v1::Work::Stub::InspectCompletionQueue);
}

// Adds `create` and returns it, for the options of its kind. `fill` turns those into the request.
template <typename Request, typename Object, typename Fill>
Command AddCreate(Command kind, const Context& context,
                  Client::Method<Resources, Request, Object> method, const Fill& fill) {
  const Command create = kind.Add("create", "Make one; it lasts until deleted or the daemon stops");
  auto name = std::make_shared<std::string>();
  create.Text("NAME", *name, "Its name").Required();
  create.Run([&context, method, fill, name]() -> absl::Status {
    RDMAD_RETURN_IF_ERROR(ValidateName("name", *name));
    Request request;
    request.set_name(*name);
    RDMAD_RETURN_IF_ERROR(fill(request));
    RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
    RDMAD_ASSIGN_OR_RETURN(const Object object, client.Call(method, request));
    return Show(context, client, object);
  });
  return create;
}

template <typename Page>
void AddList(Command kind, const Context& context,
             Client::Method<Resources, v1::ListRequest, Page> method,
             const std::vector<std::string>& columns) {
  kind.Add("list", "List them all").Run([&context, method, columns]() -> absl::Status {
    const google::protobuf::FieldDescriptor* objects = Page::descriptor()->FindFieldByNumber(1);
    RDMAD_ASSIGN_OR_RETURN(const Client client, context.ConnectAsOperator());
    Listing listing = context.NewListing(columns);
    RDMAD_RETURN_IF_ERROR(client.ForEachPage(method, v1::ListRequest(), [&](const Page& page) {
      for (int i = 0; i < Page::GetReflection()->FieldSize(page, objects); ++i) {
        listing.Add(Record(Page::GetReflection()->GetRepeatedMessage(page, objects, i)));
      }
    }));
    return context.Print(std::string(objects->name()), listing);
  });
}

template <typename Object>
void AddShowAndDelete(Command kind, const Context& context,
                      Client::Method<Resources, v1::ObjectRef, Object> get,
                      Client::Method<Resources, v1::ObjectRef, v1::Deleted> remove) {
  AddForOneObject(kind.Add("show", "Show every attribute of one"), context,
                  [&context, get](const Client& client, const v1::ObjectRef& reference) {
                    const absl::StatusOr<Object> object = client.Call(get, reference);
                    return object.ok() ? Show(context, client, *object) : object.status();
                  });
  AddForOneObject(kind.Add("delete", "Delete one that nothing uses"), context,
                  [&context, remove](const Client& client, const v1::ObjectRef& reference) {
                    const absl::Status status = client.Call(remove, reference).status();
                    return status.ok() && context.json()
                               ? context.Print(Record().Add("deleted", true))
                               : status;
                  });
}

struct RouteArguments {
  void AddTo(Command command) {
    command.Number("--flow-label", flow_label, "20 bits (default: a random one)");
    command.Number("--traffic-class", traffic_class, "DSCP x 4 + ECN; RoCEv2 sets ECN to ECT(0)");
    command.Number("--hop-limit", hop_limit, "Default: 64", kPositive);
    command.Number("--sl", sl, "The service level: 3 bits on RoCE, 4 on InfiniBand");
    command.Number("--path-bits", path_bits, "InfiniBand only; 7 bits");
    command.Number("--static-rate", static_rate, "An ibv_rate (default: the port's rate)");
    command.Number("--gid-index", gid_index, "Force the source GID (default: chosen for the peer)");
    command.Choice("--grh", grh, {"yes", "no"}, "Send a GRH (default: where one is needed)");
  }

  v1::RouteOptions ToMessage() const {
    v1::RouteOptions options;
    options.set_flow_label(flow_label);
    options.set_traffic_class(traffic_class);
    options.set_hop_limit(hop_limit);
    options.set_path_bits(path_bits);
    options.set_static_rate(static_rate);
    if (sl) options.set_sl(*sl);
    if (gid_index) options.set_gid_index(*gid_index);
    if (!grh.empty()) options.set_global(grh == "yes");
    return options;
  }

  uint32_t flow_label = 0;
  uint32_t traffic_class = 0;
  uint32_t hop_limit = 0;
  uint32_t path_bits = 0;
  uint32_t static_rate = 0;
  std::optional<uint32_t> sl;
  std::optional<uint32_t> gid_index;
  std::string grh;
};

void AddProtectionDomains(Command pd, const Context& context) {
  auto device = std::make_shared<std::string>();
  const auto fill = [device](v1::CreateProtectionDomainRequest& request) {
    request.set_device(*device);
    return ValidateDeviceName(*device);
  };
  AddCreate(pd, context, &Resources::CreateProtectionDomain, fill)
      .Text("--device", *device, kDeviceHelp);
  AddList(pd, context, &Resources::ListProtectionDomains,
          {"name", "handle", "device", "port", "device_kind", "owner"});
  AddShowAndDelete(pd, context, &Resources::GetProtectionDomain,
                   &Resources::DeleteProtectionDomain);
}

void AddMemoryRegions(Command mr, const Context& context) {
  struct Arguments {
    std::string pd;
    uint64_t size = 0;
  };
  auto arguments = std::make_shared<Arguments>();
  const auto fill = [arguments](v1::CreateMemoryRegionRequest& request) -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_protection_domain(), ParseReference(arguments->pd));
    request.set_size(arguments->size);
    return absl::OkStatus();
  };
  const Command create = AddCreate(mr, context, &Resources::CreateMemoryRegion, fill);
  create.Text("--pd", arguments->pd, kPdHelp).Required();
  create.Size("--size", arguments->size, "Such as 64, 4k or 1MiB").Required();
  AddList(mr, context, &Resources::ListMemoryRegions,
          {"name", "handle", "protection_domain", "size", "owner"});
  AddShowAndDelete(mr, context, &Resources::GetMemoryRegion, &Resources::DeleteMemoryRegion);
  AddRegionWork(mr, context);
}

void AddCompletionQueues(Command cq, const Context& context) {
  struct Arguments {
    std::string device;
    uint32_t depth = 0;
    std::optional<uint32_t> vector;
  };
  auto arguments = std::make_shared<Arguments>();
  const auto fill = [arguments](v1::CreateCompletionQueueRequest& request) {
    request.set_device(arguments->device);
    request.set_depth(arguments->depth);
    if (arguments->vector) request.set_completion_vector(*arguments->vector);
    return ValidateDeviceName(arguments->device);
  };
  const Command create = AddCreate(cq, context, &Resources::CreateCompletionQueue, fill);
  create.Text("--device", arguments->device, kDeviceHelp);
  create.Size("--depth", arguments->depth, "Rounded up to a power of two (default: 1024)",
              kPositive);
  create.Number("--vector,--completion-vector", arguments->vector,
                "Picks the engine, modulo their number (default: the least busy)");
  AddList(cq, context, &Resources::ListCompletionQueues,
          {"name", "handle", "device", "depth", "committed", "engine", "owner"});
  AddShowAndDelete(cq, context, &Resources::GetCompletionQueue, &Resources::DeleteCompletionQueue);
  AddCompletionQueueWork(cq, context);
}

void AddQueuePairs(Command qp, const Context& context) {
  struct Arguments {
    std::string pd;
    std::string cq;
    std::string av;
    uint32_t send_depth = 0;
    uint32_t receive_depth = 0;
    std::optional<uint32_t> qkey;
  };
  auto arguments = std::make_shared<Arguments>();
  const auto fill = [arguments](v1::CreateQueuePairRequest& request) -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_protection_domain(), ParseReference(arguments->pd));
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_completion_queue(), ParseReference(arguments->cq));
    if (!arguments->av.empty()) {
      RDMAD_ASSIGN_OR_RETURN(*request.mutable_address_vector(), ParseReference(arguments->av));
    }
    request.set_send_depth(arguments->send_depth);
    request.set_receive_depth(arguments->receive_depth);
    if (arguments->qkey) request.set_qkey(*arguments->qkey);
    return absl::OkStatus();
  };
  constexpr char kDepthHelp[] = "Rounded up to a power of two (default: 256)";
  const Command create = AddCreate(qp, context, &Resources::CreateQueuePair, fill);
  create.Text("--pd", arguments->pd, kPdHelp).Required();
  create.Text("--cq", arguments->cq, "The completion queue; it must hold both depths").Required();
  create.Text("--av", arguments->av, "The address vector; without one it sends only through --ah");
  create.Size("--send-depth", arguments->send_depth, kDepthHelp, kPositive);
  create.Size("--receive-depth,--recv-depth", arguments->receive_depth, kDepthHelp, kPositive);
  create.Number("--qkey", arguments->qkey, "Default: 0x11111111");
  AddList(qp, context, &Resources::ListQueuePairs,
          {"name", "handle", "gid", "qpn", "send_depth", "receive_depth", "owner", "failure"});
  AddShowAndDelete(qp, context, &Resources::GetQueuePair, &Resources::DeleteQueuePair);
  AddQueuePairWork(qp, context);
}

struct HandleArguments {
  absl::StatusOr<Address> Destination() const {
    if (gid.empty() && !lid) {
      return UsageError("the destination is missing; give --gid, or on InfiniBand --lid");
    }
    Address address;
    if (!gid.empty()) {
      RDMAD_ASSIGN_OR_RETURN(address, ParseLabelledAddress(gid));
    }
    address.lid = lid.value_or(address.lid);
    if (protocol == "v1") address.protocol = Protocol::kRoceV1;
    if (protocol == "v2") address.protocol = Protocol::kRoceV2;
    if (protocol == "ib") address.protocol = Protocol::kInfiniBand;
    return address;
  }

  std::string pd;
  std::string gid;
  std::optional<uint16_t> lid;
  std::string protocol;
  RouteArguments route;
};

void AddAddressHandles(Command ah, const Context& context) {
  auto arguments = std::make_shared<HandleArguments>();
  const auto fill = [arguments](v1::CreateAddressHandleRequest& request) -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(const Address destination, arguments->Destination());
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_protection_domain(), ParseReference(arguments->pd));
    *request.mutable_destination() = ToMessage(destination);
    *request.mutable_options() = arguments->route.ToMessage();
    return absl::OkStatus();
  };
  const Command create = AddCreate(ah, context, &Resources::CreateAddressHandle, fill);
  create.Text("--pd", arguments->pd, kPdHelp).Required();
  create.Text("--gid", arguments->gid, "The destination, in any form that `address parse` reads");
  create.Number("--lid", arguments->lid, "The destination's LID; InfiniBand only");
  create.Choice("--protocol", arguments->protocol, {"v1", "v2", "ib"},
                "The destination's RoCE version, or InfiniBand (default: the port's best)");
  arguments->route.AddTo(create);
  AddList(ah, context, &Resources::ListAddressHandles,
          {"name", "handle", "protection_domain", "gid", "source_gid", "flow_label",
           "udp_source_port", "traffic_class", "owner"});
  AddShowAndDelete(ah, context, &Resources::GetAddressHandle, &Resources::DeleteAddressHandle);
}

void AddAddressVectors(Command av, const Context& context) {
  struct Arguments {
    std::string pd;
    std::string group;
    RouteArguments route;
  };
  auto arguments = std::make_shared<Arguments>();
  const auto fill = [arguments](v1::CreateAddressVectorRequest& request) -> absl::Status {
    RDMAD_ASSIGN_OR_RETURN(*request.mutable_protection_domain(), ParseReference(arguments->pd));
    request.set_follow_group(arguments->group);
    *request.mutable_options() = arguments->route.ToMessage();
    return arguments->group.empty() ? absl::OkStatus()
                                    : ValidateName("group name", arguments->group);
  };
  const Command create = AddCreate(av, context, &Resources::CreateAddressVector, fill);
  create.Text("--pd", arguments->pd, kPdHelp).Required();
  create.Text("--follow", arguments->group, "Keep an entry for each member of this group");
  arguments->route.AddTo(create);
  AddList(av, context, &Resources::ListAddressVectors,
          {"name", "handle", "protection_domain", "group", "size", "owner"});
  AddShowAndDelete(av, context, &Resources::GetAddressVector, &Resources::DeleteAddressVector);
  AddEntryCommands(av, context);
}

}  // namespace

void AddResourceCommands(Command root, const Context& context) {
  AddProtectionDomains(root.Add("pd", "Protection domains"), context);
  AddMemoryRegions(root.Add("mr", "Memory regions"), context);
  AddCompletionQueues(root.Add("cq", "Completion queues"), context);
  AddQueuePairs(root.Add("qp", "UD queue pairs"), context);
  AddAddressHandles(root.Add("ah", "Address handles"), context);
  AddAddressVectors(root.Add("av", "Address vectors, and their entries"), context);
}

}  // namespace rdmad::cli
