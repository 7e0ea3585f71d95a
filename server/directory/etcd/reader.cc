#include "server/directory/etcd/reader.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace rdmad::etcd {
namespace {

constexpr size_t kMaxWarnings = 100;
// For each page etcd walks the index of the whole remaining range. With a bounded number of pages
// the time stays linear.
constexpr size_t kMaxPages = 16;

}  // namespace

absl::StatusOr<directory::Member> Reader::Read(const wire::KeyValue& stored) {
  const auto [group, name] = keys_.Split(stored.key());
  absl::StatusOr<directory::Member> member = DecodeRecord(group, name, stored.value());
  if (member.ok() && stored.lease() != 0) return member;

  const std::string cause(member.ok() ? "it has no lease" : member.status().message());
  const std::string message =
      absl::IsUnimplemented(member.status())
          ? absl::StrCat("etcd's key ", Quote(stored.key()), " holds a newer record (", cause,
                         "), which is left out; upgrade rdmad on this host")
          : absl::StrCat("etcd's key ", Quote(stored.key()), " holds a foreign record (", cause,
                         "), which is left out; remove it with `etcdctl del`, or give rdmad an "
                         "--etcd-prefix of its own");
  WarnOnce(stored.key(), message);
  return absl::FailedPreconditionError(message);
}

void Reader::WarnOnce(const std::string& subject, const std::string& message) {
  const std::lock_guard lock(mutex_);
  if (warned_.size() == kMaxWarnings) return;
  if (!warned_.insert(std::hash<std::string>()(subject)).second) return;
  spdlog::warn("{}{}", message,
               warned_.size() == kMaxWarnings ? " (no more of these will be logged)" : "");
}

Pager::Pager(const Keys& keys, const std::string& group, const std::string& after) {
  request_.set_key(After(keys.Member(group, after)));
  request_.set_range_end(keys.GroupEnd(group));
}

const wire::RangeRequest& Pager::Request(size_t wanted) {
  request_.set_limit(std::min(page_size_, wanted));
  return request_;
}

bool Pager::Advance(const wire::RangeResponse& page) {
  if (request_.revision() == 0) request_.set_revision(page.header().revision());
  if (!page.more() || page.kvs().empty()) return false;
  page_size_ = std::max(page_size_, static_cast<size_t>(page.count()) / kMaxPages);
  request_.set_key(After(page.kvs().rbegin()->key()));
  return true;
}

}  // namespace rdmad::etcd
