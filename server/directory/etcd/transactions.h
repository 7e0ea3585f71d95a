// The pieces of etcd's transactions, and how many members fit in one.
#pragma once

#include <string>
#include <vector>

#include "server/directory/backend.h"
#include "server/directory/etcd/wire.pb.h"

namespace rdmad::etcd {

wire::Operation GetKey(const std::string& key);
wire::Operation PutKey(const std::string& key, const std::string& value, uint64_t lease);
wire::Operation DeleteKey(const std::string& key);

// If the key stays as it was, the outcome is what it holds; see Found.
wire::Operation CreateKey(const std::string& key, const std::string& value, uint64_t lease,
                          directory::Takeover takeover);
// Does nothing if the key has since been made anew, or moved to another lease.
wire::Operation DeleteIfStill(const wire::KeyValue& stored);

// What the Get in an operation found, or null if it found nothing or did not run.
const wire::KeyValue* Found(const wire::Outcome& outcome);

// Operations on distinct keys, applied in order and at one revision. etcd allows 128 in a list, but
// counts nested lists by depth and not in total, so this takes a thousand.
class Batch {
 public:
  void Add(wire::Operation operation);
  bool full() const;
  size_t size() const { return operations_.size(); }

  // Call it once.
  wire::TxnRequest Pack();
  // One for each operation, unless the response is not etcd's.
  absl::StatusOr<std::vector<const wire::Outcome*>> Unpack(const wire::TxnResponse& response) const;

 private:
  bool nested() const;

  std::vector<wire::Operation> operations_;
  size_t bytes_ = 0;
};

}  // namespace rdmad::etcd
