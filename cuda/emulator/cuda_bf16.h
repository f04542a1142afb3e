// Stands in for NVIDIA's header of this name.
#pragma once

#include "half_types.h"

EMU_HALF_TYPE(__nv_bfloat16, bfloat16, bf16)
using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
