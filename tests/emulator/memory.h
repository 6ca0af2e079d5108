// Poisoned memory between guard pages, and the table of the device's allocations.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>

namespace shapevm::emulator {

// A NaN in every float type, and -1 in every integer type.
inline constexpr uint8_t kPoison = 0xff;

// Bytes that end as close before a guard page as their alignment allows. Pages cost nothing until
// they are written.
class GuardedBytes {
 public:
  // Null if the host has no room.
  static std::unique_ptr<GuardedBytes> Create(size_t size, size_t alignment);

  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;
  ~GuardedBytes();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  // Whether an address is in the bytes or in their guards.
  bool Surrounds(const void* address) const;

  // Whether something wrote to the gap that alignment leaves before the guard page.
  bool Overrun() const;

  // Makes every later access fault. False if the host refuses.
  bool Revoke();

 private:
  GuardedBytes() = default;

  uint8_t* mapping_ = nullptr;
  size_t mapping_size_ = 0;
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

enum class MemoryKind { kDevice, kPinned };

class Memory {
 public:
  struct Allocation {
    std::unique_ptr<GuardedBytes> bytes;
    MemoryKind kind;
  };

  // Null if the host has no room.
  void* Allocate(size_t size, MemoryKind kind);

  // CUDA_ERROR_ILLEGAL_ADDRESS says that the allocation, now freed, had been overrun.
  CUresult Free(const void* address, MemoryKind kind);

  // The allocation that holds all of a range, or null.
  const Allocation* Find(const void* address, size_t size) const;

  // Says where an address lies, such as "offset 1024 of a 1024-byte allocation".
  std::string Describe(const void* address) const;

  int64_t device_bytes() const { return device_bytes_; }
  int64_t allocation_count() const { return static_cast<int64_t>(live_.size()); }

 private:
  std::map<const uint8_t*, Allocation> live_;
  // The latest to be freed keep their addresses, so that a stale pointer faults.
  std::deque<std::unique_ptr<GuardedBytes>> freed_;
  int64_t device_bytes_ = 0;
};

}  // namespace shapevm::emulator
