// Homework: a matrix product, two ways. It prints the seconds of the launch that it is told to
// make, and the bytes that the process grew by during it.
#include <sys/resource.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(call)                                                        \
  if (const cudaError_t error = (call)) {                                  \
    fprintf(stderr, "line %d: %s\n", __LINE__, cudaGetErrorString(error)); \
    exit(1);                                                               \
  }

constexpr int kTile = 16;

__global__ void naive(const float* a, const float* b, float* c, int n) {
  const int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[row * n + k] * b[k * n + column];
  c[row * n + column] = sum;
}

__global__ void tiled(const float* a, const float* b, float* c, int n) {
  __shared__ float a_tile[kTile][kTile], b_tile[kTile][kTile];
  const int row = blockIdx.y * kTile + threadIdx.y, column = blockIdx.x * kTile + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < n; start += kTile) {
    a_tile[threadIdx.y][threadIdx.x] = a[row * n + start + threadIdx.x];
    b_tile[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * n + column];
    __syncthreads();
    for (int k = 0; k < kTile; ++k) sum += a_tile[threadIdx.y][k] * b_tile[k][threadIdx.x];
    __syncthreads();
  }
  c[row * n + column] = sum;
}

// Each element is written by one thread, and then read by several, as in most programs.
__global__ void number(float* x) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  x[i] = i % 7;
}
__global__ void expect_rising(const float* x, size_t count, int* falls) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i + 1 < count && x[i + 1] < x[i] && i % 7 != 6) atomicAdd(falls, 1);
}

static long peak_bytes() {
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return usage.ru_maxrss * 1024;
#endif
}

template <class Launch>
static void measure(const Launch& launch) {
  const long before = peak_bytes();
  const auto started = std::chrono::steady_clock::now();
  launch();
  CHECK(cudaDeviceSynchronize());
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - started;
  printf("%f %ld\n", time.count(), peak_bytes() - before);
}

static bool multiply(bool is_tiled, int n) {
  std::vector<float> x(n * n), product(n * n);
  for (int i = 0; i < n * n; ++i) x[i] = i % 5;
  float *a, *b, *c;
  const size_t bytes = x.size() * sizeof(float);
  for (float** matrix : {&a, &b, &c}) {
    CHECK(cudaMalloc(matrix, bytes));
    CHECK(cudaMemcpy(*matrix, x.data(), bytes, cudaMemcpyHostToDevice));
  }
  const dim3 grid(n / kTile, n / kTile), block(kTile, kTile);
  measure([&] { (is_tiled ? tiled : naive)<<<grid, block>>>(a, b, c, n); });
  CHECK(cudaMemcpy(product.data(), c, bytes, cudaMemcpyDeviceToHost));
  for (int i = 0; i < n * n; i += n + 3) {
    float expected = 0;
    for (int k = 0; k < n; ++k) expected += x[i / n * n + k] * x[k * n + i % n];
    if (product[i] != expected) return false;
  }
  return true;
}

static bool sweep(size_t count) {
  float* x;
  int* falls;
  CHECK(cudaMalloc(&x, count * sizeof(float)));
  CHECK(cudaMallocManaged(&falls, sizeof(int)));
  *falls = 0;
  measure([&] {
    number<<<count / 256, 256>>>(x);
    expect_rising<<<count / 256, 256>>>(x, count, falls);
  });
  return *falls == 0;
}

int main(int, char** arguments) {
  const std::string what = arguments[1];
  const long size = atol(arguments[2]);
  const bool is_right = what == "sweep" ? sweep(size) : multiply(what == "tiled", size);
  CHECK(cudaDeviceReset());
  return !is_right;
}
