// Google Benchmark's figures for the CPU kernels, which cpu_kernels.py turns into ratios. Names are
// WHAT/DTYPE/PLACE/CONTENT.

#include <benchmark/benchmark.h>

#include <array>
#include <cstring>
#include <random>
#include <span>
#include <string>

#include "kernels/cpu/targets.h"

namespace floatscope {
namespace {

// A hot buffer fits any L2 cache, and a cold one no L3.
constexpr size_t kHotBytes = 128 << 10;
constexpr size_t kColdBytes = size_t{512} << 20;
constexpr size_t kColdPieceBytes = 16 << 20;

enum class Content { kClean, kNan, kSubnormal, kMixed };

uint64_t Draw(const Format& format, Content content, std::mt19937_64& random) {
  if (content == Content::kMixed) content = static_cast<Content>(random() % 3);
  const uint64_t sign =
      format.encoding == Encoding::kExponentOnly || random() % 2 == 0 ? 0 : format.sign_bit();
  if (content == Content::kNan)
    return format.encoding == Encoding::kUnsignedZero ? format.sign_bit() : ~uint64_t{0};
  if (content == Content::kSubnormal) return sign | (1 + random() % (format.min_normal_code() - 1));
  return sign |
         (format.min_normal_code() + random() % (format.max_code - format.min_normal_code()));
}

std::span<const std::byte> Filled(size_t bytes, DType dtype, Content content) {
  // Aligned as torch's tensors are. Otherwise each of the widest loads would span two cache lines.
  alignas(64) static std::array<std::byte, kColdBytes> memory;
  static std::tuple<size_t, DType, Content> held;
  if (std::exchange(held, {bytes, dtype, content}) != std::tie(bytes, dtype, content)) {
    const Format& format = FormatOf(dtype);
    std::mt19937_64 random(bytes);
    for (size_t at = 0; at < kHotBytes; at += format.bytes) {
      const uint64_t bits = Draw(format, content, random);
      std::memcpy(&memory[at], &bits, format.bytes);
    }
    for (size_t at = kHotBytes; at < bytes; at += kHotBytes)
      std::memcpy(&memory[at], memory.data(), kHotBytes);
  }
  return {memory.data(), bytes};
}

// The least that looks at every byte, in the widest vectors that the processor has.
#ifdef __x86_64__
__attribute__((target_clones("avx512f", "avx2", "default")))
#endif
uint64_t
Read(const std::byte* data, size_t bytes) {
  uint64_t all = 0;
  for (size_t at = 0; at < bytes; at += sizeof(all)) {
    uint64_t word = 0;
    std::memcpy(&word, data + at, sizeof(word));
    all |= word;
  }
  return all;
}

// Without a kernel, it is the plain read.
void Measure(benchmark::State& state, cpu::DenseKernel kernel, DType dtype, size_t bytes,
             Content content) {
  const std::span<const std::byte> memory = Filled(bytes, dtype, content);
  const size_t piece = std::min(bytes, kColdPieceBytes);
  static size_t pieces = 0;
  while (state.KeepRunning()) {
    const std::byte* data = &memory[pieces++ * piece % bytes];
    RawStats stats;
    benchmark::ClobberMemory();
    if (kernel == nullptr) {
      stats.count = Read(data, piece);
    } else {
      kernel(data, piece / FormatOf(dtype).bytes, dtype, stats, nullptr);
    }
    benchmark::DoNotOptimize(stats);
  }
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(piece));
}

void Register(const cpu::Target& target, DType dtype, size_t bytes, Content content) {
  constexpr std::array kContents = {"clean", "nan", "subnormal", "mixed"};
  const std::string name = std::string(target.name) + "/" + std::string(FormatOf(dtype).name) +
                           (bytes == kHotBytes ? "/hot/" : "/cold/") +
                           kContents[static_cast<int>(content)];
  benchmark::RegisterBenchmark(name.c_str(), Measure, target.kernel, dtype, bytes, content);
}

void RegisterAll() {
  for (size_t index = 1; index < kFormats.size(); ++index) {
    const auto dtype = static_cast<DType>(index);
    for (const cpu::Target& target : cpu::SupportedTargets()) {
      Register({"read", nullptr}, dtype, kColdBytes, Content::kClean);
      Register(target, dtype, kColdBytes, Content::kClean);
    }
    for (const cpu::Target& target : cpu::SupportedTargets()) {
      for (const Content content :
           {Content::kClean, Content::kNan, Content::kSubnormal, Content::kMixed}) {
        if (content < Content::kSubnormal || FormatOf(dtype).mantissa_bits != 0)
          Register(target, dtype, kHotBytes, content);
      }
    }
  }
}

}  // namespace
}  // namespace floatscope

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  floatscope::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
}
