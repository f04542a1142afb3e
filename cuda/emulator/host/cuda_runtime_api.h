// Stands in for NVIDIA's header of this name.
#include "cuda_runtime.h"
