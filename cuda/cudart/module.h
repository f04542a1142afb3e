// What a program that nvcc compiled tells the runtime of its kernels and variables, which came through PTX.
#pragma once

namespace emu::cudart {

struct Parameter {
  int offset, bytes;
  int itemsize;  // 0 unless it is known to be a pointer
  bool read_only;
};

struct Kernel {
  const char *symbol, *name;
  void (*run)(const char* parameters);
  const char* lacks;  // with no `run`, what has no translation
  int static_shared, max_threads, parameter_count;
  const Parameter* parameters;
};

struct Variable {
  const char* symbol;
  char** address;
  unsigned long bytes;
};

// A translation unit. Each list ends with a null symbol.
struct Unit {
  const Kernel* kernels;
  const Variable* variables;
};

}  // namespace emu::cudart
