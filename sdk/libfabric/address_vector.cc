#include "sdk/libfabric/address_vector.h"

#include <cstring>

#include "sdk/core/explain.h"
#include "sdk/libfabric/errors.h"

namespace rdmad::libfabric {
namespace {

// The application's array need not be aligned.
rdmad_address AddressAt(const void* addresses, size_t index) {
  rdmad_address address;
  std::memcpy(&address, static_cast<const std::byte*>(addresses) + index * sizeof address,
              sizeof address);
  return address;
}

}  // namespace

bool CopyAddress(const rdmad_address& address, void* to, size_t& size) {
  if (size != 0) std::memcpy(to, &address, std::min(size, sizeof address));
  return std::exchange(size, sizeof address) >= sizeof address;
}

int AddressVector::Open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector,
                        void* context) {
  if (attributes == nullptr || attributes->type > FI_AV_TABLE) return -FI_EINVAL;
  if (attributes->name != nullptr || attributes->rx_ctx_bits != 0 ||
      (attributes->flags & ~FI_SYMMETRIC) != 0)
    return Fail(FI_ENOSYS, "an address vector has no name, receive contexts, events or user ids");
  if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
  *vector = new AddressVector(Domain::Of(domain), context);
  return 0;
}

AddressVector::AddressVector(Domain& domain, void* context)
    : Object(FI_CLASS_AV, context), domain_(domain) {
  static fi_ops_av operations{.size = sizeof(fi_ops_av),
                              .insert = kSlot<&AddressVector::Insert>,
                              .insertsvc = kUnsupported,
                              .insertsym = kUnsupported,
                              .remove = kSlot<&AddressVector::Remove>,
                              .lookup = kSlot<&AddressVector::Lookup>,
                              .straddr = kSlot<&AddressVector::ToText>,
                              .av_set = kUnsupported};
  ops = &operations;
}

int AddressVector::NoSuchEntry(fi_addr_t index) {
  return Fail(FI_EINVAL, "the address vector has no entry " + std::to_string(index) +
                             "; give one from fi_av_insert");
}

fi_addr_t AddressVector::IndexOf(uint64_t incarnation) const {
  const auto found = by_incarnation_.lower_bound({incarnation, 0});
  return found != by_incarnation_.end() && found->first == incarnation ? found->second
                                                                       : FI_ADDR_NOTAVAIL;
}

int AddressVector::Insert(const void* addresses, size_t count, fi_addr_t* indexes, uint64_t flags,
                          void* context) {
  if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) return -FI_EBADFLAGS;
  const Domain::Lock lock = domain_->Acquire();
  int inserted = 0;
  for (size_t i = 0; i < count; ++i) {
    const fi_addr_t index = Add(AddressAt(addresses, i));
    if (index != FI_ADDR_NOTAVAIL) ++inserted;
    if (indexes != nullptr) indexes[i] = index;
    if ((flags & FI_SYNC_ERR) != 0)
      static_cast<int*>(context)[i] = index != FI_ADDR_NOTAVAIL ? 0 : FI_EINVAL;
  }
  return inserted;
}

fi_addr_t AddressVector::Add(const rdmad_address& address) {
  if (address.incarnation == 0 || address.qpn == 0 || std::ranges::max(address.reserved) != 0) {
    Fail(FI_EINVAL,
         "that is not the address of an endpoint of rdmad; give all 48 bytes from fi_getname");
    return FI_ADDR_NOTAVAIL;
  }
  const fi_addr_t index = free_.empty() ? addresses_.size() : free_.extract(free_.begin()).value();
  addresses_.resize(std::max<size_t>(addresses_.size(), index + 1));
  addresses_[index] = address;
  by_incarnation_.emplace(address.incarnation, index);
  return index;
}

int AddressVector::Remove(fi_addr_t* indexes, size_t count, uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  const Domain::Lock lock = domain_->Acquire();
  for (const fi_addr_t index : std::span(indexes, count)) {
    if (Find(index) == nullptr) return NoSuchEntry(index);
    by_incarnation_.erase({std::exchange(addresses_[index].incarnation, 0), index});
    free_.insert(index);
  }
  return 0;
}

int AddressVector::Lookup(fi_addr_t index, void* address, size_t* size) {
  const Domain::Lock lock = domain_->Acquire();
  if (Find(index) == nullptr) return NoSuchEntry(index);
  CopyAddress(*Find(index), address, *size);
  return 0;
}

const char* AddressVector::ToText(const void* address, char* buffer, size_t* size) {
  const std::string text = core::ToText(AddressAt(address, 0));
  std::snprintf(buffer, *size, "%s", text.c_str());
  *size = text.size() + 1;
  return buffer;
}

}  // namespace rdmad::libfabric
