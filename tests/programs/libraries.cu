// Textures, graphs, cuBLAS and cuRAND. A bare toolkit lacks the last two, and then says so.
#include <cmath>

#include "checking.h"

__global__ void fetch(cudaTextureObject_t clamped, cudaTextureObject_t blended, cudaTextureObject_t bytes) {
  IN_KERNEL(tex2D<float>(clamped, 2.9f, 1.f) == 12 && tex2D<float>(clamped, -3, 7) == 20);
  IN_KERNEL(tex2D<float>(blended, 1.75f / 4, 0.5f) == 11.25f && tex2D<float>(blended, 1, 0.5f) == 11.5f);
  IN_KERNEL(tex1Dfetch<float2>(bytes, 1).y == 1 && tex1Dfetch<float2>(bytes, 2).x == 0);
}

static void textures() {
  const float cells[3][4] = {{0, 1, 2, 3}, {10, 11, 12, 13}, {20, 21, 22, 23}};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  cudaResourceDesc image = {cudaResourceTypeArray}, linear = {cudaResourceTypeLinear};
  OK(cudaMallocArray(&image.res.array.array, &format, 4, 3));
  OK(cudaMemcpy2DToArray(image.res.array.array, 0, 0, cells, 16, 16, 3, cudaMemcpyHostToDevice));
  const Managed<unsigned char> bytes(4, [](int index) { return 85 * index; });
  linear.res.linear = {bytes.data, cudaCreateChannelDesc<uchar2>(), 4};

  cudaTextureObject_t objects[3];
  cudaTextureDesc how[3] = {{{cudaAddressModeClamp, cudaAddressModeClamp}}};
  how[1].filterMode = cudaFilterModeLinear, how[1].normalizedCoords = 1;
  how[2].readMode = cudaReadModeNormalizedFloat;
  for (int i = 0; i < 3; ++i) OK(cudaCreateTextureObject(objects + i, i < 2 ? &image : &linear, how + i, nullptr));
  fetch<<<1, 1>>>(objects[0], objects[1], objects[2]);
  OK(cudaDeviceSynchronize());
  for (const cudaTextureObject_t object : objects) OK(cudaDestroyTextureObject(object));
  OK(cudaFreeArray(image.res.array.array));
}

__global__ void add(int* to, const int* from, int more) { *to += *from + more; }

static void graphs() {
  const Managed<int> cells(4);
  int* const at = cells.data;
  cudaStream_t stream, side;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphExec_t ready;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamCreate(&side));
  OK(cudaEventCreate(&event));

  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  OK(cudaMemsetAsync(at, 0, sizeof(int), stream));
  OK(cudaEventRecord(event, stream));
  OK(cudaStreamWaitEvent(side, event));
  for (int more = 1; more <= 2; ++more) add<<<1, 1, 0, more == 1 ? stream : side>>>(at + more, at, more);
  OK(cudaEventRecord(event, side));
  OK(cudaStreamWaitEvent(stream, event));
  OK(cudaMemcpyAsync(at + 3, at + 2, sizeof(int), cudaMemcpyDefault, stream));
  OK(cudaStreamEndCapture(stream, &graph));
  size_t nodes;
  OK(cudaGraphGetNodes(graph, nullptr, &nodes));
  EXPECT(nodes == 4 && cells[1] == 0);
  OK(cudaGraphInstantiate(&ready, graph, 0));
  OK(cudaGraphDestroy(graph));
  for (int round = 0; round < 3; ++round) OK(cudaGraphLaunch(ready, stream));
  EXPECT(cells[1] == 3 && cells[3] == 6);
  OK(cudaGraphExecDestroy(ready));

  int *to = at + 1, *from = at + 3, more = 10;
  void* arguments[] = {&to, &from, &more};
  const cudaKernelNodeParams launch = {(void*)add, 1, 1, 0, arguments};
  cudaGraphNode_t first, second;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &launch));
  more = 100;
  OK(cudaGraphAddKernelNode(&second, graph, &first, 1, &launch));
  OK(cudaGraphInstantiate(&ready, graph, 0));
  OK(cudaGraphLaunch(ready, side));
  EXPECT(cells[1] == 125);
  more = 1000;
  OK(cudaGraphExecKernelNodeSetParams(ready, second, &launch));
  OK(cudaGraphLaunch(ready, side));
  EXPECT(cells[1] == 1147);

  cudaGraph_t parent;
  OK(cudaGraphCreate(&parent, 0));
  OK(cudaGraphAddChildGraphNode(&first, parent, nullptr, 0, graph));
  OK(cudaGraphInstantiate(&ready, parent, 0));
  OK(cudaGraphLaunch(ready, side));
  EXPECT(cells[1] == 1269);

  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  FAILS(cudaStreamSynchronize(stream), cudaErrorStreamCaptureUnsupported);
  FAILS(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
}

#if __has_include(<cublas_v2.h>)
#include <cublasLt.h>
#include <cublas_v2.h>
#include <curand_kernel.h>

#define FINE(call) EXPECT(!(call))

