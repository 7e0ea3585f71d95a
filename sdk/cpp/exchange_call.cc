#include "sdk/cpp/exchange_call.h"

#include <algorithm>
#include <utility>

namespace rdmad::sdk {

ExchangeCall::ExchangeCall(const Client& client, v1::OpenEndpointRequest open, Listener listener)
    : stub_(v1::Messages::NewStub(client.channel())),
      context_(client.NewContext(kNoDeadline)),
      listener_(std::move(listener)),
      reader_(&ExchangeCall::Run, this, std::move(open)) {}

ExchangeCall::~ExchangeCall() {
  context_->TryCancel();
  reader_.join();
}

void ExchangeCall::Send(v1::Peer peer, std::string data) {
  const std::lock_guard lock(mutex_);
  messages_.push_back({std::move(peer), std::move(data)});
  changed_.notify_one();
}

void ExchangeCall::AddCredit(uint32_t messages) {
  const std::lock_guard lock(mutex_);
  credits_ += messages;
  changed_.notify_one();
}

void ExchangeCall::Confirm(uint32_t messages) {
  const std::lock_guard lock(mutex_);
  confirms_ += messages;
  changed_.notify_one();
}

void ExchangeCall::Close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  changed_.notify_one();
}

void ExchangeCall::Run(v1::OpenEndpointRequest open) {
  const std::unique_ptr<Stream> stream = stub_->Exchange(context_.get());
  std::thread writer([&] {
    v1::ExchangeRequest request;
    *request.mutable_open() = std::move(open);
    while (stream->Write(request) && AwaitRequest(request)) {
    }
    stream->WritesDone();
  });
  for (v1::ExchangeResponse response; stream->Read(&response);) listener_.on_response(response);
  Close();
  writer.join();
  listener_.on_end(stream->Finish());
}

bool ExchangeCall::AwaitRequest(v1::ExchangeRequest& request) {
  constexpr size_t kPieceBytes = 1 << 20;
  request.Clear();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return closed_ || confirms_ || credits_ || !messages_.empty(); });
  if (confirms_ != 0) {
    request.set_confirm(std::exchange(confirms_, 0));
  } else if (credits_ != 0) {
    request.set_credit(std::exchange(credits_, 0));
  } else if (!messages_.empty()) {
    Queued& message = messages_.front();
    v1::Piece& piece = *request.mutable_piece();
    if (message.written == 0) {
      *piece.mutable_peer() = std::move(message.peer);
      piece.set_size(message.data.size());
    }
    piece.set_data(message.data.substr(message.written, kPieceBytes));
    message.written += piece.data().size();
    if (message.written == message.data.size()) messages_.pop_front();
  }
  return request.kind_case() != v1::ExchangeRequest::KIND_NOT_SET;
}

}  // namespace rdmad::sdk
