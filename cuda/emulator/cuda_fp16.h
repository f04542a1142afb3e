// Stands in for NVIDIA's header of this name.
#pragma once

#include "half_types.h"

EMU_HALF_TYPE(__half, half, fp16)
using half = __half;
using half2 = __half2;
