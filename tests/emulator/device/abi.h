// What a compiled kernel and the emulated driver know of each other. Like all that kernels
// include, it uses no standard header.
#pragma once

namespace shapevm::emulator {

inline constexpr int kWarpSize = 32;

struct Dim3 {
  unsigned x;
  unsigned y;
  unsigned z;
};

// What the lanes of a warp do together.
enum class Collective {
  kSyncWarp,
  kShuffle,
  kBallot,
  kMax,
  kSum,
  kLoadMatrices,
  kLoadMatricesTransposed,
  kMultiplyF16,
  kMultiplyBF16,
  kMultiplyTf32,
};

// One lane's part in a shuffle, a ballot or a reduction. The result replaces `word`.
struct WordOperands {
  unsigned word;
  int source_lane;
};

struct LoadMatricesOperands {
  unsigned* to;  // 4 words.
  const void* row;
};

struct MultiplyOperands {
  float* sums;        // 4 values.
  const unsigned* a;  // 4 words.
  unsigned b[2];
};

// The driver's services to a running thread.
struct Services {
  void (*sync_block)(const char* file, int line);
  // Returns once the whole warp has called it, with the results in `operands`.
  void (*join_warp)(Collective collective, void* operands);
  // A null `global` stands for zeros.
  void (*copy_async)(void* shared, const void* global, int bytes);
  void (*commit_copies)();
  void (*wait_for_copies)(int pending_groups);
  // Counts one look at a word that another block writes.
  void (*poll)();
  // Ends the launch.
  void (*misaligned)(const void* address, int alignment, const char* file, int line);
};

// The running thread's view of the device. Each compiled library exports one, which the driver
// keeps up to date.
struct Machine {
  Dim3 thread_index;
  Dim3 block_index;
  Dim3 block_size;
  Dim3 grid_size;
  int lane;
  unsigned char* shared;
  Services services;
};

// Exported for each `__global__` function, under kKernelPrefix and the function's name.
struct Kernel {
  void (*call)(void* const* parameters);
  int parameter_count;
  const int* parameter_sizes;
  const int* parameter_alignments;
  int max_threads;  // From `__launch_bounds__`.
};

inline constexpr char kKernelPrefix[] = "emulator_kernel_";
inline constexpr char kMachineSymbol[] = "emulator_machine";
inline constexpr char kArchitectureSymbol[] = "emulator_architecture";  // An int, such as 86.

}  // namespace shapevm::emulator
