// ld, st, atom and red.
#include <algorithm>
#include <cstring>

#include "engine/memory_port.h"
#include "instructions/formats.h"
#include "instructions/lanewise.h"
#include "instructions/opcodes.h"

namespace gpusim {
namespace {

// The operands are the vector's elements, and the variant is the AccessKind.
template <typename T>
void load_vector(Warp& warp, const Instruction& instruction, LaneMask active) {
  MemoryPort port(warp, instruction, static_cast<AccessKind>(instruction.variant));
  // A kernel parameter is the same in every lane.
  const bool uniform = instruction.space == Space::Param && instruction.address == slot::Zero;
  const std::byte* bytes = nullptr;
  for_each_lane(active, [&](int lane) {
    if (!uniform || !bytes) bytes = port.locate(lane);
    for (int i = 0; i < instruction.count; ++i) {
      T element;
      std::memcpy(&element, bytes + i * sizeof(T), sizeof(T));
      warp[instruction.operands[i]][lane] = static_cast<int64_t>(element);
    }
  });
  port.count_traffic();
}

template <typename T>
void store_vector(Warp& warp, const Instruction& instruction, LaneMask active) {
  MemoryPort port(warp, instruction, AccessKind::Write);
  for_each_lane(active, [&](int lane) {
    std::byte* bytes = port.locate(lane);
    for (int i = 0; i < instruction.count; ++i) {
      const T element = warp[instruction.operands[i]][lane];
      std::memcpy(bytes + i * sizeof(T), &element, sizeof(T));
    }
  });
  port.count_traffic();
}

enum class Update : uint8_t { And, Or, Xor, Exchange, CompareAndSwap, Add, Min, Max, Increment, Decrement };

uint64_t updated(const Instruction& instruction, uint64_t old, uint64_t b, uint64_t c) {
  const bool less =
      is_signed(instruction.type) ? static_cast<int64_t>(old) < static_cast<int64_t>(b) : old < b;
  switch (static_cast<Update>(instruction.variant)) {
    case Update::And:
      return old & b;
    case Update::Or:
      return old | b;
    case Update::Xor:
      return old ^ b;
    case Update::Exchange:
      return b;
    case Update::CompareAndSwap:
      return old == b ? c : old;
    case Update::Min:
      return less ? old : b;
    case Update::Max:
      return less ? b : old;
    case Update::Increment:
      return less ? old + 1 : 0;
    case Update::Decrement:
      return old == 0 || old > b ? b : old - 1;
    case Update::Add:
      break;
  }
  if (instruction.type == Type::F64) return F64::store(F64::load(old) + F64::load(b), Rounding::Nearest);
  const bool flush = instruction.space != Space::Shared;
  if (instruction.type == Type::F32)
    return store<F32>(load<F32>(old, flush) + load<F32>(b, flush), instruction, flush);
  return old + b;
}

void update_atomically(Warp& warp, const Instruction& instruction, LaneMask active) {
  MemoryPort port(warp, instruction, AccessKind::Atomic);
  const Type type = instruction.type;
  set_result(warp, instruction, active, [&](int lane) {
    std::byte* bytes = port.locate(lane);
    uint64_t old = 0;
    std::memcpy(&old, bytes, bytes_of(type));
    const uint64_t value =
        updated(instruction, extend(old, type), extend(warp[instruction.operands[1]][lane], type),
                warp[instruction.operands[2]][lane]);
    std::memcpy(bytes, &value, bytes_of(type));
    return old;
  });
  port.count_traffic();
}

Space take_space(Decoding& decoding) {
  if (decoding.take("shared::cluster")) {
    decoding.require_arch(90);
    decoding.instruction.across_cluster = true;
    return Space::Shared;
  }
  constexpr Space kSpaces[] = {Space::Global, Space::Const, Space::Shared, Space::Shared,
                               Space::Local,  Space::Param, Space::Param,  Space::Param};
  const auto choice = decoding.take_any(
      {"global", "const", "shared", "shared::cta", "local", "param", "param::entry", "param::func"});
  return choice ? kSpaces[*choice] : Space::Generic;
}

// None of these changes what an access does.
void take_hints(Decoding& decoding, bool loads) {
  decoding.take_any({"weak", "volatile"});
  decoding.take_any(
      {"L1::evict_normal", "L1::evict_unchanged", "L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  if (loads) {
    decoding.take_any({"ca", "cg", "cs", "lu", "cv"});
    decoding.take_any({"L2::64B", "L2::128B", "L2::256B"});
  } else {
    decoding.take_any({"wb", "cg", "cs", "wt"});
  }
}

void decode_transfer(Decoding& decoding) {
  Instruction& instruction = decoding.instruction;
  const bool loads = decoding.opcode() != "st";
  instruction.space = take_space(decoding);
  take_hints(decoding, loads);
  const bool non_coherent =
      decoding.opcode() == "ldu" || (loads && instruction.space == Space::Global && decoding.take("nc"));
  instruction.variant = static_cast<uint8_t>(non_coherent ? AccessKind::NonCoherentRead : AccessKind::Read);
  if (const std::optional<int> size = decoding.take_any({"v2", "v4", "v8"})) instruction.count = 2 << *size;
  const Type type = instruction.type = decoding.take_type(kValueTypes | Types{Type::B8, Type::U8, Type::S8});
  const int bytes = bytes_of(type) * instruction.count;
  if (bytes > 16 || instruction.count == 8) {
    if (bytes != 32 || instruction.space == Space::Shared) decoding.reject("no vector has this size");
    decoding.require_arch(100);
  }

  decoding.expect_operands(2);
  decoding.address(decoding.operand(loads));
  if (!loads && (instruction.space == Space::Const || instruction.space == Space::Param))
    decoding.reject("that memory is read-only");
  const syntax::Operand& data = decoding.operand(!loads);
  const auto elements =
      data.kind == syntax::Operand::Kind::Vector ? std::span(data.elements) : std::span(&data, 1);
  if (elements.size() != instruction.count) decoding.reject("wrong number of elements");
  for (size_t i = 0; i < elements.size(); ++i) {
    constexpr auto kFit = Decoding::Fit::OrWider;
    instruction.operands[i] =
        loads ? decoding.result(elements[i], type, kFit) : decoding.source(elements[i], type, kFit);
  }
  const auto choose = [&]<typename T>(T) -> Handler { return loads ? load_vector<T> : store_vector<T>; };
  instruction.run = bits_of(type) > 8 ? for_integer(type, choose)
                    : is_signed(type) ? choose(int8_t{})
                                      : choose(uint8_t{});
}

// A hint. It cannot fault, and its traffic is counted by the load that follows.
void decode_prefetch(Decoding& decoding) {
  decoding.instruction.space = take_space(decoding);
  decoding.take_one({"L1", "L2"});
  decoding.expect_operands(1);
  decoding.address(decoding.operand(0));
  decoding.instruction.run = [](Warp&, const Instruction&, uint32_t) {};
}

Types types_for(Update update) {
  constexpr Types kWords{Type::U32, Type::S32, Type::U64, Type::S64};
  if (update <= Update::CompareAndSwap) return {Type::B32, Type::B64};
  if (update == Update::Add) return kWords | kFullFloatTypes;
  return update <= Update::Max ? kWords : Types{Type::U32};
}

void decode_atomic(Decoding& decoding) {
  Instruction& instruction = decoding.instruction;
  const size_t results = decoding.opcode() == "atom";
  instruction.space = take_space(decoding);
  if (instruction.space != Space::Global && instruction.space != Space::Shared &&
      instruction.space != Space::Generic) {
    decoding.reject("atomics need global or shared memory");
  }
  decoding.take_any({"relaxed", "acquire", "release", "acq_rel"});
  decoding.take_any({"cta", "gpu", "sys"});
  instruction.variant =
      decoding.take_one({"and", "or", "xor", "exch", "cas", "add", "min", "max", "inc", "dec"});
  const auto update = static_cast<Update>(instruction.variant);
  const Type type = instruction.type = decoding.take_type(types_for(update));
  const size_t sources = update == Update::CompareAndSwap ? 2 : 1;

  decoding.expect_operands(results + 1 + sources);
  decoding.address(decoding.operand(results));
  instruction.run = update_atomically;
  instruction.operands[0] = results ? decoding.result(decoding.operand(0), type) : slot::Discard;
  for (size_t i = 1; i <= sources; ++i)
    instruction.operands[i] = decoding.source(decoding.operand(results + i), type);
}

}  // namespace

std::span<const Opcode> memory_opcodes() {
  static constexpr Opcode kOpcodes[] = {
      {"ld", decode_transfer}, {"ldu", decode_transfer}, {"st", decode_transfer},
      {"atom", decode_atomic}, {"red", decode_atomic},   {"prefetch", decode_prefetch},
  };
  return kOpcodes;
}

}  // namespace gpusim
