// Reads and writes assembly's numbers and tensor literals, without losing a bit.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "ops/ir/tensor.h"
#include "vm/assembly/lexer.h"

namespace shapevm::vm {

// The type of a number that states none: bool, i64 or f32.
DType NaturalType(const Token& number);

// Takes a number, and gives the bits of that element.
absl::StatusOr<uint64_t> ParseElement(Lexer& lexer, DType dtype);
absl::StatusOr<int64_t> ParseInteger(Lexer& lexer);

// The shortest decimal that gives these bits back, or else the bits in hexadecimal.
std::string FormatElement(DType dtype, uint64_t bits);

bool StartsLiteral(const Token& token);
absl::StatusOr<Tensor> ParseLiteral(Lexer& lexer);
std::string FormatLiteral(const Tensor& constant);

}  // namespace shapevm::vm
