#include "sdk/libfabric/completion_queue.h"

#include <array>
#include <cstring>

#include "sdk/libfabric/errors.h"

namespace rdmad::libfabric {

int CompletionQueue::Open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue,
                          void* context) {
  // By fi_cq_format.
  constexpr std::array kEntryBytes{sizeof(fi_cq_entry), sizeof(fi_cq_entry),
                                   sizeof(fi_cq_msg_entry), sizeof(fi_cq_data_entry),
                                   sizeof(fi_cq_tagged_entry)};
  if (attributes == nullptr || attributes->format >= kEntryBytes.size() ||
      (attributes->flags & ~FI_AFFINITY) != 0)
    return Fail(FI_EINVAL,
                "the completion queue's format or flags are unknown; give one of fi_cq(3)");
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
  std::unique_ptr<CompletionQueue> opened(
      new CompletionQueue(Domain::Of(domain), kEntryBytes[attributes->format], context));
  if (const int failure = opened->OpenWaitObject(attributes->wait_obj)) return failure;
  *queue = opened.release();
  return 0;
}

CompletionQueue::CompletionQueue(Domain& domain, size_t entry_bytes, void* context)
    : Object(FI_CLASS_CQ, context), Waitable(domain), entry_bytes_(entry_bytes) {
  static fi_ops_cq operations{
      .size = sizeof(fi_ops_cq),
      .read = [](fid_cq* queue, void* buffer,
                 size_t count) { return Of(queue).Read(buffer, count, nullptr); },
      .readfrom = kSlot<&CompletionQueue::Read>,
      .readerr = kSlot<&CompletionQueue::ReadError>,
      .sread =
          [](fid_cq* queue, void* buffer, size_t count, const void* threshold, int timeout_ms) {
            return Of(queue).WaitAndRead(buffer, count, nullptr, threshold, timeout_ms);
          },
      .sreadfrom = kSlot<&CompletionQueue::WaitAndRead>,
      .signal = kSlot<&CompletionQueue::Signal>,
      .strerror = kSlot<&CompletionQueue::ExplainError>};
  ops = &operations;
}

ssize_t CompletionQueue::Read(void* buffer, size_t count, fi_addr_t* sources) {
  Domain::Lock lock = domain().Acquire();
  if (entries_.empty() || count == 0) Poll(lock);
  return Take(buffer, count, sources);
}

// A threshold is only a hint, and libfabric lets a wait end before it.
ssize_t CompletionQueue::WaitAndRead(void* buffer, size_t count, fi_addr_t* sources,
                                     const void* /*threshold*/, int timeout_ms) {
  ssize_t result = -FI_EAGAIN;
  const int failure = Wait(timeout_ms, [&] {
    result = Take(buffer, count, sources);
    return result != -FI_EAGAIN || signalled_.exchange(false);
  });
  return failure == -FI_ETIMEDOUT || failure == 0 ? result : failure;
}

ssize_t CompletionQueue::Take(void* buffer, size_t count, fi_addr_t* sources) {
  if (entries_.empty()) return -FI_EAGAIN;
  if (entries_.front().error != 0) return -FI_EAVAIL;
  size_t taken = 0;
  for (; taken < count && !entries_.empty() && entries_.front().error == 0; ++taken) {
    std::memcpy(static_cast<std::byte*>(buffer) + taken * entry_bytes_, &entries_.front().fields,
                entry_bytes_);
    if (sources != nullptr) sources[taken] = entries_.front().source;
    entries_.pop_front();
  }
  return taken;
}

// The structure has grown at its end, and the application's may be the shorter one. Programs leave
// `err_data` uninitialised, so nothing is ever written there.
ssize_t CompletionQueue::ReadError(fi_cq_err_entry* error, uint64_t /*flags*/) {
  const Domain::Lock lock = domain().Acquire();
  if (entries_.empty() || entries_.front().error == 0) return -FI_EAGAIN;
  last_error_ = std::move(entries_.front());
  entries_.pop_front();
  std::memcpy(error, &last_error_.fields, sizeof last_error_.fields);
  error->olen = last_error_.cut_off;
  error->err = error->prov_errno = last_error_.error;
  if (domain().api_version() < FI_VERSION(1, 5) || std::exchange(error->err_data_size, 0) == 0)
    error->err_data = nullptr;
  return 1;
}

const char* CompletionQueue::ExplainError(int number, const void* /*data*/, char* buffer,
                                          size_t size) {
  const Domain::Lock lock = domain().Acquire();
  const bool has_reason = number == last_error_.error && last_error_.failure != nullptr;
  return GiveText(has_reason ? last_error_.failure->text.c_str() : fi_strerror(number), buffer,
                  size);
}

int CompletionQueue::Signal() {
  signalled_ = true;
  Wake();
  return 0;
}

}  // namespace rdmad::libfabric
