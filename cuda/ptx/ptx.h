// What translated PTX calls. It includes no standard header, since each kernel would pay to compile it.
#pragma once

#include "calls.h"
#include "floats.h"
#include "integers.h"
#include "matrices.h"
#include "memory.h"
#include "warps.h"
