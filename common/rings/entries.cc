#include "common/rings/entries.h"

namespace rdmad::rings {

const char* Describe(Failure failure) {
  switch (failure) {
    case Failure::kNone:
      return "";
    case Failure::kBadDoorbell:
      return "a work ring's doorbell was corrupt; look for a stray write or a second thread in "
             "the client, then open the endpoint again";
    case Failure::kBadEntry:
      return "an entry had an unknown opcode, flag, region or grant, or answered nothing; look for "
             "a "
             "stray write in the client, "
             "then open the endpoint again";
    case Failure::kBadCompletionDoorbell:
      return "the completion ring's doorbell was corrupt; look for a stray write or a second "
             "thread in the client, then open the endpoint again";
    case Failure::kDevice:
      return "the device failed and could not be reset; see the daemon's log, then open the "
             "endpoint again";
    case Failure::kDeleted:
      return "the queue was deleted; open the endpoint again";
    case Failure::kUnanswered:
      return "more than 65,536 received messages were neither confirmed nor claimed, or too many "
             "sends were outstanding; answer messages "
             "as they come, and open the endpoint again";
    case Failure::kNameTaken:
      return "another program took this endpoint's name while its daemon was cut off from the "
             "directory; stop one of the two, or choose another name";
    case Failure::kNotAllowed:
      return "the group rules have changed, and no longer allow this endpoint; opening it again "
             "names the rule to change";
    case Failure::kBadOwnerBits:
      break;
  }
  return "the shared rings were overwritten; look for a stray write in the client, then open the "
         "endpoint again";
}

}  // namespace rdmad::rings
