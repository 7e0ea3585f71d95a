#pragma once

#include "common/rings/work_reader.h"

namespace rdmad::testing {

template <typename Entry>
Entry TakeOne(rings::WorkReader<Entry>& reader) {
  Entry entry;
  reader.TakeEach(1, [&](const Entry& taken) {
    entry = taken;
    return true;
  });
  return entry;
}

}  // namespace rdmad::testing
