#include "cudart/elements.h"

#include <cstring>

#include "floats.h"

namespace gpusim {
namespace {

template <typename T>
T read(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <typename T>
void write(void* bytes, T value) {
  std::memcpy(bytes, &value, sizeof value);
}

template <typename Integer>
void write_integer(void* bytes, Number number) {
  write(bytes, static_cast<Integer>(std::fabs(number) < 0x1p100L ? static_cast<__int128>(number) : 0));
}

template <typename T>
Number read_number(const void* bytes) {
  return read<T>(bytes);
}

template <typename T>
void write_number(void* bytes, Number number) {
  write(bytes, static_cast<T>(number));
}

template <typename Format>
Number read_half(const void* bytes) {
  return Format::widen(read<uint16_t>(bytes));
}

// PyTorch goes by way of float.
template <typename Format>
void write_half(void* bytes, Number number) {
  write(bytes, Format::narrow(static_cast<float>(number)));
}

struct Row {
  ElementType type;
  std::string_view name;
  uint64_t size;
  Number (*decode)(const void*);
  void (*encode)(void*, Number);
};

constexpr Row kRows[] = {
    {ElementType::U8, "unsigned char", 1, read_number<uint8_t>, write_integer<uint8_t>},
    {ElementType::I8, "signed char", 1, read_number<int8_t>, write_integer<int8_t>},
    {ElementType::I16, "short", 2, read_number<int16_t>, write_integer<int16_t>},
    {ElementType::I32, "int", 4, read_number<int32_t>, write_integer<int32_t>},
    {ElementType::I64, "long", 8, read_number<int64_t>, write_integer<int64_t>},
    {ElementType::F16, "c10::Half", 2, read_half<Half>, write_half<Half>},
    {ElementType::F32, "float", 4, read_number<float>, write_number<float>},
    {ElementType::F64, "double", 8, read_number<double>, write_number<double>},
    {ElementType::Bool, "bool", 1, read_number<uint8_t>, write_number<bool>},
    {ElementType::BF16, "c10::BFloat16", 2, read_half<BrainFloat>, write_half<BrainFloat>},
};

const Row& row_of(ElementType type) {
  const Row* row = std::ranges::find(kRows, type, &Row::type);
  if (row == std::end(kRows))
    fail(CUDA_ERROR_NOT_SUPPORTED, "PyTorch's element type {} is not simulated", static_cast<int>(type));
  return *row;
}

}  // namespace

ElementType element_type_named(std::string_view name) {
  const Row* row = std::ranges::find(kRows, name, &Row::name);
  if (row == std::end(kRows)) fail(CUDA_ERROR_NOT_SUPPORTED, "elements of type '{}' are not simulated", name);
  return row->type;
}

ElementType element_type_numbered(int number) { return row_of(static_cast<ElementType>(number)).type; }

uint64_t size_of(ElementType type) { return row_of(type).size; }

ElementType arithmetic_type(ElementType type) {
  return type == ElementType::F16 || type == ElementType::BF16 ? ElementType::F32 : type;
}

Number decode(ElementType type, const void* bytes) { return row_of(type).decode(bytes); }

std::optional<Number> load(const GlobalMemory& memory, ElementType type, uint64_t address) {
  memory.touch({Use::Read, address, size_of(type)});
  const Region& region = memory.find(address, size_of(type), "read");
  if (region.find(address, size_of(type), /*written=*/false)) return std::nullopt;
  return decode(type, region.at(address));
}

void store(const GlobalMemory& memory, ElementType type, uint64_t address, std::optional<Number> number) {
  memory.touch({Use::Write, address, size_of(type)});
  Region& region = memory.find(address, size_of(type), "write");
  if (number) row_of(type).encode(region.at(address), *number);
  region.mark(address, size_of(type), number.has_value());
}

}  // namespace gpusim
