// cuRAND's host API. The distributions are the same as a card's, but the numbers are not.
// Its device API, in curand_kernel.h, is NVIDIA's own code and needs nothing here.
#include "cudart.h"

struct curandGenerator_st {
  bool on_device;
  std::mt19937_64 engine;
  cudaStream_t stream = nullptr;
  unsigned long long seed = 0;
};

namespace emu::cudart {
namespace {

curandStatus_t create(curandGenerator_t* generator, curandRngType_t type, bool on_device) {
  if (type >= CURAND_RNG_QUASI_DEFAULT) needs_gpu("cuRAND's quasi-random generators");
  emu_note("cuRAND's numbers here have the right distribution, but are not those that a card gives for the seed");
  return *generator = new curandGenerator_st{on_device, std::mt19937_64(0)}, CURAND_STATUS_SUCCESS;
}

template <class T, class Draw>
curandStatus_t generate(curandGenerator_t generator, T* out, size_t count, Draw draw) {
  submit(generator->stream, [=]() mutable {
    if (generator->on_device) emu_use("cuRAND's output", out, count * sizeof(T), true);
    std::generate_n(out, count, [&] { return draw(generator->engine); });
  });
  return CURAND_STATUS_SUCCESS;
}

// Above 0, and up to 1.
template <class T>
T uniform(std::mt19937_64& engine) {
  constexpr int BITS = std::numeric_limits<T>::digits;
  return T((engine() >> (64 - BITS)) + 1) / (1ull << BITS);
}

template <class T, class Draw>
curandStatus_t generate_pairs(curandGenerator_t generator, T* out, size_t count, Draw draw) {
  return count % 2 ? CURAND_STATUS_LENGTH_NOT_MULTIPLE : generate(generator, out, count, draw);
}

}  // namespace
}  // namespace emu::cudart

curandStatus_t curandCreateGenerator(curandGenerator_t* generator, curandRngType_t type) { return create(generator, type, true); }
curandStatus_t curandCreateGeneratorHost(curandGenerator_t* generator, curandRngType_t type) { return create(generator, type, false); }
curandStatus_t curandDestroyGenerator(curandGenerator_t generator) { return delete generator, CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t stream) { return generator->stream = stream, CURAND_STATUS_SUCCESS; }
curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator, unsigned long long seed) {
  return generator->engine.seed(generator->seed = seed), CURAND_STATUS_SUCCESS;
}
curandStatus_t curandSetGeneratorOffset(curandGenerator_t generator, unsigned long long offset) {
  return generator->engine.seed(generator->seed), generator->engine.discard(offset), CURAND_STATUS_SUCCESS;
}

curandStatus_t curandGenerate(curandGenerator_t generator, unsigned* out, size_t count) {
  return generate(generator, out, count, std::uniform_int_distribution<unsigned>());
}

#define EMU_DISTRIBUTIONS(suffix, T)                                                                              \
  curandStatus_t curandGenerateUniform##suffix(curandGenerator_t generator, T* out, size_t count) {               \
    return generate(generator, out, count, uniform<T>);                                                           \
  }                                                                                                               \
  curandStatus_t curandGenerateNormal##suffix(curandGenerator_t generator, T* out, size_t count, T mean, T sd) {  \
    return generate_pairs(generator, out, count, std::normal_distribution<T>(mean, sd));                          \
  }                                                                                                               \
  curandStatus_t curandGenerateLogNormal##suffix(curandGenerator_t generator, T* out, size_t count, T mean, T sd) { \
    return generate_pairs(generator, out, count, std::lognormal_distribution<T>(mean, sd));                       \
  }
EMU_DISTRIBUTIONS(, float)
EMU_DISTRIBUTIONS(Double, double)
