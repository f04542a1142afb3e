// `kernel<<<grid, block>>>(arguments)` is rewritten to `EMU_KERNEL(kernel)(grid, block)(arguments)`.
#pragma once

#include <type_traits>

#include "api.h"

#define EMU_QUOTE(words) #words
#define EMU_TEXT(macro) EMU_QUOTE(macro)

// The second lambda is usable only where the name is one function, and not a template or an overload.
#define EMU_KERNEL(...)                                                                               \
  emu::Kernel{{__FILE__ ":" EMU_TEXT(__LINE__), #__VA_ARGS__},                                        \
              [=](const auto&... emu_values) { __VA_ARGS__(emu_values...); },                         \
              [](auto emu_probe) -> decltype(emu_probe(__VA_ARGS__)) { return {}; }}

namespace emu {

template <class... Parameters>
struct Signature {};

struct Probe {
  template <class... Parameters>
  Signature<Parameters...> operator()(void (*)(Parameters...)) const;
};

template <class T>
Argument describe(const T& value) {
  using Element = std::remove_pointer_t<T>;
  if constexpr (std::is_pointer_v<T> && !std::is_function_v<Element>) {
    return {(const void*)value, sizeof(std::conditional_t<std::is_void_v<Element>, char, Element>), std::is_const_v<Element>};
  }
  return {};
}

template <class Closure>
void run_closure(const char* closure) {
  (*reinterpret_cast<const Closure*>(closure))();
}

template <class Run, class... Values>
void launch(Call call, Run run, const Values&... values) {
  const Argument arguments[] = {describe(values)..., {}};
  const auto closure = [=] { run(values...); };
  static_assert(sizeof closure <= 4096, "a kernel's parameters may take 4 KiB at most");
  call.run = run_closure<decltype(closure)>;
  call.closure = &closure;
  call.arguments = arguments;
  call.argument_count = sizeof...(values);
  emu_call(&call);
}

template <class Run, class Known = void>
struct Launcher {
  Call call;
  Run run;

  template <class... Values>
  void operator()(Values... values) const { launch(call, run, values...); }
};

// With the parameters known, arguments convert as in a call, so that 0 and NULL can be pointers.
template <class Run, class... Parameters>
struct Launcher<Run, Signature<Parameters...>> {
  Call call;
  Run run;

  void operator()(Parameters... values) const { launch(call, run, values...); }

  template <class... Values, class = std::enable_if_t<sizeof...(Values) != sizeof...(Parameters)>>
  void operator()(Values... values) const { launch(call, run, values...); }  // with default arguments
};

template <class Run, class Ask>
struct Kernel {
  Call call;
  Run run;
  Ask ask;

  auto operator()(dim3 grid, dim3 block, size_t dynamic_shared = 0, const void* stream = nullptr) {
    call.grid = grid, call.block = block, call.dynamic_shared = dynamic_shared;
    if constexpr (std::is_invocable_v<Ask, Probe>) {
      return Launcher<Run, std::invoke_result_t<Ask, Probe>>{call, run};
    } else {
      return Launcher<Run>{call, run};
    }
  }
};

template <class Run, class Ask>
Kernel(Call, Run, Ask) -> Kernel<Run, Ask>;

}  // namespace emu
