#include "tests/gpu/ptx/executor.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <memory>
#include <numeric>

#include "tests/gpu/ptx/arithmetic.h"

namespace floatscope::ptx {
namespace {

constexpr size_t kResidentBlocks = 3;

// A block's shared memory. Between two barriers, a byte that one thread writes is its alone.
class SharedMemory {
 public:
  // Atomic operations count as those of one thread of their own.
  static constexpr int kAtomics = -3;

  explicit SharedMemory(size_t bytes) : cells_(bytes) {}

  void Access(uint64_t address, std::span<std::byte> bytes, int thread, bool writes) {
    if (address > cells_.size() || bytes.size() > cells_.size() - address) {
      throw Fault("shared memory access out of bounds");
    }
    for (std::byte& byte : bytes) {
      Cell& cell = cells_[address++];
      if (cell.phase != phase_) cell = {cell.value, cell.defined, phase_};
      const auto is_other = [thread](int user) { return user != kNobody && user != thread; };
      if (is_other(cell.writer) || (writes && is_other(cell.reader)) || !(writes || cell.defined)) {
        throw Fault("race on shared memory: no barrier lies between a write and this access");
      }
      if (writes) {
        cell = {byte, true, phase_, thread, cell.reader};
      } else {
        byte = cell.value;
        cell.reader = is_other(cell.reader) ? kSeveral : thread;
      }
    }
  }

  void PassBarrier() { ++phase_; }

 private:
  static constexpr int kNobody = -1;
  static constexpr int kSeveral = -2;

  struct Cell {
    std::byte value{};
    bool defined = false;
    int phase = 0;
    int writer = kNobody;
    int reader = kNobody;
  };

  std::vector<Cell> cells_;
  int phase_ = 0;
};

// Lanes of a warp that are at the same instruction.
struct Path {
  size_t at;
  uint32_t lanes;
};

struct Warp {
  std::unique_ptr<Register[]> registers;
  std::vector<Path> paths;  // Empty once it has ended.
  bool at_barrier = false;
};

struct Block {
  SharedMemory shared;
  std::vector<Warp> warps;
};

// Register files are large, so they are used again. What is left in them stands in for garbage.
thread_local std::vector<std::unique_ptr<Register[]>> spare_registers;
constexpr int kMaxRegisters = 1 << 14;

class Execution {
 public:
  Execution(const Kernel& kernel, Grid grid, std::span<const std::byte> parameters,
            GlobalMemory& memory, Counts& counts)
      : kernel_(kernel), grid_(grid), parameters_(parameters), memory_(memory), counts_(counts) {}

  Block Start(uint32_t id) const {
    Block block{SharedMemory(kernel_.shared_bytes)};
    for (uint32_t first = 0; first < grid_.threads; first += kLanes) {
      Warp& warp = block.warps.emplace_back();
      if (spare_registers.empty()) spare_registers.emplace_back(new Register[kMaxRegisters]);
      warp.registers = std::move(spare_registers.back());
      spare_registers.pop_back();
      std::iota(warp.registers[kThreadId].begin(), warp.registers[kThreadId].end(), first);
      warp.registers[kBlockSize].fill(grid_.threads);
      warp.registers[kBlockId].fill(id);
      warp.registers[kGridSize].fill(grid_.blocks);
      warp.paths = {{0, kAllLanes}};
    }
    return block;
  }

  // Runs one of its warps for a while. Returns false when the block has ended.
  bool Advance(Block& block, std::mt19937& random) {
    std::vector<Warp>& warps = block.warps;
    if (std::all_of(warps.begin(), warps.end(), [](const Warp& warp) { return warp.at_barrier; })) {
      for (Warp& warp : warps) warp.at_barrier = false;
      block.shared.PassBarrier();
    }
    size_t index = random() % warps.size();
    while (warps[index].at_barrier) index = (index + 1) % warps.size();
    Warp& warp = warps[index];
    while (!warp.paths.empty() && Follow(NextPath(warp), warp, block.shared)) {
    }
    if (warp.paths.empty()) {
      spare_registers.push_back(std::move(warp.registers));
      warps.erase(warps.begin() + static_cast<ptrdiff_t>(index));
    }
    return !warps.empty();
  }

 private:
  bool NeedsWholeWarp(size_t at) const {
    const Op op = kernel_.instructions[at].op;
    return op >= Op::kShuffleXor && op <= Op::kBarrier;
  }

