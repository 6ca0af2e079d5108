#include "tools/vmrun/elements.h"

#include <Eigen/Core>
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace shapevm::tools {
namespace {

// Calls `visit` with a pointer to the elements. Bools are bytes.
template <typename Visitor>
auto VisitElements(const Array& array, Visitor visit) {
  void* data = array.data;
  switch (array.dtype) {
    case SVM_INT8:
      return visit(static_cast<int8_t*>(data));
    case SVM_INT16:
      return visit(static_cast<int16_t*>(data));
    case SVM_INT32:
      return visit(static_cast<int32_t*>(data));
    case SVM_INT64:
      return visit(static_cast<int64_t*>(data));
    case SVM_UINT16:
      return visit(static_cast<uint16_t*>(data));
    case SVM_UINT32:
      return visit(static_cast<uint32_t*>(data));
    case SVM_UINT64:
      return visit(static_cast<uint64_t*>(data));
    case SVM_FLOAT16:
      return visit(static_cast<Eigen::half*>(data));
    case SVM_BFLOAT16:
      return visit(static_cast<Eigen::bfloat16*>(data));
    case SVM_FLOAT32:
      return visit(static_cast<float*>(data));
    case SVM_FLOAT64:
      return visit(static_cast<double*>(data));
    default:
      return visit(static_cast<uint8_t*>(data));
  }
}

bool IsFloat(svm_dtype dtype) { return dtype >= SVM_FLOAT16 && dtype <= SVM_FLOAT64; }

double ValueAt(const Array& array, int64_t index) {
  return VisitElements(array, [index](auto* data) { return static_cast<double>(data[index]); });
}

std::string TextAt(const Array& array, int64_t index, int digits) {
  return VisitElements(array, [&]<typename T>(T* data) {
    if constexpr (std::is_integral_v<T>) {
      return absl::StrCat(+data[index]);
    } else {
      return absl::StrFormat("%.*g", digits, static_cast<double>(data[index]));
    }
  });
}

// The coordinates of the element at this position in memory.
std::string DescribePosition(const Array& array, int64_t index) {
  Sizes coordinates(array.shape.size());
  for (size_t step = 0; step < coordinates.size(); ++step) {
    const size_t axis = array.column_major ? step : coordinates.size() - 1 - step;
    coordinates[axis] = index % array.shape[axis];
    index /= array.shape[axis];
  }
  return DescribeSizes(coordinates);
}

// SplitMix64's output at this position of its sequence.
uint64_t RandomBits(uint64_t position) {
  uint64_t bits = position * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Estimated from a sample, and 0 if that has no finite nonzero value.
double MedianMagnitude(const Array& array) {
  constexpr int64_t kSamples = 4096;
  const int64_t count = array.count();
  std::vector<double> magnitudes;
  for (int64_t i = 0; i < std::min(count, kSamples); ++i) {
    const int64_t index = count > kSamples ? static_cast<int64_t>(RandomBits(i) % count) : i;
    const double value = ValueAt(array, index);
    if (std::isnormal(value)) magnitudes.push_back(std::abs(value));
  }
  if (magnitudes.empty()) return 0;
  const auto middle = magnitudes.begin() + (std::ssize(magnitudes) - 1) / 2;
  std::nth_element(magnitudes.begin(), middle, magnitudes.end());
  return *middle;
}

// Eigen makes a half from a float, and two roundings to nearest can miss the nearest. So the first
// goes to the odd neighbour, which is never a tie for the second.
template <typename T>
T Round(double value) {
  if constexpr (sizeof(T) >= sizeof(float)) {
    return static_cast<T>(value);
  } else {
    const auto near = static_cast<float>(value);
    if (near == value || !std::isfinite(near) || (std::bit_cast<uint32_t>(near) & 1) != 0)
      return T(near);
    return T(std::nextafter(near, value > near ? HUGE_VALF : -HUGE_VALF));
  }
}

bool IsExactly(double real, int64_t whole) {
  return std::abs(real) <= 0x1p63 && static_cast<__int128>(real) == whole;
}

template <typename T>
bool Agree(T actual, T expected, double tolerance, double typical) {
  if constexpr (std::is_integral_v<T>) {
    return actual == expected;
  } else {
    const auto got = static_cast<double>(actual);
    const auto wanted = static_cast<double>(expected);
    if (!std::isfinite(wanted)) return got == wanted || (std::isnan(got) && std::isnan(wanted));
    // Below the smallest normal number, errors stop shrinking with the value.
    const double floor = std::max(typical, static_cast<double>(std::numeric_limits<T>::min()));
    return std::abs(got - wanted) <= tolerance * (std::abs(wanted) + floor);
  }
}

}  // namespace

absl::StatusOr<Array> SeededArray(svm_dtype dtype, const Sizes& shape, uint64_t seed) {
  ASSIGN_OR_RETURN(Array array, Array::Allocate(dtype, shape));
  const int64_t count = array.count();
  const uint64_t start = RandomBits(seed + 1);
  VisitElements(array, [&]<typename T>(T* data) {
    for (int64_t i = 0; i < count; ++i) {
      const uint64_t bits = RandomBits(start + i);
      if constexpr (std::is_integral_v<T>) {
        data[i] = static_cast<T>(bits >> 63);
      } else {
        data[i] = T(static_cast<float>(static_cast<int64_t>(bits) >> 39) * 0x1p-24F);
      }
    }
  });
  return array;
}

bool StandsInFor(svm_dtype from, svm_dtype to) {
  if (from == to) return false;
  if (from == SVM_FLOAT32) return to == SVM_BFLOAT16;  // Which NumPy lacks.
  return from == SVM_INT64 || (from == SVM_FLOAT64 && IsFloat(to));
}

absl::StatusOr<Array> Convert(const Array& array, svm_dtype dtype) {
  ASSIGN_OR_RETURN(Array result, Array::Allocate(dtype, array.shape));
  result.column_major = array.column_major;
  const int64_t count = array.count();
  const auto* integers = reinterpret_cast<const int64_t*>(array.data);
  const int64_t converted = VisitElements(result, [&]<typename T>(T* data) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_integral_v<T>) {
        const int64_t value = integers[i];
        if (!std::in_range<T>(value) || (dtype == SVM_BOOL && value > 1)) return i;
        data[i] = static_cast<T>(value);
      } else {
        const double value = ValueAt(array, i);
        data[i] = Round<T>(value);
        const auto rounded = static_cast<double>(data[i]);
        if (std::isfinite(value) && !std::isfinite(rounded)) return i;
        if (array.dtype == SVM_INT64 && !IsExactly(rounded, integers[i])) return i;
      }
    }
    return count;
  });
  if (converted == count) return result;
  return Invalid("element ", DescribePosition(array, converted), " is ",
                 TextAt(array, converted, 17), ", which does not fit ", svm_dtype_name(dtype),
                 IsFloat(dtype) && !IsFloat(array.dtype) ? " exactly" : "");
}

