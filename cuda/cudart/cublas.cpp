// cuBLAS's matrix products, and the vector calls that come with them. Matrices are column-major.
// Sums are in float or double whatever the compute type, so a result can be more exact than a card's.
#include "cudart.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  bool scalars_on_device = false;
};

namespace emu::cudart {
namespace {

// Calls `visit` with a value of the type.
template <class Visit>
void with_type(cudaDataType type, Visit visit) {
  switch (type) {
    case CUDA_R_32F: return visit(float());
    case CUDA_R_64F: return visit(double());
    case CUDA_R_16F: return visit(__half());
    case CUDA_R_16BF: return visit(__nv_bfloat16());
    default: needs_gpu("cuBLAS on types other than float, double, half and bfloat16");
  }
}

template <class Real, class T>
Real widen(T value) {
  if constexpr (std::is_class_v<T>) return float(value);
  else return value;
}

struct Matrix {
  const char* name;
  const void* data;
  cudaDataType type;
  int rows, cols, stride;  // as stored
  bool transposed = false;

  Matrix moved(long long elements) const {
    Matrix next = *this;
    with_type(type, [&](auto element) { next.data = static_cast<const char*>(data) + elements * sizeof element; });
    return next;
  }

  // Dense, and transposed if asked.
  template <class Real>
  std::vector<Real> read() const {
    std::vector<Real> values(size_t(rows) * cols);
    with_type(type, [&](auto element) {
      for (size_t col = 0; col < size_t(cols); ++col) {
        const auto* column = static_cast<const decltype(element)*>(data) + col * stride;
        emu_use(name, column, rows * sizeof element, false);
        for (size_t row = 0; row < size_t(rows); ++row) values[transposed ? row * cols + col : col * rows + row] = widen<Real>(column[row]);
      }
    });
    return values;
  }

  template <class Real>
  void write(size_t col, const Real* values) const {
    with_type(type, [&](auto element) {
      auto* column = static_cast<decltype(element)*>(const_cast<void*>(data)) + col * stride;
      emu_use(name, column, rows * sizeof element, true);
      std::copy(values, values + rows, column);
    });
  }
};

// One that is `rows` by `cols` after `op`.
Matrix matrix(const char* name, const void* data, cudaDataType type, int rows, int cols, int stride, cublasOperation_t op = CUBLAS_OP_N) {
  if (op != CUBLAS_OP_N) std::swap(rows, cols);
  if (rows < 0 || cols < 0) refuse(std::string(name) + " has a negative size");
  if (stride < std::max(rows, 1)) {
    refuse("the leading dimension of " + std::string(name) + " is " + std::to_string(stride) + ", but it has " +
           std::to_string(rows) + " rows; cuBLAS is column-major");
  }
  return {name, data, type, rows, cols, stride, op != CUBLAS_OP_N};
}

// A row, whose elements are `step` apart.
Matrix row(const char* name, const void* data, cudaDataType type, int size, int step, cublasOperation_t op = CUBLAS_OP_N) {
  if (step < 0) needs_gpu("cuBLAS on a vector with a negative step");
  return {name, data, type, 1, std::max(size, 0), step, op != CUBLAS_OP_N};
}

// One on the host is read at once, and one on the device when the work runs.
std::function<double()> scalar(cublasHandle_t handle, const void* pointer, cudaDataType type) {
  if (handle->scalars_on_device) return [=] { return row("cuBLAS's scalar", pointer, type, 1, 1).read<double>()[0]; };
  if (Memory kind; emu_memory_at(pointer, &kind) && kind == Memory::device) refuse("cuBLAS's alpha and beta must be host pointers in this pointer mode");
  double value;
  with_type(type, [&](auto element) { value = widen<double>(*static_cast<const decltype(element)*>(pointer)); });
  return [=] { return value; };
}

template <class Real>
void multiply_in(Real alpha, const Matrix& a, const Matrix& b, Real beta, const Matrix& c) {
  const size_t m = c.rows, n = c.cols, k = alpha ? (a.transposed ? a.rows : a.cols) : 0;
  const std::vector<Real> none, left = k ? a.read<Real>() : none, right = k ? b.read<Real>() : none, old = beta ? c.read<Real>() : none;
  for (size_t col = 0; col < n; ++col) {
    std::vector<Real> sums(m);
    for (size_t inner = 0; inner < k; ++inner) {
      const Real factor = right[col * k + inner], *column = &left[inner * m];
      for (size_t i = 0; i < m; ++i) sums[i] += column[i] * factor;
    }
    for (size_t i = 0; i < m; ++i) sums[i] = alpha * sums[i] + (beta ? beta * old[col * m + i] : 0);
    c.write(col, sums.data());
  }
}

void multiply(double alpha, const Matrix& a, const Matrix& b, double beta, const Matrix& c) {
  c.type == CUDA_R_64F ? multiply_in<double>(alpha, a, b, beta, c) : multiply_in<float>(alpha, a, b, beta, c);
}

cublasStatus_t queue(cublasHandle_t handle, Work work) { return submit(handle->stream, work), CUBLAS_STATUS_SUCCESS; }

}  // namespace
}  // namespace emu::cudart

cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = new cublasContext, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return delete handle, emu_synchronize(), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return handle->stream = stream, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasGetMathMode(cublasHandle_t, cublasMath_t* mode) { return *mode = CUBLAS_DEFAULT_MATH, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return handle->scalars_on_device = mode == CUBLAS_POINTER_MODE_DEVICE, CUBLAS_STATUS_SUCCESS;
}
const char* cublasGetStatusName(cublasStatus_t status) { return status ? "an error of cuBLAS" : "CUBLAS_STATUS_SUCCESS"; }
const char* cublasGetStatusString(cublasStatus_t status) { return cublasGetStatusName(status); }

#define EMU_TRANSFERS(verb, kind)                                                                                          \
  cublasStatus_t cublas##verb##Matrix(int rows, int cols, int size, const void* from, int from_ld, void* to, int to_ld) {  \
    return cudaMemcpy2D(to, 1l * to_ld * size, from, 1l * from_ld * size, 1l * rows * size, cols, kind), CUBLAS_STATUS_SUCCESS; \
  }                                                                                                                        \
  cublasStatus_t cublas##verb##Vector(int n, int size, const void* from, int from_step, void* to, int to_step) {           \
    if (from_step == 1 && to_step == 1) return cublas##verb##Matrix(n, 1, size, from, n, to, n);                           \
    return cublas##verb##Matrix(1, n, size, from, from_step, to, to_step);                                                 \
  }
EMU_TRANSFERS(Set, cudaMemcpyHostToDevice)
EMU_TRANSFERS(Get, cudaMemcpyDeviceToHost)

#define EMU_PRODUCT cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n, int k

cublasStatus_t cublasGemmStridedBatchedEx(
    EMU_PRODUCT, const void* alpha, const void* a, cudaDataType a_type, int lda, long long a_step, const void* b, cudaDataType b_type,
    int ldb, long long b_step, const void* beta, void* c, cudaDataType c_type, int ldc, long long c_step, int batch,
    cublasComputeType_t compute, cublasGemmAlgo_t) {
  const bool half = compute == CUBLAS_COMPUTE_16F || compute == CUBLAS_COMPUTE_16F_PEDANTIC;
  const cudaDataType scalars = half ? CUDA_R_16F : c_type == CUDA_R_64F ? c_type : CUDA_R_32F;
  const Matrix left = matrix("cuBLAS's A", a, a_type, m, k, lda, op_a), right = matrix("cuBLAS's B", b, b_type, k, n, ldb, op_b);
  const Matrix out = matrix("cuBLAS's C", c, c_type, m, n, ldc);
  return queue(handle, [=, alpha = scalar(handle, alpha, scalars), beta = scalar(handle, beta, scalars)] {
    for (int i = 0; i < batch; ++i) multiply(alpha(), left.moved(i * a_step), right.moved(i * b_step), beta(), out.moved(i * c_step));
  });
}
cublasStatus_t cublasGemmEx(EMU_PRODUCT, const void* alpha, const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                            int ldb, const void* beta, void* c, cudaDataType c_type, int ldc, cublasComputeType_t compute, cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta, c, c_type, ldc, 0, 1, compute, algo);
}
cublasStatus_t cublasSgemmEx(EMU_PRODUCT, const float* alpha, const void* a, cudaDataType a_type, int lda, const void* b, cudaDataType b_type,
                             int ldb, const float* beta, void* c, cudaDataType c_type, int ldc) {
  return cublasGemmEx(handle, op_a, op_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
}

#define EMU_PRODUCTS(letter, T, bits)                                                                                          \
  cublasStatus_t cublas##letter##gemmStridedBatched(EMU_PRODUCT, const T* alpha, const T* a, int lda, long long a_step, const T* b, \
                                                    int ldb, long long b_step, const T* beta, T* c, int ldc, long long c_step, int batch) { \
    return cublasGemmStridedBatchedEx(handle, op_a, op_b, m, n, k, alpha, a, CUDA_R_##bits, lda, a_step, b, CUDA_R_##bits, ldb, b_step, \
                                      beta, c, CUDA_R_##bits, ldc, c_step, batch, CUBLAS_COMPUTE_##bits, CUBLAS_GEMM_DEFAULT); \
  }                                                                                                                            \
  cublasStatus_t cublas##letter##gemm(EMU_PRODUCT, const T* alpha, const T* a, int lda, const T* b, int ldb, const T* beta, T* c, int ldc) { \
    return cublas##letter##gemmStridedBatched(handle, op_a, op_b, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);   \
  }                                                                                                                            \
  cublasStatus_t cublas##letter##gemmBatched(EMU_PRODUCT, const T* alpha, const T* const* a, int lda, const T* const* b, int ldb, \
                                             const T* beta, T* const* c, int ldc, int batch) {                                 \
    for (const void* list : {(const void*)a, (const void*)b, (const void*)c}) emu_use("cuBLAS's list of matrices", list, 8l * batch, false); \
    for (int i = 0; i < batch; ++i) cublas##letter##gemm(handle, op_a, op_b, m, n, k, alpha, a[i], lda, b[i], ldb, beta, c[i], ldc); \
    return CUBLAS_STATUS_SUCCESS;                                                                                              \
  }
