// Reads the calling thread's Python frames.
#pragma once

#include <atomic>
#include <cstddef>
#include <vector>

#include "tracer/python/api.h"

namespace floatscope::python {

// Its pointers are borrowed from a frame that is running, and so stay valid.
struct Frame {
  Object* code;
  int offset;  // Of the current instruction, in bytes.
  const std::byte* address;
  Object* self;  // Filled in by the public API only; ask FrameReader::SelfOf.
};

struct Instance {
  Object* object = nullptr;
  Object* type = nullptr;
};

struct FrameLayout;

// Taking the GIL at every operator would more than double a step beside a busy Python thread. A
// thread's frames are changed by no other, so they can be read without it, given the offsets of
// this CPython version. Those are checked against the public API once; if they are unknown or
// wrong, that API is used, with the GIL.
class FrameReader {
 public:
  FrameReader();

  bool NeedsGil() const { return mode_ != Mode::kDirect; }

  // False if the thread is known, without the GIL, to be running no Python.
  bool MayHaveFrames(ThreadState* thread) const;

  // Outermost first.
  void Read(ThreadState* thread, std::vector<Frame>& frames);

  // The frame's first argument, which its code keeps in local variable `slot`.
  Instance SelfOf(const Frame& frame, int slot) const;

  // Successive calls get frames at one address. A frame that has been marked gives a value that
  // is not null and stays the same; a new frame gives null.
  const void* MarkOf(const Frame& frame) const;
  // Needs the GIL.
  void Mark(ThreadState* thread, const Frame& frame) const;

 private:
  enum class Mode { kUnchecked, kDirect, kPublic };

  void ReadDirect(ThreadState* thread, std::vector<Frame>& frames) const;
  bool DirectAgrees(ThreadState* thread, const std::vector<Frame>& expected) const;

  const FrameLayout* layout_ = nullptr;
  std::atomic<Mode> mode_ = Mode::kPublic;
};

}  // namespace floatscope::python
