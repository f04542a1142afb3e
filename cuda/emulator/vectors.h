// CUDA's vector types, with their alignment.
#pragma once

#include "abi.h"

#define EMU_VECTORS_2_AND_4(name, T)                                                 \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                 \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };      \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                         \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                 \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define EMU_VECTORS(name, T)     \
  struct name##3 { T x, y, z; }; \
  EMU_VECTORS_2_AND_4(name, T)

EMU_VECTORS(char, signed char)
EMU_VECTORS(uchar, unsigned char)
EMU_VECTORS(short, short)
EMU_VECTORS(ushort, unsigned short)
EMU_VECTORS(int, int)
EMU_VECTORS_2_AND_4(uint, unsigned)  // uint3 is in abi.h
EMU_VECTORS(longlong, long long)
EMU_VECTORS(ulonglong, unsigned long long)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)

// The host has one kind of load and one kind of store.
template <class T> T __ldg(const T* address) {
#ifdef EMU_SANITIZE
  emu_reads_as_constant(address);
#endif
  return *address;
}
template <class T> T __ldca(const T* address) { return *address; }
template <class T> T __ldcg(const T* address) { return *address; }
template <class T> T __ldcs(const T* address) { return *address; }
template <class T> void __stcg(T* address, T value) { *address = value; }
template <class T> void __stcs(T* address, T value) { *address = value; }
