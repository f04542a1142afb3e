// The runtime, as one unit, so that a switch between threads inlines into the operations.
#include "runtime.h"
#include "switch.cpp"

#include "async_copy.cpp"
#include "launch.cpp"
#include "pool.cpp"
#include "scheduler.cpp"
#include "stacks.cpp"
#include "tensor_ops.cpp"
#include "waiting.cpp"
#include "warp_ops.cpp"
