#pragma once

#include <cstdint>

namespace rdmad::rings {

// What a message's 64-bit tag means.
enum class TagKind : uint8_t {
  kNone = 0,   // It has none, which its receiver sees as 0.
  kTag = 1,    // The application's.
  kCall = 2,   // The number of a call...
  kReply = 3,  // ...and of the call that this answers.
};

// Travels beside a message between managed queue pairs. Only the client core gives it a meaning.
struct Envelope {
  static Envelope Tagged(uint64_t tag) { return {tag, tag != 0 ? TagKind::kTag : TagKind::kNone}; }
  // In rdmad.v1.Piece, whose kinds have our numbers, a tag needs no kind.
  static Envelope OfPiece(int kind, uint64_t tag) {
    return kind < 2 ? Tagged(tag) : Envelope{tag, static_cast<TagKind>(kind & 3)};
  }
  int piece_kind() const { return kind == TagKind::kTag ? 0 : static_cast<int>(kind); }

  uint64_t tag = 0;
  TagKind kind = TagKind::kNone;
};

}  // namespace rdmad::rings
