// RDMAD_FUZZ_TARGET chooses the parser. `./dev fuzz` runs each.
#include <map>
#include <string>

#include "common/address/address_list.h"
#include "common/address/gid_table_text.h"
#include "sdk/core/token.h"
#include "server/rc/rc_signal.h"
#include "server/rpc/attach_request.h"
#include "tests/fuzz/targets.h"

namespace rdmad::fuzz {
namespace {

void RequirePrintable(const absl::Status& status) {
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7f; };
  Require(std::none_of(status.message().begin(), status.message().end(), is_control),
          "an error carries a control character of the input");
}

void FuzzAddresses(Input input) {
  const std::string_view text = input.Text();
  RequirePrintable(ParseAddressList(text, Names::kOptional).status());
  RequirePrintable(ParseAddressList(text, Names::kRequired).status());
  const absl::StatusOr<Address> address = ParseAddress(text);
  RequirePrintable(address.status());
  if (!address.ok()) return;
  const absl::StatusOr<Address> again = ParseAddress(ToString(*address));
  Require(again.ok() && ToString(*again) == ToString(*address), "an address does not read back");
}

void FuzzGidTables(Input input) {
  const auto tables = ParseGidTables(input.Text());
  RequirePrintable(tables.status());
  for (const GidTable& table : tables.value_or(std::vector<GidTable>())) {
    RequirePrintable(ChooseGid(table, {}).chosen.status());
  }
}

// Most inputs are given a good version and length, or few would get past those checks.
void FuzzAttach(Input input) {
  const std::span<const std::byte> given = input.Bytes();
  for (const size_t body : {size_t{0}, sizeof(rings::PeerRecord), sizeof(rings::OpenRequest)}) {
    std::vector<std::byte> bytes(given.begin(), given.end());
    RequirePrintable(rpc::ParseAttachRequest(bytes).status());
    bytes.resize(sizeof(rings::AttachRequest) + body);
    std::memcpy(bytes.data(), &rings::kVersion, sizeof rings::kVersion);
    const auto request = rpc::ParseAttachRequest(bytes);
    if (!request.ok()) continue;
    const bool opens = request->kind == rings::AttachKind::kOpen;
    const bool finds = request->kind == rings::AttachKind::kFindPeer ||
                       request->kind == rings::AttachKind::kAwaitPeer;
    Require(opens == (body == sizeof request->open) && finds == (body == sizeof request->peer),
            "an attach request passed with the wrong body");
    Require(request->open.blob.size == request->open.blob.view().size() &&
                request->peer.name.size == request->peer.name.view().size(),
            "an attach request passed with text that is cut short");
  }
}

void FuzzControl(Input input) {
  const std::span<const std::byte> bytes = input.Bytes();
  const auto signal = resources::RcSignal::Parse(bytes);
  Require(!signal || std::equal(bytes.begin(), bytes.end(), signal->bytes().begin(),
                                signal->bytes().end()),
          "a signal does not read back");
}

void FuzzTokens(Input input) {
  const std::span<const std::byte> given = Input(input).Bytes();
  if (const auto token = core::Token::Parse(given)) {
    const rdmad_token again = token->Bytes();
    Require(std::ranges::equal(given, std::as_bytes(std::span(again.bytes))),
            "a token does not read back");
  }
  // A fuzzer would seldom find a good checksum.
  const auto made = input.Get<core::Token>();
  rdmad_token token = made.Bytes();
  const std::span<std::byte> bytes = std::as_writable_bytes(std::span(token.bytes));
  Require(core::Token::Parse(bytes).has_value() == (made.incarnation != 0),
          "a token that was made cannot be parsed");
  const auto damage = input.Get<std::byte>();
  bytes[input.Get<uint8_t>() % bytes.size()] ^= damage;
  Require(damage == std::byte{0} || !core::Token::Parse(bytes), "a damaged token has passed");
}

}  // namespace
}  // namespace rdmad::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace fuzz = rdmad::fuzz;
  static const auto target = [] {
    const std::map<std::string, void (*)(fuzz::Input)> targets = {
        {"addresses", fuzz::FuzzAddresses},
        {"attach", fuzz::FuzzAttach},
        {"control", fuzz::FuzzControl},
        {"gid-tables", fuzz::FuzzGidTables},
        {"rings", fuzz::FuzzRings},
        {"roce", fuzz::FuzzRoce},
        {"transport", fuzz::FuzzTransport},
        {"direct-ring", fuzz::FuzzDirectRing},
        {"one-sided", fuzz::FuzzOneSided},
        {"tokens", fuzz::FuzzTokens},
        {"transfer-requests", fuzz::FuzzTransferRequests}};
    const char* name = std::getenv("RDMAD_FUZZ_TARGET");
    fuzz::Require(name != nullptr && targets.contains(name),
                  "set RDMAD_FUZZ_TARGET, or use ./dev fuzz");
    return targets.at(name);
  }();
  target(fuzz::Input(std::as_bytes(std::span(data, size))));
  return 0;
}
