// Registers that live within one block need only a backward scan of it. The few that cross blocks
// are solved 64 at a time, as bits, and each batch visits only the blocks where one of them lives.
// So the cost is linear in the code, plus a 64th of the (register, block) pairs that are live.
#include "vm/format/liveness.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <queue>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/status.h"

namespace shapevm::vm {
namespace {

using Mask = uint64_t;
constexpr int kBatchSize = 64;

// Bounds on the time and memory that contrived control flow can take.
constexpr int64_t kMaxVisitsPerInstruction = 2048;
constexpr int64_t kMaxDropsPerInstruction = 256;

struct Block {
  int begin = 0;
  int end = 0;
  absl::InlinedVector<int, 2> successors;
  absl::InlinedVector<int, 2> predecessors;
  Registers needed_later;  // Those of the registers that it mentions.
};

// What one batch of registers does in a block.
struct Flow {
  Mask reads = 0;  // Before any write in the block.
  Mask writes = 0;
  Mask live_in = 0;
  Mask live_out = 0;
  Mask dropped_on_arrival = 0;
  bool queued = false;
};

// A register's first mention in a block.
struct Mention {
  Register number;
  int block;
  int instruction;
  bool is_read;
};

struct Drop {
  int list;  // As Liveness numbers them.
  Register number;
};

absl::InlinedVector<int, 2> JumpTargets(const Instruction& instruction) {
  if (instruction.opcode == Opcode::kJump) return {instruction.target};
  if (instruction.opcode == Opcode::kBranch) return {instruction.target, instruction.otherwise};
  return {};
}

bool FallsThrough(const Instruction& instruction) {
  return instruction.opcode != Opcode::kReturn && JumpTargets(instruction).empty();
}

std::vector<Block> FindBlocks(const std::vector<Instruction>& code) {
  const int length = static_cast<int>(code.size());
  std::vector<bool> starts_block(length + 1);
  starts_block[0] = true;
  for (int at = 0; at < length; ++at) {
    for (const int target : JumpTargets(code[at])) starts_block[target] = true;
    if (!FallsThrough(code[at])) starts_block[at + 1] = true;
  }

  std::vector<Block> blocks;
  std::vector<int> block_of(length);
  for (int at = 0; at < length; ++at) {
    if (starts_block[at]) blocks.push_back({.begin = at});
    blocks.back().end = at + 1;
    block_of[at] = static_cast<int>(blocks.size()) - 1;
  }
  for (int index = 0; index < blocks.size(); ++index) {
    Block& block = blocks[index];
    const Instruction& last = code[block.end - 1];
    if (FallsThrough(last)) block.successors.push_back(index + 1);
    for (const int target : JumpTargets(last)) block.successors.push_back(block_of[target]);
    for (const int successor : block.successors) blocks[successor].predecessors.push_back(index);
  }
  return blocks;
}

class Analysis {
 public:
  Analysis(const Function& function, absl::FunctionRef<std::string(int)> locate)
      : function_(function),
        locate_(locate),
        blocks_(FindBlocks(function.instructions)),
        flows_(blocks_.size()),
        slots_(function.register_count, kLocal),
        used_on_entry_(function.inputs.size()) {}

  absl::StatusOr<std::vector<Drop>> Run() && {
    const std::vector<std::vector<Mention>> batches = BatchCrossingRegisters();
    const int64_t length = std::ssize(function_.instructions);
    for (size_t batch = 0; batch < batches.size(); ++batch) {
      Propagate(batches[batch]);
      RETURN_IF_ERROR(Collect(batches[batch], &crossing_[batch * kBatchSize]));
      if (visits_ > kMaxVisitsPerInstruction * length ||
          drops_.size() > kMaxDropsPerInstruction * std::max<int64_t>(length, 1 << 14)) {
        return Invalid(locate_(Site::kSignature), ": too many registers are live across too many ",
                       "branches: the limits are ", kMaxVisitsPerInstruction, " steps and ",
                       kMaxDropsPerInstruction,
                       " dropped registers for each instruction; split the function");
      }
    }
    for (Register input = 0; input < used_on_entry_.size(); ++input) {
      if (!used_on_entry_[input]) drops_.push_back({0, input});
    }
    ScanBlocks();
    return std::move(drops_);
  }

 private:
  static constexpr int kLocal = -1;

  Mask Bit(Register number) const { return Mask{1} << slots_[number] % kBatchSize; }

  // A register crosses blocks if some block reads it before writing it.
  std::vector<std::vector<Mention>> BatchCrossingRegisters() {
    std::vector<Mention> mentions;
    std::vector<int> last_block(function_.register_count, -1);
    for (int block = 0; block < blocks_.size(); ++block) {
      for (int at = blocks_[block].begin; at < blocks_[block].end; ++at) {
        const auto note = [&](Register number, bool is_read) {
          if (number == kNoRegister || std::exchange(last_block[number], block) == block) return;
          mentions.push_back({number, block, at, is_read});
          if (!is_read || slots_[number] != kLocal) return;
          slots_[number] = static_cast<int>(crossing_.size());
          crossing_.push_back(number);
        };
        for (const Register number : function_.instructions[at].operands) note(number, true);
        for (const Register number : function_.instructions[at].results) note(number, false);
      }
    }
    std::vector<std::vector<Mention>> batches((crossing_.size() + kBatchSize - 1) / kBatchSize);
    for (const Mention& mention : mentions) {
      const int slot = slots_[mention.number];
      if (slot != kLocal) batches[slot / kBatchSize].push_back(mention);
    }
    return batches;
  }

