#include <gtest/gtest.h>

#include "cli/support/progress.h"
#include "cli/support/stream_protocol.h"

namespace rdmad::cli {
namespace {

TEST(Stream, AnOfferIsForOneReceiver) {
  const std::string invitation = stream::NewInvitation();
  const std::string text = stream::Offer{7, UINT64_MAX}.Text(invitation);
  EXPECT_TRUE(stream::IsInvitation(invitation));
  EXPECT_EQ(stream::Offer::Parse(invitation, text).value_or(stream::Offer()).size, UINT64_MAX);
  EXPECT_FALSE(stream::Offer::Parse(stream::NewInvitation(), text));
  EXPECT_FALSE(stream::Offer::Parse("", "7 1 "));
  for (size_t size = 0; size < text.size(); ++size) {
    EXPECT_FALSE(stream::Offer::Parse(invitation, text.substr(0, size)));
  }
}

TEST(Stream, APullNeedsTheSecret) {
  const stream::Offer offer{.secret = UINT64_MAX};
  EXPECT_LE(offer.Pull(UINT64_MAX).size(), stream::kMaxPullBytes);
  EXPECT_EQ(offer.ParsePull(offer.Pull(5)), 5);
  EXPECT_FALSE(offer.ParsePull(stream::Offer{.secret = 1}.Pull(5)));
  EXPECT_FALSE(offer.ParsePull(""));
}

TEST(Stream, TheLineHasAShareOnlyIfTheSizeIsKnown) {
  EXPECT_EQ(StreamLine(1 << 30, 4ULL << 30, 0x1p29),
            "[#####---------------]  25%  1.00 GiB of 4.00 GiB, 512.0 MiB/s");
  EXPECT_EQ(StreamLine(2048, 0, 0), "2.0 KiB, 0 B/s");
  EXPECT_EQ(StreamLine(2048, 1024, 0), "2.0 KiB, 0 B/s");  // The file has grown.
}

}  // namespace
}  // namespace rdmad::cli
