#include "server/directory/etcd/transactions.h"

#include <utility>

namespace rdmad::etcd {
namespace {

constexpr size_t kListLength = 32;
constexpr size_t kFullOperations = kListLength * kListLength;
constexpr size_t kFullBytes = 1 << 20;  // etcd takes 1.5 MiB, and one operation is under 32 KiB.

wire::Compare& AddCompare(wire::TxnRequest& txn, const std::string& key,
                          wire::Compare::Target target) {
  wire::Compare& compare = *txn.add_compare();
  compare.set_key(key);
  compare.set_target(target);
  return compare;
}

}  // namespace

wire::Operation GetKey(const std::string& key) {
  wire::Operation operation;
  operation.mutable_range()->set_key(key);
  return operation;
}

wire::Operation PutKey(const std::string& key, const std::string& value, uint64_t lease) {
  wire::Operation operation;
  operation.mutable_put()->set_key(key);
  operation.mutable_put()->set_value(value);
  operation.mutable_put()->set_lease(lease);
  return operation;
}

wire::Operation DeleteKey(const std::string& key) {
  wire::Operation operation;
  operation.mutable_remove()->set_key(key);
  return operation;
}

wire::Operation CreateKey(const std::string& key, const std::string& value, uint64_t lease,
                          directory::Takeover takeover) {
  wire::Operation operation;
  wire::TxnRequest* txn = operation.mutable_txn();
  AddCompare(*txn, key, wire::Compare::CREATE).set_create_revision(0);
  *txn->add_success() = PutKey(key, value, lease);
  if (takeover == directory::Takeover::kIfEqual) {
    txn = txn->add_failure()->mutable_txn();
    AddCompare(*txn, key, wire::Compare::VALUE).set_value(value);
    wire::Compare& leased = AddCompare(*txn, key, wire::Compare::LEASE);
    leased.set_result(wire::Compare::NOT_EQUAL);
    leased.set_lease(0);
    *txn->add_success() = PutKey(key, value, lease);
  }
  if (takeover == directory::Takeover::kIfOwn) {
    txn = txn->add_failure()->mutable_txn();
    AddCompare(*txn, key, wire::Compare::LEASE).set_lease(lease);
    *txn->add_success() = PutKey(key, value, lease);
  }
  *txn->add_failure() = GetKey(key);
  return operation;
}

wire::Operation DeleteIfStill(const wire::KeyValue& stored) {
  wire::Operation operation;
  wire::TxnRequest& txn = *operation.mutable_txn();
  AddCompare(txn, stored.key(), wire::Compare::CREATE)
      .set_create_revision(stored.create_revision());
  AddCompare(txn, stored.key(), wire::Compare::LEASE).set_lease(stored.lease());
  *txn.add_success() = DeleteKey(stored.key());
  return operation;
}

const wire::KeyValue* Found(const wire::Outcome& outcome) {
  if (!outcome.txn().outcomes().empty()) return Found(outcome.txn().outcomes(0));
  return outcome.range().kvs().empty() ? nullptr : &outcome.range().kvs(0);
}

void Batch::Add(wire::Operation operation) {
  bytes_ += operation.ByteSizeLong();
  operations_.push_back(std::move(operation));
}

bool Batch::full() const { return size() >= kFullOperations || bytes_ >= kFullBytes; }

bool Batch::nested() const { return size() > kListLength; }

wire::TxnRequest Batch::Pack() {
  wire::TxnRequest request;
  wire::TxnRequest* list = &request;
  for (size_t i = 0; i < size(); ++i) {
    if (nested() && i % kListLength == 0) list = request.add_success()->mutable_txn();
    *list->add_success() = std::move(operations_[i]);
  }
  return request;
}

absl::StatusOr<std::vector<const wire::Outcome*>> Batch::Unpack(
    const wire::TxnResponse& response) const {
  std::vector<const wire::Outcome*> outcomes;
  for (const wire::Outcome& outer : response.outcomes()) {
    if (nested()) {
      for (const wire::Outcome& inner : outer.txn().outcomes()) outcomes.push_back(&inner);
    } else {
      outcomes.push_back(&outer);
    }
  }
  if (outcomes.size() == size()) return outcomes;
  return absl::UnavailableError("etcd did not answer for every member; use etcd 3.4 or later");
}

}  // namespace rdmad::etcd
