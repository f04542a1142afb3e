// The calls that nvcc generates to register a unit and to launch its kernels, and the uses of a symbol.
#include "cudart.h"

namespace emu::cudart {
namespace {

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
  std::string place;
};

std::map<const void*, const Kernel*> kernels;  // by the host's function
std::map<const void*, const Variable*> variables;
std::map<void**, const Variable*> managed;  // by the host's pointer to it
std::vector<Configuration> configurations;
std::string launch_place;  // of a `<<<...>>>`, whose launch comes from nvcc's code

template <class Entry>
const Entry* named(const Entry* list, const char* symbol) {
  while (list->symbol && strcmp(list->symbol, symbol)) ++list;
  return list->symbol ? list : nullptr;
}

const Unit& unit_of(void** handle) { return *reinterpret_cast<const Unit*>(handle); }

const Variable* variable_of(const void* symbol) {
  for (const auto& [pointer, variable] : managed) {
    if (*pointer == symbol) return variable;
  }
  return variables.count(symbol) ? variables[symbol] : nullptr;
}

void* symbol_bytes(const void* symbol, size_t offset, size_t bytes) {
  const Variable* variable = variable_of(symbol);
  return emu_symbol(variable ? *variable->address : symbol, offset, bytes);
}

}  // namespace

const Kernel& kernel_of(const void* function) {
  if (!kernels[function]) refuse("the function must be the name of a __global__ kernel");
  return *kernels[function];
}

Work launching(const void* function, dim3 grid, dim3 block, void** values, size_t shared) {
  const Kernel& kernel = kernel_of(function);
  const std::string place = launch_place.empty() ? emu_host_place() : launch_place;
  launch_place.clear();
  if (!kernel.run) needs_gpu(kernel.lacks);
  if (size_t threads = 1ul * block.x * block.y * block.z; threads <= 1024 && threads > size_t(kernel.max_threads)) {
    refuse("the " + std::to_string(threads) + " threads of the launch at " + place + " are above the __launch_bounds__ of " + kernel.name);
  }
  std::vector<char> packed(4096);
  std::vector<Argument> arguments;
  for (int i = 0; i < kernel.parameter_count; ++i) {
    const Parameter& parameter = kernel.parameters[i];
    if (parameter.offset + parameter.bytes > 4096) needs_gpu("a kernel with more than 4 KiB of parameters");
    memcpy(&packed[parameter.offset], values[i], parameter.bytes);
    arguments.push_back({parameter.itemsize ? *static_cast<void**>(values[i]) : nullptr, parameter.itemsize, parameter.read_only});
  }
  return [=, &kernel] {
    const Call call{place.c_str(), kernel.name, grid, block, shared, kernel.run, packed.data(), arguments.data(), kernel.parameter_count};
    emu_call(&call);
  };
}

}  // namespace emu::cudart

EMU_API void __cudaRegisterFatBinaryEnd(void**) {}
EMU_API void __cudaUnregisterFatBinary(void**) {}
EMU_API void __cudaRegisterFunction(void** unit, const char* function, char*, const char* symbol) {
  kernels[function] = named(unit_of(unit).kernels, symbol);
}
EMU_API void __cudaRegisterVar(void** unit, char* shadow, char*, const char* symbol) {
  variables[shadow] = named(unit_of(unit).variables, symbol);
}
EMU_API void __cudaRegisterManagedVar(void** unit, void** pointer, char*, const char* symbol) {
  managed[pointer] = named(unit_of(unit).variables, symbol);
}
EMU_API char __cudaInitModule(void**) {
  for (const auto& [pointer, variable] : managed) *pointer = emu_symbol(*variable->address, 0, 0);
  return true;
}

EMU_API unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return configurations.push_back({grid, block, shared, stream, emu_host_place()}), 0;
}
EMU_API cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, cudaStream_t* stream) {
  const Configuration& last = configurations.back();
  *grid = last.grid, *block = last.block, *shared = last.shared, *stream = last.stream, launch_place = last.place;
  return configurations.pop_back(), cudaSuccess;
}
EMU_API cudaError_t __cudaGetKernel(const void** handle, const void* function) { return *handle = function, cudaSuccess; }
EMU_API cudaError_t __cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(function, grid, block, values, shared, stream);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** values, size_t shared, cudaStream_t stream) {
  return submit(stream, launching(function, grid, block, values, shared));
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* launch, const void* function, void** values) {
  for (const cudaLaunchAttribute* attribute = launch->attrs; attribute != launch->attrs + launch->numAttrs; ++attribute) {
    if (attribute->id == cudaLaunchAttributeClusterDimension) needs_gpu("thread block clusters");
    if (attribute->id == cudaLaunchAttributeCooperative && attribute->val.cooperative) needs_gpu("a cooperative launch");
  }
  return cudaLaunchKernel(function, launch->gridDim, launch->blockDim, values, launch->dynamicSmemBytes, launch->stream);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) { return *pointer = symbol_bytes(symbol, 0, 0), cudaSuccess; }
cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  return symbol_bytes(symbol, 0, 0), *bytes = variable_of(symbol)->bytes, cudaSuccess;
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy(symbol_bytes(symbol, offset, bytes), from, bytes, kind);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind) {
  return cudaMemcpy(to, symbol_bytes(symbol, offset, bytes), bytes, kind);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes, size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(symbol_bytes(symbol, offset, bytes), from, bytes, kind, stream);
}
cudaError_t cudaMemcpyFromSymbolAsync(void* to, const void* symbol, size_t bytes, size_t offset, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(to, symbol_bytes(symbol, offset, bytes), bytes, kind, stream);
}
