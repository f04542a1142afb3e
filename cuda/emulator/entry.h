// Calls a kernel or a program's entry, whose arguments have eight bytes each. Either compiler can take this file.
#pragma once

#include <stdlib.h>

#include <utility>

namespace emu {

template <class Result, class... Parameters, size_t... I>
Result call(Result (*entry)(Parameters...), const char* arguments, std::index_sequence<I...>) {
  return entry(*reinterpret_cast<const Parameters*>(arguments + 8 * I)...);
}

template <class Result, class... Parameters>
Result call(Result (*entry)(Parameters...), const char* arguments) {
  return call(entry, arguments, std::index_sequence_for<Parameters...>());
}

}  // namespace emu
