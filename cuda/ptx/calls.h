// The functions that a card's driver supplies. Each is given the address of its result, and of each parameter.
#pragma once

#include "types.h"

namespace emu::ptx {

template <class T>
T& passed_as(u64 address) { return *reinterpret_cast<T*>(address); }

// The next of printf's arguments, which are packed at their own alignments.
template <class T>
T next_argument(u64& at) {
  at = (at + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
  return passed_as<T>(at - sizeof(T));
}

// vprintf. It returns the number of arguments.
inline void print(const u64* passed) {
  u64 arguments = passed_as<u64>(passed[2]);
  int& count = passed_as<int>(passed[0]) = 0;
  for (const char* at = passed_as<const char*>(passed[1]); *at; ++at) {
    if (*at != '%' || *++at == '%') {
      __builtin_putchar(*at);
      continue;
    }
    char conversion[64] = "%";
    int length = 1;
    for (; *at && length < 40 && __builtin_strchr("-+ #.*0123456789hlzjt", *at); ++at) {
      length += *at == '*' ? __builtin_sprintf(conversion + length, "%d", next_argument<int>(arguments))
                           : __builtin_sprintf(conversion + length, "%c", *at);
    }
    if (!(conversion[length] = *at)) break;
    if (__builtin_strchr("aAeEfFgG", *at)) __builtin_printf(conversion, next_argument<f64>(arguments));
    else if (__builtin_strpbrk(conversion, "lzjtsp") && *at != 'n') __builtin_printf(conversion, next_argument<u64>(arguments));
    else if (__builtin_strchr("cdiouxX", *at)) __builtin_printf(conversion, next_argument<int>(arguments));
    ++count;
  }
}

EMU_INLINE void fail_assertion(const u64* passed) {
  emu_fail("%s:%u: assertion `%s` failed", passed_as<const char*>(passed[1]), passed_as<u32>(passed[2]),
           passed_as<const char*>(passed[0]));
}

}  // namespace emu::ptx
