#include "sdk/libfabric/transfer_calls.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>

#include "sdk/libfabric/endpoint.h"

namespace rdmad::libfabric {
namespace {

// Each call of fi_tagged(3) is that of fi_msg(3) with one or two more arguments. `Tag` is the tag,
// and for a receive the bits to ignore; or nothing.
template <typename... Tag>
struct Calls {
  static constexpr uint64_t kKind = sizeof...(Tag) != 0 ? FI_TAGGED : FI_MSG;

  static fi_msg_tagged Message(const iovec* parts, size_t count, fi_addr_t peer, Tag... tag,
                               void* context, uint64_t data = 0) {
    fi_msg_tagged message{parts, nullptr, count, peer, tag...};
    message.context = context;
    message.data = data;
    return message;
  }

  static ssize_t ReceiveParts(fid_ep* endpoint, const iovec* parts, void** /*descriptors*/,
                              size_t count, fi_addr_t from, Tag... tag, void* context) {
    Endpoint& self = Endpoint::Of(endpoint);
    const uint64_t defaults = self.receive_flags() & ~(kKind == FI_TAGGED ? FI_MULTI_RECV : 0);
    return self.Receive(Message(parts, count, from, tag..., context), kKind | defaults);
  }
  static ssize_t Receive(fid_ep* endpoint, void* buffer, size_t size, void* /*descriptor*/,
                         fi_addr_t from, Tag... tag, void* context) {
    const iovec whole{buffer, size};
    return ReceiveParts(endpoint, &whole, nullptr, 1, from, tag..., context);
  }

  static ssize_t SendParts(fid_ep* endpoint, const iovec* parts, void** /*descriptors*/,
                           size_t count, fi_addr_t to, Tag... tag, void* context) {
    Endpoint& self = Endpoint::Of(endpoint);
    return self.Send(Message(parts, count, to, tag..., context),
                     kKind | (self.send_flags() & ~FI_REMOTE_CQ_DATA));
  }
  static ssize_t Send(fid_ep* endpoint, const void* buffer, size_t size, void* /*descriptor*/,
                      fi_addr_t to, Tag... tag, void* context) {
    const iovec whole{const_cast<void*>(buffer), size};
    return SendParts(endpoint, &whole, nullptr, 1, to, tag..., context);
  }
  static ssize_t SendWithData(fid_ep* endpoint, const void* buffer, size_t size,
                              void* /*descriptor*/, uint64_t data, fi_addr_t to, Tag... tag,
                              void* context) {
    Endpoint& self = Endpoint::Of(endpoint);
    const iovec whole{const_cast<void*>(buffer), size};
    return self.Send(Message(&whole, 1, to, tag..., context, data),
                     kKind | self.send_flags() | FI_REMOTE_CQ_DATA);
  }
  template <uint64_t Flags = FI_REMOTE_CQ_DATA>
  static ssize_t InjectWithData(fid_ep* endpoint, const void* buffer, size_t size, uint64_t data,
                                fi_addr_t to, Tag... tag) {
    const iovec whole{const_cast<void*>(buffer), size};
    return Endpoint::Of(endpoint).Send(Message(&whole, 1, to, tag..., nullptr, data),
                                       kKind | FI_INJECT | Flags, /*reported=*/false);
  }
  static ssize_t Inject(fid_ep* endpoint, const void* buffer, size_t size, fi_addr_t to,
                        Tag... tag) {
    return InjectWithData<0>(endpoint, buffer, size, 0, to, tag...);
  }
};
using Untagged = Calls<>;
using TaggedSends = Calls<uint64_t>;
using TaggedReceives = Calls<uint64_t, uint64_t>;

fi_msg_tagged WithNoTag(const fi_msg& message) {
  return Untagged::Message(message.msg_iov, message.iov_count, message.addr, message.context,
                           message.data);
}

uint64_t OfKind(uint64_t kind, uint64_t flags) { return kind | (flags & ~(FI_MSG | FI_TAGGED)); }

fi_ops_msg message_calls{
    .size = sizeof(fi_ops_msg),
    .recv = Untagged::Receive,
    .recvv = Untagged::ReceiveParts,
    .recvmsg =
        [](fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
          return Endpoint::Of(endpoint).Receive(WithNoTag(*message), OfKind(FI_MSG, flags));
        },
    .send = Untagged::Send,
    .sendv = Untagged::SendParts,
    .sendmsg =
        [](fid_ep* endpoint, const fi_msg* message, uint64_t flags) {
          return Endpoint::Of(endpoint).Send(WithNoTag(*message), OfKind(FI_MSG, flags));
        },
    .inject = Untagged::Inject,
    .senddata = Untagged::SendWithData,
    .injectdata = Untagged::InjectWithData};

fi_ops_tagged tagged_calls{
    .size = sizeof(fi_ops_tagged),
    .recv = TaggedReceives::Receive,
    .recvv = TaggedReceives::ReceiveParts,
    .recvmsg =
        [](fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
          return Endpoint::Of(endpoint).Receive(*message, OfKind(FI_TAGGED, flags));
        },
    .send = TaggedSends::Send,
    .sendv = TaggedSends::SendParts,
    .sendmsg =
        [](fid_ep* endpoint, const fi_msg_tagged* message, uint64_t flags) {
          return Endpoint::Of(endpoint).Send(*message, OfKind(FI_TAGGED, flags));
        },
    .inject = TaggedSends::Inject,
    .senddata = TaggedSends::SendWithData,
    .injectdata = TaggedSends::InjectWithData};

// Such a table is its size, and then only functions.
template <typename Table, size_t... Slots>
constexpr Table Refusing(std::index_sequence<Slots...> /*slots*/) {
  return {sizeof(Table), (static_cast<void>(Slots), kUnsupported)...};
}
template <typename Table>
Table refusing = Refusing<Table>(std::make_index_sequence<sizeof(Table) / sizeof(void*) - 1>());

}  // namespace

void SetTransferCalls(fid_ep& endpoint) {
  endpoint.msg = &message_calls;
  endpoint.tagged = &tagged_calls;
  endpoint.rma = &refusing<fi_ops_rma>;
  endpoint.atomic = &refusing<fi_ops_atomic>;
  endpoint.collective = &refusing<fi_ops_collective>;
}

}  // namespace rdmad::libfabric
