#include "tracer/wire/ring.h"

#include <array>
#include <thread>

#include "tests/unit/catch.h"

namespace floatscope::wire {
namespace {

struct Shared {
  alignas(128) std::array<std::byte, 1000> memory{};
  Ring writer{memory.data(), memory.size()};
  Ring reader{memory.data(), memory.size()};
};

// Lengths that share no factor with the ring's, so that records wrap at every offset.
std::vector<std::byte> RecordNumber(size_t number) {
  std::vector<std::byte> record(1 + number % 97);
  for (size_t i = 0; i < record.size(); ++i) record[i] = static_cast<std::byte>(number + i);
  return record;
}

TEST_CASE("records cross the ring whole and in order") {
  constexpr size_t kRecords = 20'000;
  Shared shared;
  std::thread writer([&] {
    for (size_t number = 0; number < kRecords; ++number) {
      while (!shared.writer.Push(RecordNumber(number))) std::this_thread::yield();
    }
  });
  size_t right = 0;
  std::vector<std::byte> record;
  for (size_t number = 0; number < kRecords; ++number) {
    while (shared.reader.Pop(record) == Ring::Popped::kEmpty) std::this_thread::yield();
    right += record == RecordNumber(number) ? 1 : 0;
  }
  writer.join();
  CHECK(right == kRecords);
  CHECK(shared.reader.Pop(record) == Ring::Popped::kEmpty);
}

TEST_CASE("a full ring refuses a record and keeps what it has") {
  Shared shared;
  size_t pushed = 0;
  while (shared.writer.Push(RecordNumber(pushed))) ++pushed;
  REQUIRE(pushed > 0);
  std::vector<std::byte> record;
  for (size_t number = 0; number < pushed; ++number) {
    REQUIRE(shared.reader.Pop(record) == Ring::Popped::kRecord);
    REQUIRE(record == RecordNumber(number));
  }
  CHECK(shared.writer.Push(RecordNumber(pushed)));
  CHECK_FALSE(shared.writer.Push(shared.memory));
}

TEST_CASE("a ring that the program overwrote is called corrupt") {
  Shared shared;
  REQUIRE(shared.writer.Push(RecordNumber(5)));
  // From the header on, or the records alone.
  const size_t from = GENERATE(0, 384);
  std::fill(shared.memory.begin() + from, shared.memory.end(), std::byte{0xee});
  std::vector<std::byte> record;
  CHECK(shared.reader.Pop(record) == Ring::Popped::kCorrupt);
}

}  // namespace
}  // namespace floatscope::wire