  // Joins the paths that have met, and takes out the one furthest behind that can go on.
  Path NextPath(Warp& warp) const {
    std::vector<Path>& paths = warp.paths;
    std::sort(paths.begin(), paths.end(), [](Path a, Path b) { return a.at < b.at; });
    for (size_t i = paths.size(); i-- > 1;) {
      if (paths[i].at != paths[i - 1].at) continue;
      paths[i - 1].lanes |= paths[i].lanes;
      paths.erase(paths.begin() + static_cast<ptrdiff_t>(i));
    }
    const auto next = std::find_if(paths.begin(), paths.end(), [this](Path path) {
      return path.lanes == kAllLanes || !NeedsWholeWarp(path.at);
    });
    if (next == paths.end()) throw Fault("part of a warp waits for lanes that never come");
    const Path path = *next;
    paths.erase(next);
    return path;
  }

  // Runs up to a branch or another path. Returns false where other warps should get their turn.
  bool Follow(Path path, Warp& warp, SharedMemory& shared) {
    const Registers registers{warp.registers.get(), kernel_.constants.data()};
    size_t meeting = kernel_.instructions.size();
    for (const Path& other : warp.paths) {
      if (other.at > path.at) meeting = std::min(meeting, other.at);
    }
    const int width = std::popcount(path.lanes);
    bool goes_on = true;
    while (goes_on && path.at < meeting && (path.lanes == kAllLanes || !NeedsWholeWarp(path.at))) {
      const Instruction& instruction = kernel_.instructions[path.at++];
      const uint32_t lanes = Guarded(instruction, path.lanes, registers);
      counts_.instructions += width;
      if (instruction.op >= Op::kBranch) {
        if (lanes == 0) continue;
        if (instruction.op == Op::kBranch) {
          warp.paths.push_back({static_cast<size_t>(instruction.offset), lanes});
        }
        path.lanes &= ~lanes;
        break;
      }
      try {
        Perform(instruction, lanes, registers, shared);
      } catch (const Fault& fault) {
        throw Fault(fault.what() + (", in line " + std::to_string(instruction.line)));
      }
      warp.at_barrier = instruction.op == Op::kBarrier;
      goes_on = !warp.at_barrier && (instruction.op < Op::kStore || instruction.op > Op::kFence);
    }
    if (path.lanes != 0) warp.paths.push_back(path);
    return goes_on;
  }

  static uint32_t Guarded(const Instruction& instruction, uint32_t lanes, Registers registers) {
    if (instruction.guard < 0) return lanes;
    uint32_t set = 0;
    for (int i = 0; i < kLanes; ++i) set |= (registers[instruction.guard][i] & 1) << i;
    return lanes & (instruction.guard_is_negated ? ~set : set);
  }

  void Perform(const Instruction& instruction, uint32_t lanes, Registers registers,
               SharedMemory& shared) {
    if (instruction.op < Op::kLoad) {
      Compute(instruction, lanes, registers);
    } else if (instruction.op <= Op::kStore) {
      ForEachLane(lanes, [&](int lane) { Move(instruction, lane, registers, shared); });
    } else if (instruction.op < Op::kFence) {
      ForEachLane(lanes, [&](int lane) { Update(instruction, lane, registers, shared); });
    } else if (instruction.op != Op::kFence && instruction.op != Op::kBarrier) {
      Exchange(instruction, lanes, registers);
    }
  }

  static uint64_t AddressOf(const Instruction& instruction, uint64_t base, size_t bytes) {
    if (instruction.space == Space::kShared) base = static_cast<uint32_t>(base);
    const uint64_t address = base + instruction.offset;
    if (address % bytes != 0)
      throw Fault("misaligned access of " + std::to_string(bytes) + " bytes");
    return address;
  }