std::string Summarize(const Array& array) {
  constexpr int64_t kShown = 6;
  constexpr int kDigits = 6;
  const int64_t count = array.count();
  std::string text = "[";
  for (int64_t i = 0; i < std::min(count, kShown); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : " ", TextAt(array, i, kDigits));
  }
  if (count <= kShown) return text + "]";

  text += " ...]";
  VisitElements(array, [&]<typename T>(T* data) {
    int64_t numbers = 0;
    int64_t lowest = 0;
    int64_t highest = 0;
    double sum = 0;
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<double>(data[i]);
      if (std::isnan(value)) continue;
      if (numbers == 0 || data[i] < data[lowest]) lowest = i;
      if (numbers == 0 || data[i] > data[highest]) highest = i;
      sum += value;
      ++numbers;
    }
    if (numbers > 0) {
      absl::StrAppend(&text, " min ", TextAt(array, lowest, kDigits), ", mean ",
                      sum / static_cast<double>(numbers), ", max ",
                      TextAt(array, highest, kDigits));
    }
    if (numbers < count) absl::StrAppend(&text, " (", count - numbers, " NaN)");
  });
  return text;
}

double DefaultTolerance(svm_dtype dtype, svm_precision precision) {
  constexpr double kElevenBits = 1e-2;  // Of significand, in float16 and in tf32.
  switch (dtype) {
    case SVM_BFLOAT16:
      return 8 * kElevenBits;
    case SVM_FLOAT16:
      return kElevenBits;
    case SVM_FLOAT32:
      return precision == SVM_PRECISION_EXACT ? 1e-4 : kElevenBits;
    case SVM_FLOAT64:
      return 1e-9;
    default:
      return 0;
  }
}

absl::Status Compare(const Array& actual, const Array& expected, double tolerance) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape) {
    return Invalid("expected ", expected.Describe(), ", got ", actual.Describe());
  }
  const int64_t count = expected.count();
  const double typical = MedianMagnitude(expected);
  int64_t wrong = 0;
  int64_t first = 0;
  VisitElements(expected, [&]<typename T>(T* wanted) {
    const auto* got = reinterpret_cast<const T*>(actual.data);
    for (int64_t i = 0; i < count; ++i) {
      if (!Agree(got[i], wanted[i], tolerance, typical) && wrong++ == 0) first = i;
    }
  });
  if (wrong == 0) return absl::OkStatus();
  constexpr int kDigits = 10;
  return Invalid(wrong, " of ", count, " elements differ",
                 IsFloat(expected.dtype) ? absl::StrCat(" beyond --tolerance ", tolerance) : "",
                 "; at ", DescribePosition(expected, first), " expected ",
                 TextAt(expected, first, kDigits), ", got ", TextAt(actual, first, kDigits));
}

}  // namespace shapevm::tools