EMU_PRODUCTS(S, float, 32F)
EMU_PRODUCTS(D, double, 64F)
EMU_PRODUCTS(H, __half, 16F)

// A vector is a matrix of one row.
#define EMU_VECTOR_CALLS(letter, T, type)                                                                                      \
  cublasStatus_t cublas##letter##gemv(cublasHandle_t handle, cublasOperation_t op, int m, int n, const T* alpha, const T* a, int lda, \
                                      const T* x, int x_step, const T* beta, T* y, int y_step) {                               \
    Matrix right = matrix("cuBLAS's A", a, type, m, n, lda);                                                                   \
    if (!(right.transposed = op == CUBLAS_OP_N)) std::swap(m, n);                                                              \
    return queue(handle, [=, alpha = scalar(handle, alpha, type), beta = scalar(handle, beta, type)] {                         \
      multiply(alpha(), row("cuBLAS's x", x, type, n, x_step), right, beta(), row("cuBLAS's y", y, type, m, y_step));          \
    });                                                                                                                        \
  }                                                                                                                            \
  cublasStatus_t cublas##letter##axpy(cublasHandle_t handle, int n, const T* alpha, const T* x, int x_step, T* y, int y_step) { \
    return queue(handle, [=, alpha = scalar(handle, alpha, type)] {                                                            \
      const Matrix out = row("cuBLAS's y", y, type, n, y_step);                                                                \
      std::vector<T> xs = row("cuBLAS's x", x, type, n, x_step).read<T>(), ys = out.read<T>();                                 \
      for (int i = 0; i < n; ++i) out.write(i, &(ys[i] += T(alpha()) * xs[i]));                                                \
    });                                                                                                                        \
  }                                                                                                                            \
  cublasStatus_t cublas##letter##dot(cublasHandle_t handle, int n, const T* x, int x_step, const T* y, int y_step, T* result) { \
    return queue(handle, [=, on_device = handle->scalars_on_device] {                                                          \
      const std::vector<T> xs = row("cuBLAS's x", x, type, n, x_step).read<T>(), ys = row("cuBLAS's y", y, type, n, y_step).read<T>(); \
      const T sum = std::inner_product(xs.begin(), xs.end(), ys.begin(), 0.0);                                                 \
      on_device ? row("cuBLAS's result", result, type, 1, 1).write(0, &sum) : (emu_synchronize(), void(*result = sum));        \
    });                                                                                                                        \
  }
EMU_VECTOR_CALLS(S, float, CUDA_R_32F)
EMU_VECTOR_CALLS(D, double, CUDA_R_64F)
