#pragma once

#include <set>
#include <vector>

#include "rdmad/rdmad.h"
#include "sdk/libfabric/domain.h"

namespace rdmad::libfabric {

// For fi_getname and fi_av_lookup. `size` goes in as the room, and comes out as what is needed.
// False if it has been cut short.
bool CopyAddress(const rdmad_address& address, void* to, size_t& size);

// An fi_addr_t is an index, which serves as FI_AV_TABLE and as FI_AV_MAP. The daemon hears of a
// peer only when the first message goes to it.
class AddressVector final : public Object<AddressVector, fid_av> {
 public:
  static int Open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context);

  Domain& domain() const { return *domain_; }
  // These two need the domain's lock. The first is null if there is none.
  const rdmad_address* Find(fi_addr_t index) const {
    return index < addresses_.size() && addresses_[index].incarnation != 0 ? &addresses_[index]
                                                                           : nullptr;
  }
  fi_addr_t IndexOf(uint64_t incarnation) const;
  // The error for an index that Find does not know.
  static int NoSuchEntry(fi_addr_t index);

 private:
  AddressVector(Domain& domain, void* context);

  int Insert(const void* addresses, size_t count, fi_addr_t* indexes, uint64_t flags,
             void* context);
  fi_addr_t Add(const rdmad_address& address);
  int Remove(fi_addr_t* indexes, size_t count, uint64_t flags);
  int Lookup(fi_addr_t index, void* address, size_t* size);
  const char* ToText(const void* address, char* buffer, size_t* size);

  const Domain::Use domain_;
  std::vector<rdmad_address> addresses_;
  std::set<fi_addr_t> free_;  // The lowest is used first.
  std::set<std::pair<uint64_t, fi_addr_t>> by_incarnation_;
};

}  // namespace rdmad::libfabric
