#include <functional>

#include "rdmad/v1/resources.grpc.pb.h"
#include "server/rpc/services.h"
#include "server/rpc/support/authenticator.h"
#include "server/rpc/support/convert.h"
#include "server/rpc/support/message_limit.h"
#include "server/rpc/support/paging.h"
#include "server/rpc/support/resource_convert.h"

namespace rdmad::rpc {
namespace {

using grpc::ServerContext;
using resources::Caller;

constexpr auto kToProto = [](const auto& info) { return ToProto(info); };

absl::StatusOr<resources::NewEntry> ReadItem(const v1::InsertAddressesRequest::Item& item) {
  RDMAD_ASSIGN_OR_RETURN(const Address address, item.has_text() ? ParseLabelledAddress(item.text())
                                                                : FromProto(item.address()));
  return resources::NewEntry{item.name(), address};
}

absl::StatusOr<resources::EntryKey> ReadItem(const v1::EntryKeysRequest::Key& key) {
  if (key.has_peer_id()) return resources::EntryKey(key.peer_id());
  if (key.has_sender()) return resources::EntryKey(resources::SenderId{key.sender()});
  if (key.has_name()) return resources::EntryKey(key.name());
  RDMAD_ASSIGN_OR_RETURN(const Address address, FromProto(key.address()));
  return resources::EntryKey(address);
}

class ResourcesService final : public v1::Resources::Service {
 public:
  ResourcesService(const Backends& backends, const Authenticator& authenticator)
      : resources_(backends.resources),
        endpoints_(backends.endpoints),
        authenticator_(authenticator) {}

// Get, List and Delete are the same for every kind.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define RDMAD_OBJECT_METHODS(Message, Type, field)                                             \
  grpc::Status Get##Message(ServerContext* context, const v1::ObjectRef* ref,                  \
                            v1::Message* response) override {                                  \
    return Reply(context, response, [&](const Caller& caller) {                                \
      return resources_.objects().Get<resources::Type>(caller, FromProto(*ref));               \
    });                                                                                        \
  }                                                                                            \
  grpc::Status List##Message##s(ServerContext* context, const v1::ListRequest* request,        \
                                v1::List##Message##sResponse* response) override {             \
    return List<resources::Type>(context, *request, *response, *response->mutable_##field());  \
  }                                                                                            \
  grpc::Status Delete##Message(ServerContext* context, const v1::ObjectRef* ref, v1::Deleted*) \
      override {                                                                               \
    return authenticator_.Serve(*context, [&](const Caller& caller) {                          \
      return resources_.objects().Delete(caller, resources::Type::kKind, FromProto(*ref));     \
    });                                                                                        \
  }
  // NOLINTEND(bugprone-macro-parentheses)

  RDMAD_OBJECT_METHODS(ProtectionDomain, Domain, protection_domains)
  RDMAD_OBJECT_METHODS(MemoryRegion, Region, memory_regions)
  RDMAD_OBJECT_METHODS(CompletionQueue, CompletionQueue, completion_queues)
  RDMAD_OBJECT_METHODS(QueuePair, QueuePair, queue_pairs)
  RDMAD_OBJECT_METHODS(AddressHandle, AddressHandle, address_handles)
  RDMAD_OBJECT_METHODS(AddressVector, Vector, address_vectors)
#undef RDMAD_OBJECT_METHODS

  grpc::Status CreateProtectionDomain(ServerContext* context,
                                      const v1::CreateProtectionDomainRequest* request,
                                      v1::ProtectionDomain* response) override {
    return Reply(context, response, [&](const Caller& caller) {
      return resources_.memory().CreateDomain(caller, request->name(), request->device());
    });
  }

  grpc::Status CreateMemoryRegion(ServerContext* context,
                                  const v1::CreateMemoryRegionRequest* request,
                                  v1::MemoryRegion* response) override {
    return Reply(context, response, [&](const Caller& caller) {
      return resources_.memory().CreateRegion(
          caller, request->name(), FromProto(request->protection_domain()), request->size());
    });
  }

  grpc::Status CreateCompletionQueue(ServerContext* context,
                                     const v1::CreateCompletionQueueRequest* request,
                                     v1::CompletionQueue* response) override {
    resources::CompletionQueueRequest wanted{request->name(), request->device(), request->depth()};
    if (request->has_completion_vector()) wanted.completion_vector = request->completion_vector();
    return Reply(context, response, [&](const Caller& caller) {
      return resources_.queues().CreateCompletionQueue(caller, wanted);
    });
  }

  grpc::Status CreateQueuePair(ServerContext* context, const v1::CreateQueuePairRequest* request,
                               v1::QueuePair* response) override {
    return Reply(context, response, [&](const Caller& caller) {
      return resources_.queues().CreateQueuePair(
          caller, {.name = request->name(),
                   .domain = FromProto(request->protection_domain()),
                   .completion_queue = FromProto(request->completion_queue()),
                   .vector = FromProto(request->address_vector()),
                   .send_depth = request->send_depth(),
                   .receive_depth = request->receive_depth(),
                   .qkey = request->has_qkey() ? request->qkey() : kDefaultQkey});
    });
  }

