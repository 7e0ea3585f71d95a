#include "common/doctor/adapter_models.h"

#include <utility>
#include <vector>

#include "dataplane/device/verbs/quirks.h"

namespace rdmad::doctor {

std::string RdmaModule(uint16_t vendor, uint16_t model) {
  constexpr uint16_t kMellanox = 0x15b3;
  constexpr uint16_t kIntel = 0x8086;
  using device::verbs::kBroadcom;
  constexpr uint16_t kAmazon = 0x1d0f;
  constexpr uint16_t kMicrosoft = 0x1414;
  struct Family {
    uint16_t vendor;
    const char* module;
    std::vector<std::pair<uint16_t, uint16_t>> models;  // Both ends are included.
  };
  // From the PCI ID database and the providers' own tables. The first match counts.
  const Family families[] = {
      {kMellanox, "mlx4_ib", {{0x1002, 0x1010}, {0x6340, 0x6778}}},
      {kMellanox, "mlx5_ib", {{0x0000, 0xffff}}},
      {kIntel,
       "irdma",
       {{0x124c, 0x124f},
        {0x151d, 0x151d},
        {0x1591, 0x1593},
        {0x1599, 0x159b},
        {0x188a, 0x188e},
        {0x1890, 0x1894},
        {0x1897, 0x189a}}},
      {kBroadcom,
       "bnxt_re",
       {{0x1605, 0x1606},
        {0x1614, 0x1614},
        {0x16c0, 0x16c1},
        {0x16ce, 0x16cf},
        {0x16d6, 0x16d9},
        {0x16df, 0x16df},
        {0x16e2, 0x16e3},
        {0x16e5, 0x16e5},
        {0x16eb, 0x16eb},
        {0x16ed, 0x16ed},
        {0x16ef, 0x16ef},
        {0x16f1, 0x16f1},
        {0x1750, 0x1752},
        {0x1760, 0x1760},
        {0x1803, 0x1805},
        {0x1807, 0x1807},
        {0x1809, 0x1809}}},
      {kAmazon, "efa", {{0xefa0, 0xefa4}}},
      {kMicrosoft, "mana_ib", {{0x00b9, 0x00ba}}},
  };
  for (const Family& family : families) {
    for (const auto& [first, last] : family.models) {
      if (family.vendor == vendor && model >= first && model <= last) return family.module;
    }
  }
  return "";
}

}  // namespace rdmad::doctor