  // Takes later blocks first, so that code without loops needs one visit to each.
  void Propagate(absl::Span<const Mention> mentions) {
    std::priority_queue<int> queue;
    const auto enqueue = [&](int block) {
      if (!std::exchange(flows_[block].queued, true)) queue.push(block);
    };
    for (const Mention& mention : mentions) {
      Flow& flow = flows_[mention.block];
      (mention.is_read ? flow.reads : flow.writes) |= Bit(mention.number);
      enqueue(mention.block);
    }
    while (!queue.empty()) {
      const int block = queue.top();
      queue.pop();
      visited_.push_back(block);
      Flow& flow = flows_[block];
      flow.queued = false;
      flow.live_in = flow.reads | (flow.live_out & ~flow.writes);
      for (const int predecessor : blocks_[block].predecessors) {
        ++visits_;
        if ((flow.live_in & ~flows_[predecessor].live_out) == 0) continue;
        flows_[predecessor].live_out |= flow.live_in;
        enqueue(predecessor);
      }
    }
  }

  // Reads off a solved batch, whose bit i is registers[i], and clears it for the next.
  absl::Status Collect(absl::Span<const Mention> mentions, const Register* registers) {
    for (Mask mask = flows_[0].live_in; mask != 0; mask &= mask - 1) {
      const Register number = registers[std::countr_zero(mask)];
      if (number >= used_on_entry_.size()) return ReadBeforeWrite(number, mentions);
      used_on_entry_[number] = true;
    }
    for (const Mention& mention : mentions) {
      if ((flows_[mention.block].live_out & Bit(mention.number)) == 0) continue;
      blocks_[mention.block].needed_later.push_back(mention.number);
    }
    for (const int block : visited_) {
      for (const int successor : blocks_[block].successors) {
        Flow& flow = flows_[successor];
        Mask dead = flows_[block].live_out & ~flow.live_in & ~flow.dropped_on_arrival;
        flow.dropped_on_arrival |= dead;
        for (; dead != 0; dead &= dead - 1) {
          drops_.push_back({2 * blocks_[successor].begin, registers[std::countr_zero(dead)]});
        }
      }
    }
    for (const int block : visited_) {
      flows_[block] = {};
      for (const int successor : blocks_[block].successors) flows_[successor] = {};
    }
    visited_.clear();
    return absl::OkStatus();
  }

  // Follows the unwritten register from the entry to an instruction that reads it.
  absl::Status ReadBeforeWrite(Register number, absl::Span<const Mention> mentions) const {
    std::vector<bool> reached(blocks_.size());
    for (std::vector<int> stack = {0}; !stack.empty();) {
      const int block = stack.back();
      stack.pop_back();
      if (reached[block] || (flows_[block].live_in & Bit(number)) == 0) continue;
      reached[block] = true;
      stack.insert(stack.end(), blocks_[block].successors.begin(), blocks_[block].successors.end());
    }
    const Mention& read = *std::ranges::find_if(mentions, [&](const Mention& mention) {
      return mention.number == number && mention.is_read && reached[mention.block];
    });
    const Registers& operands = function_.instructions[read.instruction].operands;
    const auto operand = std::ranges::find(operands, number) - operands.begin();
    return Invalid(locate_(read.instruction), ": operand ", operand + 1,
                   " can be read before it is written");
  }

  void ScanBlocks() {
    std::vector<int> live_in_block(function_.register_count, -1);
    for (int index = 0; index < blocks_.size(); ++index) {
      const Block& block = blocks_[index];
      for (const Register number : block.needed_later) live_in_block[number] = index;
      for (int at = block.end; at-- > block.begin;) {
        const Instruction& instruction = function_.instructions[at];
        for (const Registers* registers : {&instruction.operands, &instruction.results}) {
          for (const Register number : *registers) {
            if (number == kNoRegister) continue;
            if (std::exchange(live_in_block[number], index) == index) continue;
            drops_.push_back({2 * at + 1, number});
          }
        }
        for (const Register number : instruction.results) {
          if (number != kNoRegister) live_in_block[number] = -1;
        }
        for (const Register number : instruction.operands) {
          if (number != kNoRegister) live_in_block[number] = index;
        }
      }
    }
  }

  const Function& function_;
  absl::FunctionRef<std::string(int)> locate_;
  std::vector<Block> blocks_;
  std::vector<Flow> flows_;
  std::vector<Register> crossing_;
  std::vector<int> slots_;  // Each register's position in `crossing_`.
  std::vector<bool> used_on_entry_;
  std::vector<int> visited_;  // The blocks that the current batch has touched.
  int64_t visits_ = 0;
  std::vector<Drop> drops_;
};

}  // namespace

absl::StatusOr<Liveness> Liveness::Analyze(const Function& function,
                                           absl::FunctionRef<std::string(int)> locate) {
  ASSIGN_OR_RETURN(const std::vector<Drop> drops, Analysis(function, locate).Run());

  // A counting sort, which leaves each list's start where its end was.
  Liveness liveness;
  liveness.starts_.resize(2 * function.instructions.size() + 1);
  for (const Drop& drop : drops) ++liveness.starts_[drop.list];
  std::partial_sum(liveness.starts_.begin(), liveness.starts_.end(), liveness.starts_.begin());
  liveness.registers_.resize(drops.size());
  for (const Drop& drop : drops) liveness.registers_[--liveness.starts_[drop.list]] = drop.number;
  return liveness;
}

}  // namespace shapevm::vm
