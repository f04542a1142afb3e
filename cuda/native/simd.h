// The host's vectors. Arithmetic uses the vector extensions of GCC and Clang, which serve any processor.
// Only what a compiler does badly, or not at all, has a branch for AVX2 and one for NEON.
#pragma once

#include <half_bits.h>
#include <stdint.h>

#if defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define SIMD_AVX2
#include <immintrin.h>
#ifdef __AVX512DQ__
#define SIMD_AVX512  // as well, for products of many rows
#endif
#elif defined(__aarch64__)
#define SIMD_NEON
#include <arm_neon.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

#ifdef SIMD_AVX2
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Shorts __attribute__((vector_size(2 * LANES)));
typedef float Four __attribute__((vector_size(16)));

// Neither needs alignment.
template <class V>
INLINE V read(const void* from) {
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
INLINE void write(void* to, V value) { __builtin_memcpy(to, &value, sizeof value); }

INLINE Floats splat(float value) { return value - Floats{}; }
INLINE Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }
INLINE Floats where(Ints mask, Floats yes, Floats no) { return Floats((mask & Ints(yes)) | (~mask & Ints(no))); }

// Spelled out, and the file is compiled with no contraction, so that every loop rounds alike.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(SIMD_AVX2)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(SIMD_NEON)
  return vfmaq_f32(c, a, b);
#else
  return a * b + c;
#endif
}

// The sum of the lanes of each of four vectors.
INLINE Four totals(Floats a, Floats b, Floats c, Floats d) {
#if defined(SIMD_AVX2)
  const Floats ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
  const Floats cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
  const Floats all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xee);
  return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
#else
  const auto lane = [&](int at) { return Four{a[at], b[at], c[at], d[at]}; };
  return (lane(0) + lane(2)) + (lane(1) + lane(3));
#endif
}

INLINE float total(Floats values) { return totals(values, values, values, values)[0]; }

INLINE Words widen(Shorts values) {
#ifdef SIMD_AVX2
  return Words(_mm256_cvtepu16_epi32(__m128i(values)));
#else
  return __builtin_convertvector(values, Words);
#endif
}

// LANES bytes: unsigned, as words, and with their signs extended, as shorts.
#ifdef SIMD_AVX2
INLINE Words widen_bytes(const void* from) { return Words(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)from))); }
INLINE Shorts extend_bytes(const void* from) { return Shorts(_mm_cvtepi8_epi16(_mm_loadl_epi64((const __m128i*)from))); }
#else
typedef int8_t Bytes __attribute__((vector_size(LANES)));
INLINE Shorts extend_bytes(const void* from) { return __builtin_convertvector(read<Bytes>(from), Shorts); }
INLINE Words widen_bytes(const void* from) { return widen(extend_bytes(from) & 0xff); }
#endif

// The three dtypes. `load` widens LANES elements, and `store` rounds to nearest even.
struct float32 {
  float bits;
  static INLINE Floats load(const float32* from) { return read<Floats>(from); }
  static INLINE void store(float32* to, Floats values) { write(to, values); }
};

struct bfloat16 {
  uint16_t bits;
  static INLINE Floats load(const bfloat16* from) { return Floats(widen(read<Shorts>(from)) << 16); }
  static INLINE void store(bfloat16* to, Floats values) {
    const Words bits = Words(values), rounded = bits + 0x7fff + (bits >> 16 & 1);
    write(to, __builtin_convertvector(Words(where(values == values, Floats(rounded), splat(__builtin_nanf("")))) >> 16, Shorts));
  }
};

struct float16 {
  uint16_t bits;
#if defined(SIMD_AVX2)
  static INLINE Floats widened(Shorts bits) { return _mm256_cvtph_ps(__m128i(bits)); }
  static INLINE void store(float16* to, Floats values) { write(to, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)); }
#elif defined(SIMD_NEON)
  static INLINE Floats widened(Shorts bits) { return vcvt_f32_f16(float16x4_t(bits)); }
  static INLINE void store(float16* to, Floats values) { write(to, vcvt_f16_f32(values)); }
#else
  static INLINE Floats widened(Shorts bits) {
    Floats values;
    for (int lane = 0; lane < LANES; ++lane) values[lane] = emu::fp16_to_float(bits[lane]);
    return values;
  }
  static INLINE void store(float16* to, Floats values) {
    for (int lane = 0; lane < LANES; ++lane) to[lane].bits = emu::float_to_fp16(values[lane]);
  }
#endif
  static INLINE Floats load(const float16* from) { return widened(read<Shorts>(from)); }
};

// At the end of a row, `count` may be less than LANES. The other lanes load as zero, and are not stored.
template <class T>
INLINE Floats load(const T* from, int count) {
  if (__builtin_expect(count >= LANES, 1)) return T::load(from);
  T padded[LANES] = {};
  __builtin_memcpy(padded, from, count * sizeof(T));
  return T::load(padded);
}

template <class T>
INLINE void store(T* to, Floats values, int count) {
  if (__builtin_expect(count >= LANES, 1)) return T::store(to, values);
  T padded[LANES];
  T::store(padded, values);
  __builtin_memcpy(to, padded, count * sizeof(T));
}

template <class T>
INLINE Floats rounded_to(Floats values) {
  T narrow[LANES];
  T::store(narrow, values);
  return T::load(narrow);
}

INLINE float to_float(float32 value) { return value.bits; }
INLINE float to_float(bfloat16 value) { return emu::bf16_to_float(value.bits); }
INLINE float to_float(float16 value) { return float16::widened(Shorts{value.bits})[0]; }

// Keeps a compiler from loading a value again for each instruction that uses it.
INLINE Floats in_register(Floats value) {
#ifdef SIMD_AVX2
  asm("" : "+x"(value));
#endif
  return value;
}
