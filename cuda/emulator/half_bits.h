// Conversions between float and the two 16-bit formats, rounding to nearest even.
#pragma once

namespace emu {

template <class To, class From>
inline To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// `when ? yes : no`, by masks, which a compiler vectorises where it would not a branch.
inline unsigned select(bool when, unsigned yes, unsigned no) { return no ^ ((yes ^ no) & -unsigned(when)); }

inline float bf16_to_float(unsigned short bits) { return bit_cast<float>(unsigned(bits) << 16); }

inline unsigned short float_to_bf16(float value) {
  const unsigned bits = bit_cast<unsigned>(value);
  return select(value != value, 0x7fff, (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline float fp16_to_float(unsigned short bits) {
  const unsigned sign = unsigned(bits & 0x8000) << 16, shifted = unsigned(bits & 0x7fff) << 13;
  // Scaling by the difference of the two exponent biases is exact, for subnormals too.
  const unsigned finite = bit_cast<unsigned>(bit_cast<float>(shifted) * 0x1p112f);
  return bit_cast<float>(sign | ((bits & 0x7c00) == 0x7c00 ? shifted | 0x7f800000 : finite));
}

inline unsigned short float_to_fp16(float value) {
  const unsigned bits = bit_cast<unsigned>(value) & 0x7fffffff, sign = bit_cast<unsigned>(value) >> 16 & 0x8000;
  const float size = bit_cast<float>(bits);
  if (size != size) return 0x7fff;
  if (size >= 65520.0f) return sign | 0x7c00;
  // Floats near 0.5 are 2^-24 apart, as fp16's subnormals are, so the addition does the rounding.
  if (size < 0x1p-14f) return sign | (bit_cast<unsigned>(size + 0.5f) - bit_cast<unsigned>(0.5f));
  return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}

}  // namespace emu
