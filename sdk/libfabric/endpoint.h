#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include "sdk/core/async/async_endpoint.h"
#include "sdk/libfabric/address_vector.h"
#include "sdk/libfabric/completion_queue.h"
#include "sdk/libfabric/counter.h"
#include "sdk/libfabric/errors.h"

namespace rdmad::libfabric {

// An FI_EP_RDM endpoint. It turns libfabric's calls into the core's operations, and the core's
// completions into entries and counts.
class Endpoint final : public Object<Endpoint, fid_ep> {
 public:
  static int Open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context);
  ~Endpoint();

  int Bind(fid_t other, uint64_t flags);
  int Control(int command, void* argument);

  // All the forms of sending and receiving come to these two. `flags` has FI_MSG or FI_TAGGED. An
  // inject, which never has an entry, is not `reported`.
  ssize_t Send(const fi_msg_tagged& message, uint64_t flags, bool reported = true);
  ssize_t Receive(const fi_msg_tagged& message, uint64_t flags);
  uint64_t send_flags() const { return sends_.default_flags; }
  uint64_t receive_flags() const { return receives_.default_flags; }

  // Needs the domain's lock. False if nothing has happened.
  bool Poll();
  core::AsyncEndpoint& core() { return *core_; }

 private:
  // Where the completions of one direction go.
  struct Side {
    // The flags of an operation's completion. FI_COMPLETION stands for wanting an entry.
    uint64_t Label(uint64_t flags) const {
      return (flags & (FI_MSG | FI_TAGGED | FI_COMPLETION)) | (selective ? 0 : FI_COMPLETION);
    }

    CompletionQueue::Use queue;
    Counter::Use counter;
    bool selective = false;
    uint64_t default_flags = 0;
  };

  Endpoint(Domain& domain, const fi_info& info, std::shared_ptr<core::AsyncEndpoint> core,
           void* context);

  template <typename Target>
  int BindSides(Target& target, typename Target::Use Side::*use, uint64_t flags);
  int Enable();
  int GetName(void* address, size_t* size);
  int GetOption(int level, int name, void* value, size_t* size);
  int SetOption(int level, int name, const void* value, size_t size);
  ssize_t Cancel(void* context);

  int CheckPost(const fi_msg_tagged& message, uint64_t flags) const;
  void Report(core::Completion& completion);

  const Domain::Use domain_;
  const uint64_t caps_;
  const std::shared_ptr<core::AsyncEndpoint> core_;
  AddressVector::Use addresses_;
  Side sends_;
  Side receives_;
  size_t least_room_;  // FI_OPT_MIN_MULTI_RECV.
  bool enabled_ = false;
  uint32_t sends_since_poll_ = 0;
  core::Completions completions_;  // Empty between polls.
  std::shared_ptr<const core::Error> last_logged_;
};

}  // namespace rdmad::libfabric