static void products() {
  auto number = [](int index) { return index * index % 7 - 3; };
  const Managed<float> a(60, number), b(60, [=](int index) { return number(index + 2); });
  const Managed<half> a16(60, [&](int index) { return a[index]; }), b16(60, [&](int index) { return b[index]; });
  auto product = [&](int a_first, int a_step, int b_first, int b_step, int depth) {
    float sum = 0;
    for (int k = 0; k < depth; ++k) sum += a[a_first + k * a_step] * b[b_first + k * b_step];
    return sum;
  };
  cublasHandle_t handle;
  FINE(cublasCreate(&handle));
  const float two = 2, three = 3, zero = 0;
  {
    const Managed<float> c(12, [](int) { return 1; });
    FINE(cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_T, 2, 3, 5, &two, a.data, 6, b.data, 4, &three, c.data, 4));
    for (int cell = 0; cell < 12; ++cell) EXPECT(c[cell] == (cell % 4 < 2 ? 2 * product(cell % 4, 6, cell / 4, 4, 5) + 3 : 1));
  }
  const Managed<float> c(12, [](int) { return NAN; });
  FINE(cublasGemmStridedBatchedEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, 2, 3, 8, &two, a16.data, CUDA_R_16F, 8, 16, b16.data, CUDA_R_16F, 8, 24, &zero, c.data, CUDA_R_32F, 2, 6, 2, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  for (int cell = 0; cell < 12; ++cell) EXPECT(c[cell] == 2 * product(cell / 6 * 16 + cell % 2 * 8, 1, cell / 2 * 8, 1, 8));
  FINE(cublasSgemv(handle, CUBLAS_OP_T, 4, 3, &two, a.data, 5, b.data, -2, &zero, c.data, 3));
  EXPECT(c[6] == 2 * product(10, 1, 6, -2, 4));
  FINE(cublasSgeam(handle, CUBLAS_OP_T, CUBLAS_OP_N, 3, 4, &two, a.data, 4, &three, b.data, 3, c.data, 3));
  EXPECT(c[7] == 2 * a[6] + 3 * b[7]);
  FINE(cublasScopy(handle, 12, b.data, 1, c.data, 1) || cublasSaxpy(handle, 4, &three, a.data, 2, c.data, 3));
  EXPECT(c[9] == 3 * a[6] + b[9] && c[10] == b[10]);
  float result;
  FINE(cublasSdot(handle, 9, a.data, 3, b.data, 1, &result));
  EXPECT(result == product(0, 3, 0, 1, 9));
  FINE(cublasSnrm2(handle, 2, a.data, 1, &result));
  EXPECT(fabsf(result - sqrtf(13)) < 1e-6f);
  FINE(cublasDestroy(handle));

  cublasLtHandle_t light;
  cublasLtMatmulDesc_t how;
  cublasLtMatrixLayout_t layouts[3];
  const cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_BIAS;
  FINE(cublasLtCreate(&light) || cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  FINE(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
  FINE(cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_BIAS_POINTER, &b.data, sizeof b.data));
  for (int i = 0; i < 3; ++i) FINE(cublasLtMatrixLayoutCreate(layouts + i, CUDA_R_32F, 4, i ? 3 : 4, 4));
  FINE(cublasLtMatmul(light, how, &two, a.data, layouts[0], b.data, layouts[1], &zero, c.data, layouts[2], c.data, layouts[2], nullptr, nullptr, 0, nullptr));
  EXPECT(c[9] == 2 * product(1, 4, 8, 1, 4) + b[1]);
}

// The numbers are those that cuRAND's own header gives, when it is compiled for the host.
__global__ void draw() {
  curandState xorwow;
  curandStatePhilox4_32_10_t philox;
  curand_init(0x123456789, 1000003, 77, &xorwow), curand_init(0x123456789, 1000003, 77, &philox);
  IN_KERNEL(curand(&xorwow) == 654683120 && curand(&philox) == 3573512708);
  skipahead(4, &xorwow), skipahead(4, &philox);
  IN_KERNEL(curand_uniform(&xorwow) == 0.551731229f && curand_uniform(&philox) == 0.581642389f);
  IN_KERNEL(curand_uniform_double(&xorwow) == 0.47964894453730383);
  IN_KERNEL(fabsf(curand_normal(&xorwow) - 0.449527f) + fabsf(curand_normal(&xorwow) - 0.836855f) < 1e-4f);
}

static void random_numbers() {
  draw<<<1, 1>>>();
  constexpr int kCount = 10000;
  const Managed<float> drawn(kCount);
  curandGenerator_t generator;
  FINE(curandCreateGenerator(&generator, CURAND_RNG_PSEUDO_DEFAULT) || curandSetPseudoRandomGeneratorSeed(generator, 5));
  FINE(curandGenerateNormal(generator, drawn.data, kCount, 3, 2));
  double mean = 0, variance = 0;
  for (int index = 0; index < kCount; ++index) mean += drawn[index] / kCount, variance += pow(drawn[index] - 3, 2) / kCount;
  EXPECT(fabs(mean - 3) < 0.1 && fabs(variance - 4) < 0.3);
  EXPECT(curandGenerateNormal(generator, drawn.data, 3, 0, 1) == CURAND_STATUS_LENGTH_NOT_MULTIPLE);
  FINE(curandDestroyGenerator(generator));
}
#else
static void products() { puts("no cuBLAS"); }
static void random_numbers() {}
#endif

int main() {
  textures(), graphs(), products(), random_numbers();
  puts("done");
}
