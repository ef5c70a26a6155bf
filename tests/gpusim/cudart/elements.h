// One element of a PyTorch tensor in the device's memory.
#pragma once

#include <string_view>

#include "memory/global_memory.h"

namespace gpusim {

// In the order of c10::ScalarType, which has others between F64 and Bool, and before BF16.
enum class ElementType : uint8_t { U8, I8, I16, I32, I64, F16, F32, F64, Bool = 11, BF16 = 15 };

// It holds every value of every such type exactly.
using Number = long double;

// From its name in C++, or from c10's number for it. A fault for any other type.
ElementType element_type_named(std::string_view name);
ElementType element_type_numbered(int number);

uint64_t size_of(ElementType type);
// What PyTorch computes in.
ElementType arithmetic_type(ElementType type);

Number decode(ElementType type, const void* bytes);
// Nothing if it was never written.
std::optional<Number> load(const GlobalMemory& memory, ElementType type, uint64_t address);
void store(const GlobalMemory& memory, ElementType type, uint64_t address, std::optional<Number> number);

}  // namespace gpusim
