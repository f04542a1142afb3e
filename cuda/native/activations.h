// The activation functions, on vectors. The C library's scalar `expf` would cost a fifth of a long prompt's time.
#pragma once

#include "simd.h"

enum Activation : int32_t { NONE, SWIGLU, GELU_TANH, GEGLU_TANH, GELU_ERF };

INLINE bool is_gated(Activation activation) { return activation == SWIGLU || activation == GEGLU_TANH; }

// 1 + e^x, where e^x = 2^n e^r with |r| <= ln(2) / 2, and e^r is its Taylor series.
INLINE Floats one_plus_exp(Floats x) {
  const Ints overflows = x > 88.0f;
  x = where(x < -87.0f, splat(-87.0f), x);
  const Floats shifted = x * 1.442695041f + 0x1.8p23f;  // this sum has no fraction, and its low bits are n
  const Floats n = shifted - 0x1.8p23f;
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, so that the first product is exact
  constexpr float TERMS[] = {1 / 720.0f, 1 / 120.0f, 1 / 24.0f, 1 / 6.0f, 0.5f, 1, 1};
  Floats series = splat(1 / 5040.0f);
  UNROLL for (const float term : TERMS) series = multiply_add(series, r, splat(term));
  return where(overflows, splat(__builtin_inff()), 1.0f + series * Floats((Words(shifted) + 127) << 23));
}

INLINE Floats activate(Activation activation, Floats x) {
  if (activation == SWIGLU) return x / one_plus_exp(-x);
  if (activation != GELU_ERF) return x / one_plus_exp(-1.5957691216057308f * (x + 0.044715f * x * x * x));  // 2 / (1 + e^-2u) = 1 + tanh u
  for (int lane = 0; lane < LANES; ++lane) x[lane] *= 0.5f * (1.0f + __builtin_erff(0.7071067811865476f * x[lane]));
  return x;
}
