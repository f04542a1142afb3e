// Stands in for NVIDIA's header of this name. The prelude has the constants.
#include "../../include/prelude.cuh"