  void Move(const Instruction& instruction, int lane, Registers registers, SharedMemory& shared) {
    const std::vector<Operand>& operands = instruction.operands;
    const bool stores = instruction.op == Op::kStore;
    const auto values = std::span(operands).subspan(stores ? 1 : 0, operands.size() - 1);
    const size_t size = BytesOf(instruction.type);
    std::array<std::byte, 32> buffer{};
    const std::span bytes(buffer.data(), values.size() * size);
    const uint64_t address =
        AddressOf(instruction, registers.Read(stores ? operands.front() : operands.back())[lane],
                  bytes.size());
    for (size_t i = 0; stores && i < values.size(); ++i) {
      std::memcpy(&buffer[i * size], &registers.Read(values[i])[lane], size);
    }
    if (instruction.space == Space::kShared) {
      shared.Access(address, bytes, static_cast<int>(registers[kThreadId][lane]), stores);
    } else if (instruction.space == Space::kParameter) {
      if (address + bytes.size() > parameters_.size()) throw Fault("parameter out of bounds");
      std::copy_n(&parameters_[address], bytes.size(), bytes.begin());
    } else if (stores) {
      memory_.Write(address, bytes);
    } else {
      memory_.Read(address, bytes);
      ++counts_.global_loads;
      counts_.global_bytes_loaded += bytes.size();
    }
    const int unused = 64 - 8 * static_cast<int>(size);
    const bool is_signed = static_cast<int>(instruction.type) % 2 != 0;
    for (size_t i = 0; !stores && i < values.size(); ++i) {
      uint64_t word = 0;
      std::memcpy(&word, &buffer[i * size], sizeof(word));
      word <<= unused;
      registers[values[i]][lane] =
          is_signed ? static_cast<int64_t>(word) >> unused : word >> unused;
    }
  }

  void Update(const Instruction& instruction, int lane, Registers registers, SharedMemory& shared) {
    const size_t size = BytesOf(instruction.type);
    const uint64_t address =
        AddressOf(instruction, registers.Read(instruction.operands[1])[lane], size);
    uint64_t old = 0;
    uint64_t value = 0;
    std::memcpy(&value, &registers.Read(instruction.operands[2])[lane], size);
    const bool is_shared = instruction.space == Space::kShared;
    const auto before = std::as_writable_bytes(std::span(&old, 1)).first(size);
    is_shared ? shared.Access(address, before, SharedMemory::kAtomics, false)
              : memory_.Read(address, before);
    if (instruction.op == Op::kAtomicAdd) {
      value =
          instruction.type == Type::kF64
              ? std::bit_cast<uint64_t>(std::bit_cast<double>(value) + std::bit_cast<double>(old))
              : value + old;
    }
    if (instruction.op == Op::kAtomicMax) value = std::max(value, old);
    if (instruction.op == Op::kAtomicInc) value = old >= value ? 0 : old + 1;
    const auto after = std::as_writable_bytes(std::span(&value, 1)).first(size);
    is_shared ? shared.Access(address, after, SharedMemory::kAtomics, true)
              : memory_.Write(address, after);
    registers[instruction.operands[0]][lane] = old;
  }

  static void Exchange(const Instruction& instruction, uint32_t lanes, Registers registers) {
    const std::vector<Operand>& operands = instruction.operands;
    if (lanes != kAllLanes || static_cast<uint32_t>(registers.Read(operands.back())[0]) != lanes) {
      throw Fault("an exchange among part of a warp");
    }
    const Register values = registers.Read(operands[1]);
    Register& result = registers[operands[0]];
    if (instruction.op == Op::kShuffleXor) {
      const Register distances = registers.Read(operands[2]);
      for (int i = 0; i < kLanes; ++i) result[i] = values[(i ^ distances[i]) % kLanes];
      return;
    }
    uint32_t total = 0;
    for (const uint32_t value : values) {
      total = instruction.op == Op::kWarpAdd ? total + value : std::max(total, value);
    }
    result.fill(total);
  }

  const Kernel& kernel_;
  Grid grid_;
  std::span<const std::byte> parameters_;
  GlobalMemory& memory_;
  Counts& counts_;
};

}  // namespace

void Execute(const Kernel& kernel, Grid grid, std::span<const std::byte> parameters,
             GlobalMemory& memory, std::mt19937& random, Counts& counts) {
  if (grid.threads % kLanes != 0 || kernel.registers > kMaxRegisters) {
    throw Fault("the executor runs only whole warps, of a limited number of registers");
  }
  Execution execution(kernel, grid, parameters, memory, counts);
  std::vector<uint32_t> waiting(grid.blocks);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::shuffle(waiting.begin(), waiting.end(), random);
  std::list<Block> resident;
  while (!waiting.empty() || !resident.empty()) {
    for (; !waiting.empty() && resident.size() < kResidentBlocks; waiting.pop_back()) {
      resident.push_back(execution.Start(waiting.back()));
    }
    const auto block = std::next(resident.begin(), static_cast<int>(random() % resident.size()));
    if (!execution.Advance(*block, random)) resident.erase(block);
  }
}

}  // namespace floatscope::ptx
