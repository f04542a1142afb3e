// The sanitizing runtime, as one unit, so that each hook inlines the checks that it makes.
#include "../runtime/runtime.cpp"

#include "access.cpp"
#include "counts.cpp"
#include "events.cpp"
#include "harmless.cpp"
#include "hooks.cpp"
#include "order.cpp"
#include "regions.cpp"
#include "report.cpp"
#include "sampling.cpp"
#include "signals.cpp"
#include "team.cpp"

#include "../host/copied_back.cpp"
#include "../host/heap.cpp"
#include "../host/memory.cpp"
#include "../host/program.cpp"
