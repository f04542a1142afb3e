// Stands in for the C library's header, so that a failed assertion ends the launch and not the process.
#include "abi.h"

#undef assert
#ifdef NDEBUG
#define assert(...) void()
#else
#define assert(...) \
  ((__VA_ARGS__) ? void() : emu_fail("%s:%d: assertion `%s` failed", __FILE__, __LINE__, #__VA_ARGS__))
#endif
