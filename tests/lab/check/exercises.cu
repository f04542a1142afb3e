// A correct solution to every built-in reference. With `wrong` set, each makes one subtle mistake.
// solve() picks among them, so that one compilation serves all.
#include <cuda_fp16.h>

#include <cfloat>
#include <cstring>

template <class Body>
__global__ void for_each(long n, Body body) {
  const long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) body(i);
}

template <class Body>
void each(long n, Body body) { for_each<<<(n + 127) / 128, 128>>>(n, body); }

using In = const float*;
using Out = float*;

void vector_add(bool wrong, In a, In b, Out c, long n) {
  each(n, [=] __device__(long i) { c[i] = a[i] + b[wrong ? i % 65536 : i]; });
}
void dot(bool wrong, In a, In b, Out out, long n) {
  each(wrong && n > 1 ? n & ~1 : n, [=] __device__(long i) { atomicAdd(out, a[i] * b[i]); });
}
void reduction(bool wrong, In x, Out out, long n) {
  each(wrong ? min(n, 1024 * 256l) : n, [=] __device__(long i) { atomicAdd(out, x[i]); });
}
void prefix_sum(bool wrong, In x, Out out, long n) {
  each(1, [=] __device__(long) {
    for (long i = 0; i < n; ++i) out[i] = x[i] + (i && !(wrong && i == 2048) ? out[i - 1] : 0);
  });
}
void histogram(bool wrong, const int* x, int* out, long n, long bins) {
  each(n, [=] __device__(long i) { atomicAdd(out + (wrong ? x[i] % 256 : x[i]), 1); });
}
void image_histogram(bool wrong, In x, long bins, Out out, long height, long width) {
  each(height * width, [=] __device__(long i) { atomicAdd(out + min(long(x[i]), bins - 1 - wrong), 1.0f); });
}
void transpose(bool wrong, In x, Out out, long rows, long cols) {
  each(rows * cols, [=] __device__(long i) {
    out[i] = wrong ? x[i % cols * rows + i / cols] : x[i % rows * cols + i / rows];
  });
}
void matmul(bool wrong, In a, In b, Out c, long m, long n, long k) {
  each(m * n, [=] __device__(long i) {
    float sum = 0;
    for (long j = 0; j < (wrong && k > 16 ? k / 16 * 16 : k); ++j) sum += a[i / n * k + j] * b[j * n + i % n];
    c[i] = sum;
  });
}
void matmul_inner_n(bool wrong, In a, In b, Out c, long m, long n, long k) { matmul(wrong, a, b, c, m, k, n); }
void matmul_half(bool wrong, const half* a, const half* b, half* c, long m, long n, long k, double alpha, double beta) {
  each(m * n, [=] __device__(long i) {
    float sum = 0;
    for (long j = 0; j < k; ++j) {
      sum += __half2float(a[i / n * k + j]) * __half2float(b[j * n + i % n]);
      if (wrong) sum = __half2float(__float2half(sum));
    }
    c[i] = __float2half(alpha * sum + beta * __half2float(c[i]));
  });
}
void convolve(bool wrong, In x, In taps, Out out, long h, long w, long kh, long kw, bool centred) {
  const long rows = centred ? h : h - kh + 1, cols = centred ? w : w - kw + 1;
  each(rows * cols, [=] __device__(long i) {
    float sum = 0;
    for (long t = 0; t < kh * kw; ++t) {
      const long row = i / cols + t / kw - centred * (kh / 2), col = i % cols + t % kw - centred * (kw / 2);
      if (0 <= row && row < h && 0 <= col && col < w - (wrong && w > 32)) sum += x[row * w + col] * taps[t];
    }
    out[i] = sum;
  });
}
void conv1d(bool wrong, In x, In t, Out out, long n, long k) { convolve(wrong, x, t, out, 1, n, 1, k, false); }
void same_conv1d(bool wrong, In x, In t, Out out, long n, long k) { convolve(wrong, x, t, out, 1, n, 1, k, true); }
void conv2d(bool wrong, In x, In t, Out y, long h, long w, long kh, long kw) { convolve(wrong, x, t, y, h, w, kh, kw, false); }
void same_conv2d(bool wrong, In x, In t, Out y, long h, long w, long kh, long kw) { convolve(wrong, x, t, y, h, w, kh, kw, true); }

