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

// vprintf. It returns the number of arguments. The text is written in one call, as other workers print too.
inline void print(const u64* passed) {
  u64 arguments = passed_as<u64>(passed[2]);
  int& count = passed_as<int>(passed[0]) = 0;
  char text[4096] = "";
  u64 used = 0;
  const auto add = [&](const char* conversion, auto value) {
    if ((used += __builtin_snprintf(text + used, sizeof text - used, conversion, value)) < sizeof text) return;
    text[used -= __builtin_snprintf(nullptr, 0, conversion, value)] = 0;  // it does not fit, so it goes alone
    __builtin_printf("%s", text), __builtin_printf(conversion, value);
    text[used = 0] = 0;
  };
  for (const char* at = passed_as<const char*>(passed[1]); *at; ++at) {
    if (*at != '%' || *++at == '%') {
      add("%c", *at);
      continue;
    }
    char conversion[64] = "%";
    int length = 1;
    for (; *at && length < 40 && __builtin_strchr("-+ #.*0123456789hlzjt", *at); ++at) {
      length += *at == '*' ? __builtin_sprintf(conversion + length, "%d", next_argument<int>(arguments))
                           : __builtin_sprintf(conversion + length, "%c", *at);
    }
    if (!(conversion[length] = *at)) break;
    if (__builtin_strchr("aAeEfFgG", *at)) add(conversion, next_argument<f64>(arguments));
    else if (__builtin_strpbrk(conversion, "lzjtsp") && *at != 'n') add(conversion, next_argument<u64>(arguments));
    else if (__builtin_strchr("cdiouxX", *at)) add(conversion, next_argument<int>(arguments));
    ++count;
  }
  __builtin_printf("%s", text);
}

EMU_INLINE void fail_assertion(const u64* passed) {
  emu_fail("%s:%u: assertion `%s` failed", passed_as<const char*>(passed[1]), passed_as<u32>(passed[2]),
           passed_as<const char*>(passed[0]));
}

}  // namespace emu::ptx
