// The host's side of operand.cuh and epilogue.cuh: declares a product's operands and its stores.
#pragma once

#include <optional>
#include <string>

#include "ops/kernels/emitter.h"

namespace shapevm {

// What multiplies a product's tiles.
enum class Core : uint8_t { kScalar, kMma, kWgmma };

bool HasWgmma(const Job& job);

// The fastest that the job's target and precision allow for operands of `type`, short of 3xTF32.
Core BestCore(const Job& job, DType type);
Unit UnitOf(Core core, DType type);

// `value` at (batch, outer, inner).
struct Operand {
  struct Axis {
    Variable variable;
    Size size;
    std::string size_name;  // In the kernel.
  };

  // In elements.
  struct Strides {
    struct Stack {
      ExprId coordinate;  // A part of the batch, such as its sentence or its head.
      Size size;
      Size stride;
    };
    static constexpr size_t kMaxStacks = 2;

    Size offset;
    std::vector<Stack> stacks;
    Size outer = 0;
    Size inner = 0;
    bool rules_out_tma = false;  // Whatever the open sizes are, so it may decide a tiling.
  };

  // Finds which way the operand runs through memory.
  Operand(const Job& job, std::string name, ExprId value, Axis outer, Axis inner);

  Hook Load(Variable along, int width) const {
    return LoadHook({Variable::kBatch, outer.variable, inner.variable}, along, width, value,
                    {{name}});
  }

  bool MayUseTma() const { return strides && !strides->rules_out_tma; }

  std::string name;
  ExprId value;
  DType type;
  Axis outer;
  Axis inner;
  bool along_inner;  // Which way its hook's vectors run.
  int vector;

  std::optional<Strides> strides;  // If it is a load from plain stacks of matrices.
  bool is_computed;                // Rather than only loaded, or padded.
};

// How a skeleton wants an operand in shared memory.
struct TileLayout {
  Core core;
  bool k_major = true;    // Whether the lines of its SharedTile run along the inner axis.
  bool permuted = false;  // Whether those lines are ordered as Permuted in operand.cuh says.
  int tma_box_lines = 0;  // The lines in each box if TMA may load it, or 0.
  bool rounds_to_tf32 = false;
  bool may_round_late = false;  // Whether wgmma can take it from registers, and so round it there.
  bool is_shared = false;       // Whether the other blocks of an SM read the same elements.
  int loads_at_once = 8;        // Of a hook, as far as registers allow. It is a power of two.
};

enum class Loader : uint8_t { kTma, kCpAsync, kHook };

// Declares the operand's struct and hooks.
Loader AddOperand(Emitter& emitter, const Operand& operand, const TileLayout& layout);

// If one of the operand's Load hooks is a plain access, declares Base and Locate, which give its
// address, and returns its slot.
std::optional<int> AddLocate(Emitter& emitter, const Operand& operand, Hook hook);

// These see the sums of a column as the results from `first_result` on.
struct Stores {
  std::vector<Store> stores;
  DType sum_type;
  Size columns;
  int sums_per_column = 1;
  int first_result = 0;
};

// Declares the Fetch and Store hooks, for segments of `segment` sums.
void AddStores(Emitter& emitter, const Job& job, const Stores& stores, int segment);

}  // namespace shapevm