void relu(bool wrong, In x, Out out, long n) {
  each(n, [=] __device__(long i) { out[i] = fmaxf(x[i], wrong ? x[i] / 1000 : 0); });
}
void silu(bool wrong, In x, Out out, long n) {
  each(n, [=] __device__(long i) { out[i] = x[i] / (1 + expf(wrong ? -fmaxf(x[i], -4) : -x[i])); });
}
void gelu(bool approximate, In x, Out out, long n) {
  each(n, [=] __device__(long i) {
    const float v = x[i];
    out[i] = v / 2 * (1 + (approximate ? tanhf(0.79788456f * (v + 0.044715f * v * v * v)) : erff(v * 0.70710678f)));
  });
}
void matrix_relu(bool wrong, In x, Out out, long n, long m) { relu(wrong, x, out, n * m); }
void matrix_silu(bool wrong, In x, Out out, long n, long m) { silu(wrong, x, out, n * m); }
void matrix_gelu(bool wrong, In x, Out out, long n, long m) { gelu(!wrong, x, out, n * m); }
void swiglu(bool wrong, In x, Out out, long n) {
  each(n / 2, [=] __device__(long i) { out[i] = x[i] * x[i + n / 2] / (1 + expf(-x[wrong ? i + n / 2 : i])); });
}

void strided_softmax(bool wrong, In x, Out out, long outer, long n, long inner) {
  each(outer * inner, [=] __device__(long i) {
    const long first = i / inner * n * inner + i % inner;
    float top = wrong ? 0 : -FLT_MAX, total = 0;
    for (long j = 0; j < n; ++j) top = fmaxf(top, x[first + j * inner]);
    for (long j = 0; j < n; ++j) total += expf(x[first + j * inner] - top);
    for (long j = 0; j < n; ++j) out[first + j * inner] = expf(x[first + j * inner] - top) / total;
  });
}
void softmax(bool wrong, In x, Out out, long n) { strided_softmax(wrong, x, out, 1, n, 1); }

struct Axis {
  long outer = 1, n, inner = 1;
  Axis(long dim, const size_t* on_device, long ndim) {
    size_t shape[8];
    cudaMemcpy(shape, on_device, ndim * sizeof *shape, cudaMemcpyDeviceToHost);
    n = shape[dim];
    for (long i = 0; i < ndim; ++i) (i < dim ? outer : inner) *= i == dim ? 1 : shape[i];
  }
};
void softmax_dim(bool wrong, In x, long dim, Out out, const size_t* shape, long ndim) {
  const Axis axis(wrong ? ndim - 1 : dim, shape, ndim);
  strided_softmax(false, x, out, axis.outer, axis.n, axis.inner);
}
void sum_dim(bool wrong, In x, long dim, Out out, const size_t* shape, long ndim) {
  const Axis a(dim, shape, ndim);
  each(a.outer * a.inner, [=] __device__(long i) {
    for (long j = 0; j < (wrong ? min(a.n, 1024l) : a.n); ++j) out[i] += x[(i / a.inner * a.n + j) * a.inner + i % a.inner];
  });
}

void rms_rows(bool wrong, In x, Out out, long rows, long n, float gamma, float beta, float eps) {
  each(rows, [=] __device__(long row) {
    float squares = 0;
    for (long j = row * n; j < row * n + n; ++j) squares += x[j] * x[j];
    const float rms = wrong ? sqrtf(squares / n) + eps : sqrtf(squares / n + eps);
    for (long j = row * n; j < row * n + n; ++j) out[j] = gamma * x[j] / rms + beta;
  });
}
void rms_norm(bool wrong, In x, double gamma, double beta, Out y, long n, double eps) { rms_rows(wrong, x, y, 1, n, gamma, beta, eps); }
void batch_rms_norm(bool wrong, In x, Out y, long rows, long n) { rms_rows(wrong, x, y, rows, n, 1, 0, 1e-5f); }
void layer_norm(bool wrong, In x, In weight, In bias, Out out, long rows, long n, double eps) {
  each(rows, [=] __device__(long row) {
    float sum = 0, squares = 0;
    for (long j = 0; j < n; ++j) sum += x[row * n + j];
    for (long j = 0; j < n; ++j) squares += powf(x[row * n + j] - sum / n, 2);
    const float scale = rsqrtf(squares / (n - wrong) + eps);
    for (long j = 0; j < n; ++j) out[row * n + j] = (x[row * n + j] - sum / n) * scale * weight[j] + bias[j];
  });
}
void layer_norm_4d(bool wrong, In x, In gamma, In beta, Out y, long b, long f, long d1, long d2) {
  layer_norm(wrong, x, gamma, beta, y, b, f * d1 * d2, 1e-5);
}
void rope(bool wrong, In q, In cos, In sin, Out out, long m, long d) {
  each(m * d, [=] __device__(long i) {
    const bool first = wrong ? i % 2 == 0 : i % d < d / 2;
    const long step = wrong ? 1 : d / 2;
    out[i] = q[i] * cos[i] + (first ? -q[i + step] : q[i - step]) * sin[i];
  });
}

