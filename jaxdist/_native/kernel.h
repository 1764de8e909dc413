// What every kernel needs of XLA: its entry point, its batch axes, and its threads.

#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <thread>

#include "xla/ffi/api/ffi.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

// Exports `function` as the kernel that Python calls by `name`.
#define JAXDIST_KERNEL(name, function, binding)                                                \
  extern "C" [[gnu::visibility("default")]] XLA_FFI_Error* jaxdist_##name(XLA_FFI_CallFrame*); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxdist_##name, function, binding)

namespace jaxdist {

namespace ffi = xla::ffi;

using Dimensions = ffi::Span<const int64_t>;

inline int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Returns the size of an axis that counts from the end, as -1 does.
inline int64_t FromEnd(Dimensions shape, int axis) { return shape[shape.size() + axis]; }

// Returns the number of elements of the batch, which is all but the last `rank` axes.
inline int64_t BatchSize(Dimensions shape, int rank) {
  int64_t size = 1;
  for (size_t axis = 0; axis + rank < shape.size(); ++axis) size *= shape[axis];
  return size;
}

// Returns which element of an argument's batch goes with this element of the result's. The two
// have equally many batch axes, and the argument has size 1 where `vmap` shares it.
inline int64_t BatchIndex(int64_t element, Dimensions result, Dimensions argument, int batch_rank) {
  int64_t index = 0, stride = 1;
  for (int axis = batch_rank - 1; axis >= 0; --axis) {
    if (argument[axis] != 1) index += element % result[axis] * stride;
    element /= result[axis];
    stride *= argument[axis];
  }
  return index;
}

// Returns an argument's part for this element of the result's batch. A part has `rank` axes.
template <typename Buffer>
auto* PartOf(const Buffer& argument, int rank, Dimensions result, int64_t element) {
  const Dimensions shape = argument.dimensions();
  int64_t size = 1;
  for (int axis = -rank; axis < 0; ++axis) size *= FromEnd(shape, axis);
  return argument.typed_data() + BatchIndex(element, result, shape, shape.size() - rank) * size;
}

// Returns enough tasks to even out the threads' loads.
inline int64_t TasksWanted(ffi::ThreadPool& pool) {
  return 6 * std::max<int64_t>(pool.num_threads(), 1);
}

// Calls `task(i)` for each i below `count`, on XLA's threads and on this one. Results must not
// depend on the threads, so each output is the work of one task, done alike in any task.
template <typename Task>
ffi::Error ParallelFor(ffi::ThreadPool& pool, int64_t count, const Task& task) {
  struct Progress {
    std::atomic<int64_t> started{0}, finished{0};
    std::atomic<bool> out_of_memory{false};
  };
  // A thread may start after this call has returned. It then finds no work, and never uses `task`.
  const auto progress = std::make_shared<Progress>();
  const auto work = [progress, count, task = &task] {
    for (int64_t i; (i = progress->started++) < count; ++progress->finished) {
      try {
        (*task)(i);
      } catch (const std::bad_alloc&) {
        progress->out_of_memory = true;
      }
    }
  };
  for (int64_t helpers = std::min(count, pool.num_threads()) - 1; helpers > 0; --helpers) {
    pool.Schedule([work] { work(); });
  }
  work();
  while (progress->finished < count) std::this_thread::yield();
  if (progress->out_of_memory) return {ffi::ErrorCode::kResourceExhausted, "out of memory"};
  return ffi::Error::Success();
}

// Asks for huge pages under a large result, which is fresh memory and would fault every 4 kB.
inline void PreferHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (address + kHugePage - 1) & -kHugePage;
  const uintptr_t end = (address + bytes) & -kHugePage;
  if (end >= begin + 4 * kHugePage) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace jaxdist
