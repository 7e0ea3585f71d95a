#pragma once

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/directory/directory.h"
#include "server/directory/etcd/reader.h"

namespace rdmad::etcd {

// A watched group as of the last event, from which departures get their members. etcd could send
// those (prev_kv), but it then makes a read for each event and watcher, and each read copies its
// last transaction: the end of a lease of 100,000 members takes over a minute to arrive.
class Mirror {
 public:
  Mirror(Reader& reader, std::string marker) : reader_(reader), marker_(std::move(marker)) {}

  void Load(const wire::KeyValue& stored);
  std::vector<directory::Change> Snapshot() const;

  // Events come in etcd's order.
  void Apply(const wire::Event& event, std::vector<directory::Change>& changes);

 private:
  struct ByName {
    using is_transparent = void;
    static std::string_view Name(const directory::Member& member) { return member.name; }
    static std::string_view Name(std::string_view name) { return name; }
    bool operator()(const auto& a, const auto& b) const { return Name(a) < Name(b); }
  };

  Reader& reader_;
  const std::string marker_;
  int64_t marked_ = 0;  // The revision of the last Leave, which writes its marker first.
  std::set<directory::Member, ByName> members_;
};

}  // namespace rdmad::etcd
