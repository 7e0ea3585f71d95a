#pragma once

#include <list>
#include <map>
#include <memory>

#include "dataplane/transport/types.h"
#include "server/ports/ports.h"
#include "server/routing/entries.h"

namespace rdmad::resources {

// What fills a table from a group.
class GroupSource {
 public:
  virtual ~GroupSource() = default;
  // Gives the table the whole group again. It must not wait.
  virtual void Resend() = 0;
};

struct GroupUpdate {
  bool snapshot = false;
  std::vector<MemberChange> changes;
};

// The entries of an address vector. The SDK endpoints of one user that follow one group share a
// table, here and in each engine, so a member costs the same however many of them there are.
struct AddressTable {
  uint64_t id = 0;
  std::string group;
  std::string owner;                                 // As in Account::Identity.
  std::shared_ptr<device::ProtectionDomain> domain;  // For datagrams' address handles.
  std::vector<const Port*> ports;  // The domain's first; only messages have others.
  bool takes_all_ports = false;    // Also those that come later.
  RouteOptions options;
  Entries entries;
  transport::GroupTags group_tags;
  std::shared_ptr<GroupSource> source;

  // The router's own.
  std::map<size_t, size_t> queue_pairs_by_engine;  // These engines hold a copy.
  bool carries_messages = false;
  std::list<GroupUpdate> updates;  // The first waits for the engines to answer.
};

}  // namespace rdmad::resources
