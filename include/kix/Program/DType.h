#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kix {

/// A Bool takes one byte, 0 or 1. Cases write it as "u8".
enum class DType : uint8_t { F32, F16, BF16, F64, Bool, I8, U8, I16, I32, I64 };

int byteSize(DType type);
bool isFloat(DType type);
/// "f32", "bf16", "bool", ...
std::string_view nameOf(DType type);
std::optional<DType> parseDType(std::string_view name);

} // namespace kix
