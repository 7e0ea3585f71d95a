#include "server/rc/keyring.h"

#include <gtest/gtest.h>

#include <array>

namespace rdmad::resources {
namespace {

constexpr std::array<std::byte, 3> kOpen{};

bool Believes(Keyring& receiver, Keyring& sender, uint32_t attempt = 0) {
  return receiver.Verify(kOpen, sender.Prove(kOpen, attempt));
}

TEST(Keyring, AProofNeedsTheSameSecretAndTheSameBytes) {
  Keyring a, b;
  EXPECT_FALSE(Believes(a, b));
  for (Keyring* each : {&a, &b}) each->Adopt("secret");
  EXPECT_TRUE(Believes(a, b));
  EXPECT_FALSE(a.Verify(std::span(kOpen).first(2), b.Prove(kOpen, 0)));
}

TEST(Keyring, ADaemonThatHasYetToHearOfANewSecretIsStillUnderstood) {
  Keyring ahead, behind;
  for (Keyring* each : {&ahead, &behind}) each->Adopt("old");
  ahead.Adopt("new");
  EXPECT_TRUE(Believes(ahead, behind));
  EXPECT_FALSE(Believes(behind, ahead));
  EXPECT_TRUE(Believes(behind, ahead, 3));
  for (const char* secret : {"3", "4", "5"}) ahead.Adopt(secret);
  EXPECT_FALSE(Believes(ahead, behind));
}

}  // namespace
}  // namespace rdmad::resources
