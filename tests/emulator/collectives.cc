// Shuffles, votes and tensor-core fragments, laid out as the PTX manual has them.
#include "tests/emulator/collectives.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "tests/emulator/device/half.h"

namespace shapevm::emulator {
namespace {

template <typename Operands>
Operands& As(void* operands) {
  return *static_cast<Operands*>(operands);
}

void Shuffle(const WarpOperands& lanes) {
  unsigned words[kWarpSize];
  for (int lane = 0; lane < kWarpSize; ++lane) words[lane] = As<WordOperands>(lanes[lane]).word;
  for (void* lane : lanes) {
    auto& operands = As<WordOperands>(lane);
    operands.word = words[operands.source_lane & (kWarpSize - 1)];
  }
}

// Folds from the last lane to the first, and gives every lane the result.
template <typename Combine>
void Fold(const WarpOperands& lanes, Combine combine) {
  unsigned result = 0;
  for (int lane = kWarpSize - 1; lane >= 0; --lane) {
    result = combine(result, As<WordOperands>(lanes[lane]).word);
  }
  for (void* lane : lanes) As<WordOperands>(lane).word = result;
}

// In every fragment, four neighboring lanes share a row (or, of the right operand, a column).
int GroupOf(int lane) { return lane / 4; }
int PlaceInGroup(int lane) { return lane % 4; }

void LoadMatrices(const WarpOperands& lanes, bool transpose) {
  uint16_t matrices[4][8][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    std::memcpy(matrices[lane / 8][lane % 8], As<LoadMatricesOperands>(lanes[lane]).row, 16);
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const int row = GroupOf(lane);
    const int column = 2 * PlaceInGroup(lane);
    for (int i = 0; i < 4; ++i) {
      const auto& matrix = matrices[i];
      const unsigned low = transpose ? matrix[column][row] : matrix[row][column];
      const unsigned high = transpose ? matrix[column + 1][row] : matrix[row][column + 1];
      As<LoadMatricesOperands>(lanes[lane]).to[i] = low | high << 16;
    }
  }
}

// `element(word, i)` is the ith of the `kPacked` values that a word holds.
template <int kPacked, typename Element>
void Multiply(const WarpOperands& lanes, Element element) {
  constexpr int kDepth = 8 * kPacked;
  float left[16][kDepth];
  float right[kDepth][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const auto& operands = As<MultiplyOperands>(lanes[lane]);
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < kPacked; ++i) {
        const int k = half * kDepth / 2 + PlaceInGroup(lane) * kPacked + i;
        left[GroupOf(lane)][k] = element(operands.a[2 * half], i);
        left[GroupOf(lane) + 8][k] = element(operands.a[2 * half + 1], i);
        right[k][GroupOf(lane)] = element(operands.b[half], i);
      }
    }
  }
  float products[16][8] = {};
  for (int k = 0; k < kDepth; ++k) {
    for (int row = 0; row < 16; ++row) {
      for (int column = 0; column < 8; ++column) {
        products[row][column] += left[row][k] * right[k][column];
      }
    }
  }
  for (int lane = 0; lane < kWarpSize; ++lane) {
    float* sums = As<MultiplyOperands>(lanes[lane]).sums;
    for (int i = 0; i < 4; ++i) {
      sums[i] += products[GroupOf(lane) + i / 2 * 8][2 * PlaceInGroup(lane) + i % 2];
    }
  }
}

}  // namespace

void Complete(Collective collective, const WarpOperands& lanes) {
  switch (collective) {
    case Collective::kSyncWarp:
      return;
    case Collective::kShuffle:
      return Shuffle(lanes);
    case Collective::kBallot:
      return Fold(lanes, [](unsigned votes, unsigned vote) { return votes << 1 | vote; });
    case Collective::kMax:
      return Fold(lanes, [](unsigned a, unsigned b) { return std::max(a, b); });
    case Collective::kSum:
      return Fold(lanes, [](unsigned a, unsigned b) { return a + b; });
    case Collective::kLoadMatrices:
      return LoadMatrices(lanes, /*transpose=*/false);
    case Collective::kLoadMatricesTransposed:
      return LoadMatrices(lanes, /*transpose=*/true);
    case Collective::kMultiplyF16:
      return Multiply<2>(lanes, [](unsigned word, int i) { return WidenF16(word >> 16 * i); });
    case Collective::kMultiplyBF16:
      return Multiply<2>(lanes, [](unsigned word, int i) { return WidenBF16(word >> 16 * i); });
    case Collective::kMultiplyTf32:
      return Multiply<1>(lanes, [](unsigned word, int) { return FloatOf(word & 0xffffe000); });
  }
}

const char* NameOf(Collective collective) {
  switch (collective) {
    case Collective::kSyncWarp:
      return "SyncWarp";
    case Collective::kShuffle:
      return "a shuffle";
    case Collective::kBallot:
      return "Ballot";
    case Collective::kMax:
      return "WarpMax";
    case Collective::kSum:
      return "WarpSum";
    case Collective::kLoadMatrices:
    case Collective::kLoadMatricesTransposed:
      return "LoadMatrices";
    case Collective::kMultiplyF16:
    case Collective::kMultiplyBF16:
    case Collective::kMultiplyTf32:
      break;
  }
  return "MultiplyMatrices";
}

}  // namespace shapevm::emulator
