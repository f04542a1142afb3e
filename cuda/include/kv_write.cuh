// Encodes keys and values in the bundled 8-bit formats.
#pragma once

// To the nearest, ties to even. The format has no infinity, so larger values are clamped to 448.
__device__ __forceinline__ uint8_t to_e4m3(float x) {
  const float size = fminf(fabsf(x), 448.0f);
  const unsigned bits = __float_as_uint(size);
  const unsigned normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - ((127 - 7) << 3);  // keeps 3 of 23 bits
  const unsigned code = size < 1.0f / 64 ? unsigned(rintf(size * 512)) : normal;           // subnormals count 2^-9s
  return (__float_as_uint(x) >> 24 & 0x80) | code;
}

// A row's scale makes its largest dim 127 or -127.
__device__ __forceinline__ float int8_scale(float largest) { return largest / 127; }
__device__ __forceinline__ int8_t to_int8(float x, float scale) { return scale > 0 ? int8_t(rintf(x / scale)) : 0; }
