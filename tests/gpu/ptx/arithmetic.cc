#include "tests/gpu/ptx/arithmetic.h"

#include <algorithm>
#include <cmath>

namespace floatscope::ptx {
namespace {

uint64_t InsertBits(uint64_t field, uint64_t word, uint64_t position, uint64_t length) {
  const uint64_t mask = (length >= 64 ? ~uint64_t{0} : (uint64_t{1} << length) - 1) << position;
  return (word & ~mask) | (field << position & mask);
}

uint64_t DotOfBytes(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  for (int shift = 0; shift < 32; shift += 8) sum += (a >> shift & 0xff) * (b >> shift & 0xff);
  return sum;
}

// Each result is computed in 64 bits, which serves the wide forms too; a reader cuts it to size.
template <typename T>
void ComputeAs(const Instruction& instruction, uint32_t lanes, Registers registers) {
  const std::vector<Operand>& operands = instruction.operands;
  const auto source = [&](size_t i) -> const Register& {
    return registers.Read(operands[std::min(i, operands.size() - 1)]);
  };
  const Register &a = source(1), &b = source(2), &c = source(3);
  Register& result = registers[operands[0]];
  const auto each = [&](auto formula) {
    ForEachLane(lanes, [&](int i) {
      result[i] = static_cast<uint64_t>(formula(static_cast<T>(a[i]), static_cast<T>(b[i]), i));
    });
  };
  const auto wide = [](T x) { return static_cast<uint64_t>(x); };
  const auto shift = [&](int i) { return std::min<uint32_t>(b[i], 8 * sizeof(T)); };
  const auto divisor = [](T y) { return y != 0 ? y : throw Fault("division by zero"); };
  // clang-format off
  switch (instruction.op) {
    case Op::kMov:
    case Op::kCvt: return each([](T x, T, int) { return x; });
    case Op::kAdd: return each([&](T x, T y, int) { return wide(x) + wide(y); });
    case Op::kSub: return each([&](T x, T y, int) { return wide(x) - wide(y); });
    case Op::kNeg: return each([&](T x, T, int) { return -wide(x); });
    case Op::kMul: return each([&](T x, T y, int) { return wide(x) * wide(y); });
    case Op::kMad: return each([&](T x, T y, int i) { return wide(x) * wide(y) + c[i]; });
    case Op::kDiv: return each([&](T x, T y, int) { return x / divisor(y); });
    case Op::kRem: return each([&](T x, T y, int) { return x % divisor(y); });
    case Op::kMin: return each([](T x, T y, int) { return x < y ? x : y; });
    case Op::kMax: return each([](T x, T y, int) { return x > y ? x : y; });
    case Op::kAnd: return each([](T x, T y, int) { return x & y; });
    case Op::kOr: return each([](T x, T y, int) { return x | y; });
    case Op::kXor: return each([](T x, T y, int) { return x ^ y; });
    case Op::kNot: return each([&](T x, T, int) { return ~wide(x); });
    case Op::kShl: return each([&](T x, T, int i) { return shift(i) == 64 ? 0 : wide(x) << shift(i); });
    case Op::kShr: return each([&](T x, T, int i) { return x >> shift(i) / 2 >> (shift(i) + 1) / 2; });
    case Op::kPopc: return each([&](T x, T, int) { return std::popcount(wide(x)); });
    case Op::kBfi: return each([&](T x, T y, int i) { return InsertBits(x, y, c[i] & 0xff, source(4)[i] & 0xff); });
    case Op::kDp4a: return each([&](T x, T y, int i) { return DotOfBytes(x, y) + c[i]; });
    case Op::kSelp: return each([&](T x, T y, int i) { return (c[i] & 1) != 0 ? x : y; });
    case Op::kEq: return each([](T x, T y, int) { return x == y; });
    case Op::kNe: return each([](T x, T y, int) { return x != y; });
    case Op::kLt: return each([](T x, T y, int) { return x < y; });
    case Op::kLe: return each([](T x, T y, int) { return x <= y; });
    case Op::kGt: return each([](T x, T y, int) { return x > y; });
    case Op::kGe: return each([](T x, T y, int) { return x >= y; });
    case Op::kPack: return each([&](T x, T y, int) { return wide(y) << 32 | (wide(x) & 0xffffffff); });
    case Op::kUnpack: return each([&](T, T y, int i) { registers[operands[1]][i] = wide(y) >> 32; return y; });
    default: throw Fault("no arithmetic instruction");
  }
  // clang-format on
}

template <typename Half>
void CompareHalves(const Instruction& instruction, uint32_t lanes, Registers registers) {
  if (instruction.op != Op::kMin && instruction.op != Op::kMax) throw Fault("unknown packed form");
  const Register& a = registers.Read(instruction.operands[1]);
  const Register& b = registers.Read(instruction.operands[2]);
  Register& result = registers[instruction.operands[0]];
  const bool least = instruction.op == Op::kMin;
  const auto choose = [least](Half x, Half y) -> uint64_t {
    return static_cast<uint16_t>((x < y) == least ? x : y);
  };
  ForEachLane(
      lanes, [&](int i) { result[i] = choose(a[i] >> 16, b[i] >> 16) << 16 | choose(a[i], b[i]); });
}

void ComputeDoubles(const Instruction& instruction, uint32_t lanes, Registers registers) {
  const Op op = instruction.op;
  if (op == Op::kMov || op == Op::kSelp || op == Op::kPack || op == Op::kUnpack) {
    return ComputeAs<uint64_t>(instruction, lanes, registers);
  }
  if (op != Op::kAdd && op != Op::kMul && op != Op::kMad) throw Fault("unknown floating form");
  ForEachLane(lanes, [&](int lane) {
    const auto source = [&](size_t i) {
      return std::bit_cast<double>(registers.Read(instruction.operands[i])[lane]);
    };
    registers[instruction.operands[0]][lane] = std::bit_cast<uint64_t>(
        op == Op::kAdd ? source(1) + source(2)
                       : std::fma(source(1), source(2), op == Op::kMad ? source(3) : -0.0));
  });
}

}  // namespace

void Compute(const Instruction& instruction, uint32_t lanes, Registers registers) {
  switch (instruction.type) {
    case Type::kU8:
    case Type::kPredicate:  // Only its lowest bit is ever looked at.
      return ComputeAs<uint8_t>(instruction, lanes, registers);
    case Type::kU16:
      return ComputeAs<uint16_t>(instruction, lanes, registers);
    case Type::kS16:
      return ComputeAs<int16_t>(instruction, lanes, registers);
    case Type::kU32:
      return ComputeAs<uint32_t>(instruction, lanes, registers);
    case Type::kS32:
      return ComputeAs<int32_t>(instruction, lanes, registers);
    case Type::kU64:
      return ComputeAs<uint64_t>(instruction, lanes, registers);
    case Type::kS64:
      return ComputeAs<int64_t>(instruction, lanes, registers);
    case Type::kU16x2:
      return CompareHalves<uint16_t>(instruction, lanes, registers);
    case Type::kS16x2:
      return CompareHalves<int16_t>(instruction, lanes, registers);
    case Type::kF64:
      return ComputeDoubles(instruction, lanes, registers);
    case Type::kS8:
      throw Fault("arithmetic on signed bytes");
  }
}

}  // namespace floatscope::ptx
