// What the driver says of a GPU. Asking opens no context, so it takes none of the card's memory.
#pragma once

#include <string>

namespace cutline {

struct Card {
  std::string name;
  // 90 for compute capability 9.0.
  int capability = 0;
  int multiprocessors = 0;
  bool has_memory_pools = false;
};

// The highest clocks. A field is 0 where the driver does not tell it.
struct CardSpeed {
  int clock_khz = 0, memory_clock_khz = 0, memory_bus_bits = 0;
};

// 0 on a machine with no driver.
int card_count();

// Each is a SystemError if there is no driver or no such GPU.
Card read_card(int ordinal);
CardSpeed read_card_speed(int ordinal);

}  // namespace cutline
