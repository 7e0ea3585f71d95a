#pragma once

#include <memory>
#include <optional>

#include "rdmad/endpoint.h"

namespace rdmad::sdk {

// One opening of an Endpoint, whose calls these are. Destroying it abandons outstanding sends.
class Carrier {
 public:
  struct Outgoing {
    const Peer& peer;
    size_t size;
    Endpoint::Fill fill;
    std::optional<Deadline> deadline;
    bool wait;  // For the outcome, as Send does.
  };

  virtual ~Carrier() = default;

  virtual absl::Status Transmit(const Outgoing& outgoing) = 0;
  virtual absl::Status Flush(std::optional<Deadline> deadline) = 0;
  // The last call: lingers despite interrupts, and gives the failures that have not been reported.
  virtual absl::Status Finish() = 0;

  virtual absl::StatusOr<MessageView> ReceiveInPlace(Deadline deadline) = 0;
  // Gives back the memory of the last ReceiveInPlace.
  virtual void ReleaseView() = 0;
  virtual absl::Status Confirm() = 0;

  virtual absl::StatusOr<uint32_t> MtuTowards(std::string_view name) = 0;
  virtual SendTotals totals() const = 0;
  virtual uint64_t arriving_bytes() const = 0;
  virtual int descriptor() const = 0;
  virtual void Interrupt() noexcept = 0;
  virtual const v1::Endpoint& description() const = 0;
};

class LocalCarrier : public Carrier {
 public:
  int descriptor() const final { return raw_->wake_descriptor(); }
  void Interrupt() noexcept final { raw_->Interrupt(); }
  const v1::Endpoint& description() const final { return raw_->description(); }

  RawEndpoint& raw() const { return *raw_; }

 protected:
  explicit LocalCarrier(std::unique_ptr<RawEndpoint> raw) : raw_(std::move(raw)) {}

 private:
  std::unique_ptr<RawEndpoint> raw_;
};

}  // namespace rdmad::sdk