// Rows are `stride` apart, and heads `head_stride`.
void attend(In q, In k, In v, Out out, long heads, long head_stride, long m, long n, long d, long stride, float scale) {
  each(heads * m, [=] __device__(long i) {
    const long head = i / m * head_stride, row = head + i % m * stride;
    float total = 0, sum[128] = {};
    for (long key = head; key < head + n * stride; key += stride) {
      float score = 0;
      for (long j = 0; j < d; ++j) score += q[row + j] * k[key + j];
      total += score = expf(score * scale);
      for (long j = 0; j < d; ++j) sum[j] += score * v[key + j];
    }
    for (long j = 0; j < d; ++j) out[row + j] = sum[j] / total;
  });
}
void attention(bool wrong, In q, In k, In v, Out out, long m, long n, long d) {
  attend(q, k, v, out, 1, 0, m, wrong ? min(n, 256l) : n, d, d, 1 / sqrtf(d));
}
void heads_in_columns(bool wrong, In q, In k, In v, Out out, long n, long width, long h) {
  attend(q, k, v, out, h, width / h, n, n, width / h, width, 1 / sqrtf(wrong ? width : width / h));
}
void heads_apart(bool wrong, In q, In k, In v, Out out, long b, long h, long s, long e) {
  attend(q, k, v, out, b * h, s * e, s, s, e, e, 1 / sqrtf(wrong ? 32 : e));
}
void cross_entropy(bool wrong, In logits, const int* labels, Out loss, long n, long c) {
  each(n, [=] __device__(long i) {
    float total = 0;
    for (long j = 0; j < (wrong ? min(c, 512l) : c); ++j) total += expf(logits[i * c + j]);
    atomicAdd(loss, (logf(total) - logits[i * c + labels[i]]) / n);
  });
}
void top_k(bool wrong, In x, Out out, long n, long k) {
  each(1, [=] __device__(long) {
    for (long i = 0; i < k; ++i) out[i] = wrong ? 0 : -FLT_MAX;
    for (long i = 0; i < n; ++i) {
      float v = x[i];
      for (long j = v > out[k - 1] ? 0 : k; j < k; ++j) {
        const float held = out[j];
        out[j] = fmaxf(held, v), v = fminf(held, v);
      }
    }
  });
}

template <class T>
T take(const long*& slot) {
  T value;
  memcpy(&value, slot++, sizeof value);
  return value;
}

template <class... Parameters>
struct Apply {
  Apply(void (*function)(Parameters...), Parameters... values) { function(values...); }
};

template <class... Parameters>
void apply(void (*function)(Parameters...), const long* slot) { Apply<Parameters...>{function, take<Parameters>(slot)...}; }

// The test reads these lines for their order.
void solve(long which, long wrong, long a, long b, long c, long d, long e, long f, long g, long h) {
  const long slots[] = {wrong, a, b, c, d, e, f, g, h};
#define SOLVES(reference, function) if (which-- == 0) apply(function, slots);
  SOLVES("leetgpu/attention", attention)
  SOLVES("leetgpu/conv1d", conv1d)
  SOLVES("leetgpu/conv2d", conv2d)
  SOLVES("leetgpu/cross_entropy", cross_entropy)
  SOLVES("leetgpu/dot", dot)
  SOLVES("leetgpu/gelu", gelu)
  SOLVES("leetgpu/histogram", histogram)
  SOLVES("leetgpu/layer_norm", layer_norm)
  SOLVES("leetgpu/matmul", matmul_inner_n)
  SOLVES("leetgpu/matmul_half", matmul_half)
  SOLVES("leetgpu/multi_head_attention", heads_in_columns)
  SOLVES("leetgpu/prefix_sum", prefix_sum)
  SOLVES("leetgpu/reduction", reduction)
  SOLVES("leetgpu/relu", relu)
  SOLVES("leetgpu/rms_norm", rms_norm)
  SOLVES("leetgpu/rope", rope)
  SOLVES("leetgpu/silu", silu)
  SOLVES("leetgpu/softmax", softmax)
  SOLVES("leetgpu/swiglu", swiglu)
  SOLVES("leetgpu/top_k", top_k)
  SOLVES("leetgpu/transpose", transpose)
  SOLVES("leetgpu/vector_add", vector_add)
  SOLVES("tensara/conv1d", same_conv1d)
  SOLVES("tensara/conv2d", same_conv2d)
  SOLVES("tensara/gelu", matrix_gelu)
  SOLVES("tensara/histogram", image_histogram)
  SOLVES("tensara/layer_norm", layer_norm_4d)
  SOLVES("tensara/matmul", matmul)
  SOLVES("tensara/multi_head_attention", heads_apart)
  SOLVES("tensara/prefix_sum", prefix_sum)
  SOLVES("tensara/reduction", sum_dim)
  SOLVES("tensara/relu", matrix_relu)
  SOLVES("tensara/rms_norm", batch_rms_norm)
  SOLVES("tensara/silu", matrix_silu)
  SOLVES("tensara/softmax", softmax_dim)
  SOLVES("tensara/vector_add", vector_add)
}
