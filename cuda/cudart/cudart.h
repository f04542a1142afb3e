// CUDA's runtime library for a program that nvcc compiled. NVIDIA's headers declare each function, and the
// files here define it on the emulator. One that they leave out fails to link, and is reported by name.
#pragma once

#include <string.h>
#include <time.h>

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <string>
#include <type_traits>
#include <vector>

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#endif
#if __has_include(<curand.h>)
#include <curand.h>
#endif
#pragma GCC visibility pop

#include <host/api.h>
#include <host/card.h>

#include "module.h"

namespace emu::cudart {

using Work = std::function<void()>;

[[noreturn]] inline void refuse(const std::string& why) { emu_refuse(why.c_str()); }
[[noreturn]] inline void needs_gpu(const std::string& what) { refuse("@needs{" + what + "}"); }

// Does the work now, unless the stream is being captured into a graph.
cudaError_t submit(cudaStream_t stream, Work work);

Work launching(const void* function, dim3 grid, dim3 block, void** arguments, size_t shared);
Work copying(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width, size_t rows, cudaMemcpyKind);
Work copying(const cudaMemcpy3DParms& copy);
const Kernel& kernel_of(const void* function);

}  // namespace emu::cudart

using namespace emu::cudart;
