// Poisons lazily, by mapping one file of poison over and over, copy on write.
#include "tests/emulator/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "tests/emulator/fault.h"

namespace shapevm::emulator {
namespace {

constexpr size_t kGuardBytes = 1 << 20;
constexpr size_t kPoisonFileBytes = 8 << 20;  // 48 GB stays far below the limit on mappings.
constexpr size_t kAllocationAlignment = 256;
constexpr size_t kFreedAllocationsKept = 256;
constexpr int kUnbacked = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

size_t AlignUp(size_t size, size_t alignment) {
  return (size + alignment - 1) / alignment * alignment;
}

// Returns -1 on failure, which mmap then refuses.
int CreatePoisonFile() {
  const int file = memfd_create("poison", MFD_CLOEXEC);
  const std::string piece(kPoisonFileBytes / 128, static_cast<char>(kPoison));
  for (size_t done = 0; done < kPoisonFileBytes; done += piece.size()) {
    if (write(file, piece.data(), piece.size()) != static_cast<ssize_t>(piece.size())) return -1;
  }
  return file;
}

}  // namespace

std::unique_ptr<GuardedBytes> GuardedBytes::Create(size_t size, size_t alignment) {
  static const int poison_file = CreatePoisonFile();
  const size_t usable = AlignUp(size, getpagesize());
  void* mapping = mmap(nullptr, usable + 2 * kGuardBytes, PROT_NONE, kUnbacked, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;

  std::unique_ptr<GuardedBytes> bytes(new GuardedBytes);
  bytes->mapping_ = static_cast<uint8_t*>(mapping);
  bytes->mapping_size_ = usable + 2 * kGuardBytes;
  uint8_t* begin = bytes->mapping_ + kGuardBytes;
  bytes->data_ = begin + usable - AlignUp(size, alignment);
  bytes->size_ = size;
  for (size_t done = 0; done < usable; done += kPoisonFileBytes) {
    if (mmap(begin + done, std::min(kPoisonFileBytes, usable - done), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file, 0) == MAP_FAILED) {
      return nullptr;
    }
  }
  return bytes;
}

GuardedBytes::~GuardedBytes() { munmap(mapping_, mapping_size_); }

bool GuardedBytes::Surrounds(const void* address) const {
  return address >= mapping_ && address < mapping_ + mapping_size_;
}

bool GuardedBytes::Overrun() const {
  return std::any_of(data_ + size_, mapping_ + mapping_size_ - kGuardBytes,
                     [](uint8_t byte) { return byte != kPoison; });
}

bool GuardedBytes::Revoke() {
  return mmap(mapping_, mapping_size_, PROT_NONE, kUnbacked | MAP_FIXED, -1, 0) != MAP_FAILED;
}

void* Memory::Allocate(size_t size, MemoryKind kind) {
  std::unique_ptr<GuardedBytes> bytes = GuardedBytes::Create(size, kAllocationAlignment);
  if (bytes == nullptr) return nullptr;
  uint8_t* data = bytes->data();
  live_[data] = {std::move(bytes), kind};
  if (kind == MemoryKind::kDevice) device_bytes_ += size;
  return data;
}

CUresult Memory::Free(const void* address, MemoryKind kind) {
  const auto found = live_.find(static_cast<const uint8_t*>(address));
  if (found == live_.end() || found->second.kind != kind) {
    return Report(CUDA_ERROR_INVALID_VALUE, "cannot free ", Describe(address));
  }
  if (freed_.size() == kFreedAllocationsKept) freed_.pop_front();
  GuardedBytes& bytes = *freed_.emplace_back(std::move(found->second.bytes));
  live_.erase(found);
  if (kind == MemoryKind::kDevice) device_bytes_ -= bytes.size();
  const bool overrun = bytes.Overrun();
  if (!bytes.Revoke()) return CUDA_ERROR_OPERATING_SYSTEM;
  if (!overrun) return CUDA_SUCCESS;
  return Report(CUDA_ERROR_ILLEGAL_ADDRESS, "something wrote just past the end of a ", bytes.size(),
                "-byte allocation");
}

const Memory::Allocation* Memory::Find(const void* address, size_t size) const {
  const auto* begin = static_cast<const uint8_t*>(address);
  const auto after = live_.upper_bound(begin);
  if (after == live_.begin()) return nullptr;
  const auto& [data, allocation] = *std::prev(after);
  const size_t offset = begin - data;
  const size_t capacity = allocation.bytes->size();
  return offset < capacity && size <= capacity - offset ? &allocation : nullptr;
}

std::string Memory::Describe(const void* address) const {
  const auto within = [&](const GuardedBytes& bytes, const char* state) {
    return absl::StrCat("offset ", static_cast<const uint8_t*>(address) - bytes.data(), " of a ",
                        state, bytes.size(), "-byte allocation");
  };
  for (const auto& [data, allocation] : live_) {
    if (allocation.bytes->Surrounds(address)) return within(*allocation.bytes, "");
  }
  for (const auto& bytes : freed_) {
    if (bytes->Surrounds(address)) return within(*bytes, "freed ");
  }
  return absl::StrCat("address 0x", absl::Hex(address), ", which is in no allocation");
}

}  // namespace shapevm::emulator
