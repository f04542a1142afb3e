// Encodes keys and values in the bundled 8-bit formats. Both keep a NaN, so that a fault upstream is not hidden.
#pragma once

// To the nearest, ties to even. The format has no infinity, so larger values are clamped to 448.
__device__ __forceinline__ uint8_t to_e4m3(float x) {
  const float size = fminf(fabsf(x), 448.0f);
  const unsigned bits = __float_as_uint(size);
  const unsigned normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);  // keeps 3 of 23 bits
  const unsigned code = size < 1.0f / 64 ? unsigned(rintf(size * 512)) : normal;           // subnormals count 2^-9s
  return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | code;
}

// Infinite for a NaN, which a maximum would pass over.
__device__ __forceinline__ float magnitude(float x) { return x != x ? INFINITY : fabsf(x); }

// A row's scale makes its largest dim 127 or -127. A row that is not finite gets the scale NaN, and codes of 127.
__device__ __forceinline__ float int8_scale(float largest) { return largest < INFINITY ? largest / 127 : NAN; }
__device__ __forceinline__ int8_t to_int8(float x, float scale) {
  return scale > 0 ? int8_t(rintf(x / scale)) : scale == 0 ? 0 : 127;
}
