// What an op's name tells of its effects, for graph files and frameworks alike.
#pragma once

#include <cstdint>
#include <string_view>

namespace cutline::aten {

// Any but None must run once and in its place. Dropping or moving a collective would leave other ranks
// waiting.
enum class Effect : uint8_t { None, Collective, Other };

Effect effect_of(std::string_view name);

// Whether running it again would draw other numbers.
bool looks_random(std::string_view name);

}  // namespace cutline::aten