  grpc::Status CreateAddressHandle(ServerContext* context,
                                   const v1::CreateAddressHandleRequest* request,
                                   v1::AddressHandle* response) override {
    return Reply(context, response,
                 [&](const Caller& caller) -> absl::StatusOr<resources::AddressHandleInfo> {
                   RDMAD_ASSIGN_OR_RETURN(const Address peer, FromProto(request->destination()));
                   return resources_.addresses().CreateAddressHandle(
                       caller, request->name(), FromProto(request->protection_domain()), peer,
                       FromProto(request->options()));
                 });
  }

  grpc::Status CreateAddressVector(ServerContext* context,
                                   const v1::CreateAddressVectorRequest* request,
                                   v1::AddressVector* response) override {
    return authenticator_.ServeWithPrincipal(
        *context, [&](const Caller& caller, const access::Principal& who) {
          const auto vector = endpoints_.CreateVector(
              caller, request->name(), FromProto(request->protection_domain()),
              request->follow_group(), FromProto(request->options()), who);
          if (vector.ok()) *response = ToProto(*vector);
          return vector.status();
        });
  }

  grpc::Status InsertAddresses(ServerContext* context, const v1::InsertAddressesRequest* request,
                               v1::EntryResults* response) override {
    return Batch(context, request->address_vector(), request->items(), *response,
                 &resources::Addresses::Insert);
  }

  grpc::Status RemoveAddresses(ServerContext* context, const v1::EntryKeysRequest* request,
                               v1::EntryResults* response) override {
    return Batch(context, request->address_vector(), request->keys(), *response,
                 &resources::Addresses::Remove);
  }

  grpc::Status LookupAddresses(ServerContext* context, const v1::EntryKeysRequest* request,
                               v1::EntryResults* response) override {
    return Batch(context, request->address_vector(), request->keys(), *response,
                 &resources::Addresses::Lookup);
  }

  grpc::Status ListAddresses(ServerContext* context, const v1::ListAddressesRequest* request,
                             v1::ListAddressesResponse* response) override {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const uint64_t after, PageStart(request->page_token()));
      const size_t size = PageSize(request->page_size());
      RDMAD_ASSIGN_OR_RETURN(const auto found,
                             resources_.addresses().ListEntries(
                                 caller, FromProto(request->address_vector()), after, size + 1));
      response->set_next_page_token(
          FillPage(found, size, *response->mutable_entries(), &resources::EntryInfo::id, kToProto));
      return absl::OkStatus();
    });
  }

 private:
  template <typename Message, typename Action>
  grpc::Status Reply(ServerContext* context, Message* response, Action action) {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const auto info, action(caller));
      *response = ToProto(info);
      return absl::OkStatus();
    });
  }

  template <typename Type, typename Response, typename Items>
  grpc::Status List(ServerContext* context, const v1::ListRequest& request, Response& response,
                    Items& items) {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_ASSIGN_OR_RETURN(const uint64_t after, PageStart(request.page_token()));
      const size_t size = PageSize(request.page_size());
      response.set_next_page_token(
          FillPage(resources_.objects().List<Type>(caller, after, size + 1), size, items,
                   &resources::Identity::handle, kToProto));
      return absl::OkStatus();
    });
  }

  // An item that cannot be read gets its own error; the others are applied in one call.
  template <typename Items, typename Input>
  grpc::Status Batch(ServerContext* context, const v1::ObjectRef& vector, const Items& items,
                     v1::EntryResults& response,
                     resources::EntryResults (resources::Addresses::*apply)(
                         const Caller&, const resources::Ref&, std::span<const Input>)) {
    return authenticator_.Serve(*context, [&](const Caller& caller) -> absl::Status {
      RDMAD_RETURN_IF_ERROR(CheckBatchSize(items.size()));
      std::vector<Input> inputs;
      std::vector<v1::EntryResults::Result*> places;
      for (const auto& item : items) {
        absl::StatusOr<Input> input = ReadItem(item);
        v1::EntryResults::Result* place = response.add_results();
        *place->mutable_status() = ToProto(input.status());
        if (!input.ok()) continue;
        inputs.push_back(*std::move(input));
        places.push_back(place);
      }
      // GCC 12's UBSan miscompiles `.*` on a member here.
      RDMAD_ASSIGN_OR_RETURN(const auto results, std::invoke(apply, resources_.addresses(), caller,
                                                             FromProto(vector), inputs));
      for (size_t i = 0; i < results.size(); ++i) {
        *places[i]->mutable_status() = ToProto(results[i].status());
        if (results[i].ok()) *places[i]->mutable_entry() = ToProto(*results[i]);
      }
      FitInOneMessage(response, [](v1::EntryResults::Result& result) {
        return result.has_entry() ? result.mutable_entry()->mutable_problem()
                                  : result.mutable_status()->mutable_message();
      });
      return absl::OkStatus();
    });
  }

  resources::Resources& resources_;
  endpoints::Endpoints& endpoints_;
  const Authenticator& authenticator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeResourcesService(const Backends& backends,
                                                    const Authenticator& authenticator) {
  return std::make_unique<ResourcesService>(backends, authenticator);
}

}  // namespace rdmad::rpc
