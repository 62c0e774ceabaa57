// CUB and Thrust, against the host's own algorithms.
#include <thrust/binary_search.h>
#include <thrust/count.h>
#include <thrust/device_free.h>
#include <thrust/device_malloc.h>
#include <thrust/device_vector.h>
#include <thrust/execution_policy.h>
#include <thrust/extrema.h>
#include <thrust/host_vector.h>
#include <thrust/inner_product.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/random.h>
#include <thrust/remove.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>

#include "checking.h"

using Numbers = thrust::host_vector<int>;

__host__ __device__ int scrambled(int index) { return (index * 37 + 11) % 101 - 50; }
__host__ __device__ int sum_before(int end) {
  int sum = 0;
  while (end--) sum += scrambled(end);
  return sum;
}

struct Running {
  int total;
  __device__ int operator()(int more) { return (total += more) - more; }
};

// 72 threads leave the last warp partly empty.
__global__ void collectives() {
  using Reduce = cub::BlockReduce<int, 72>;
  using Scan = cub::BlockScan<int, 72>;
  __shared__ union Storage {
    Reduce::TempStorage reduce;
    Scan::TempStorage scan;
  } storage;
  const int own = threadIdx.x;
  const int sum = Reduce(storage.reduce).Sum(scrambled(own), 40);
  IN_KERNEL(own || sum == sum_before(40));
  __syncthreads();
  int before, total, items[] = {scrambled(2 * own), scrambled(2 * own + 1)};
  Scan(storage.scan).ExclusiveSum(scrambled(own), before, total);
  IN_KERNEL(before == sum_before(own) && total == sum_before(72));
  __syncthreads();
  Running running = {1000};
  Scan(storage.scan).InclusiveSum(items, items, running);
  IN_KERNEL(items[0] == 1000 + sum_before(2 * own + 1) && items[1] == 1000 + sum_before(2 * own + 2));
  IN_KERNEL(own || running.total == 1000 + sum_before(144));

  __shared__ cub::WarpReduce<int, 8>::TempStorage of_eights[9];
  __shared__ cub::WarpScan<int, 8>::TempStorage scans[9];
  const int of_eight = cub::WarpReduce<int, 8>(of_eights[own / 8]).Sum(own);
  cub::WarpScan<int, 8>(scans[own / 8]).ExclusiveSum(2, before);
  IN_KERNEL(before == own % 8 * 2 && (own % 8 || of_eight == 8 * own + 28));
}

__global__ void sort_a_tile(const int* x, int* y, int count) {
  using Load = cub::BlockLoad<int, 32, 4, cub::BLOCK_LOAD_TRANSPOSE>;
  int keys[4];
  Load().Load(x, keys, count, 1000);
  __syncthreads();
  cub::BlockRadixSort<int, 32, 4>().SortBlockedToStriped(keys);
  cub::StoreDirectStriped<32>(threadIdx.x, y, keys, count);
}

template <class Call>
void with_storage(Call call) {
  size_t bytes;
  OK(call(nullptr, bytes));
  thrust::device_vector<char> storage(bytes);
  OK(call(thrust::raw_pointer_cast(storage.data()), bytes));
}
#define CUB(function, ...) \
  with_storage([&](void* storage, size_t& bytes) { return cub::function(storage, bytes, __VA_ARGS__); })

static void of_cub(const Numbers& numbers, const Numbers& sorted) {
  const int count = numbers.size();
  thrust::device_vector<int> x = numbers, y(count), z(count);
  int *in = x.data().get(), *out = y.data().get();
  collectives<<<1, 72>>>();
  sort_a_tile<<<1, 32>>>(in, out, 101);
  for (int index = 0; index < 101; ++index) EXPECT(y[index] == index - 50);

  CUB(DeviceReduce::Sum, in, out, count);
  CUB(DeviceReduce::Min, in, out + 1, count);
  EXPECT(y[0] == sum_before(count) && y[1] == -50);
  CUB(DeviceScan::ExclusiveSum, in, out, count);
  EXPECT(y[0] == 0 && y[777] == sum_before(777));
  CUB(DeviceRadixSort::SortKeys, in, out, count);
  EXPECT(Numbers(y) == sorted);

  const Managed<float> keys(8, [](int index) { return (index % 4 - 1.5f) * (index % 2 ? 1 : 2); });
  CUB(DeviceRadixSort::SortPairsDescending, keys.data, keys.data + 4, in, out, 4);
  EXPECT(keys[4] == 1.5f && keys[6] == -0.5f && keys[7] == -3 && y[0] == numbers[3] && y[3] == numbers[0]);
}

struct IsOdd {
  __host__ __device__ bool operator()(int value) const { return value % 2; }
};
struct Swap {
  template <class Pair>
  __device__ void operator()(Pair pair) const {
    const int kept = thrust::get<0>(pair);
    thrust::get<0>(pair) = thrust::get<1>(pair), thrust::get<1>(pair) = kept;
  }
};

static void of_thrust(const Numbers& numbers, const Numbers& sorted) {
  using namespace thrust::placeholders;
  const int count = numbers.size();
  thrust::device_vector<int> x = numbers, y(count), z(count);
  EXPECT(thrust::reduce(x.begin(), x.end(), 5) == 5 + sum_before(count) && thrust::reduce(x.end(), x.end()) == 0);
  EXPECT(thrust::inner_product(x.begin(), x.end(), x.begin(), 0) == std::inner_product(numbers.begin(), numbers.end(), numbers.begin(), 0));
  EXPECT(thrust::max_element(x.begin(), x.end()) - x.begin() == std::max_element(numbers.begin(), numbers.end()) - numbers.begin());
  thrust::inclusive_scan(thrust::device, x.data().get(), x.data().get() + count, y.data().get());
  EXPECT(y.back() == sum_before(count) && y[40] == sum_before(41));
  thrust::transform(x.begin(), x.end(), thrust::counting_iterator<int>(3), y.begin(), 2 * _1 + _2);
  EXPECT(y[9] == 2 * scrambled(9) + 12);
  const int odd = thrust::copy_if(x.begin(), x.end(), y.begin(), IsOdd()) - y.begin();
  EXPECT(odd == std::count_if(numbers.begin(), numbers.end(), IsOdd()) && odd == thrust::count_if(y.begin(), y.begin() + odd, IsOdd()));

  thrust::sequence(y.begin(), y.end());
  thrust::stable_sort_by_key(x.begin(), x.end(), y.begin());
  EXPECT(Numbers(x) == sorted && scrambled(y[0]) == -50 && y[1] == y[0] + 101);
  EXPECT(thrust::upper_bound(x.begin(), x.end(), 7) - x.begin() == std::upper_bound(sorted.begin(), sorted.end(), 7) - sorted.begin());
  const auto ends = thrust::reduce_by_key(x.begin(), x.end(), thrust::make_constant_iterator(1), y.begin(), z.begin());
  EXPECT(ends.first - y.begin() == 101 && y[57] == 7 && z[57] == std::count(sorted.begin(), sorted.end(), 7));
  const auto pairs = thrust::make_zip_iterator(thrust::make_tuple(y.begin(), z.begin()));
  thrust::for_each(pairs, pairs + 101, Swap());
  x.erase(thrust::unique(x.begin(), x.end()), x.end());
  EXPECT(x.size() == 101 && thrust::equal(x.begin(), x.end(), z.begin()));
  thrust::sort(x.rbegin(), x.rend());
  EXPECT(x[0] == 50 && thrust::is_sorted(x.begin(), x.end(), thrust::greater<int>()));

  const thrust::device_ptr<void> bytes = thrust::device_malloc(8);
  const thrust::device_ptr<int> two(static_cast<int*>(bytes.get()));
  thrust::fill_n(two, 2, 7);
  EXPECT(two[1] == 7);
  thrust::device_free(bytes);

  thrust::minstd_rand engine;
  engine.discard(9999);
  EXPECT(engine() == 399268537);  // as the C++ standard requires
}

int main() {
  Numbers numbers(1234);
  for (int index = 0; index < 1234; ++index) numbers[index] = scrambled(index);
  Numbers sorted = numbers;
  std::sort(sorted.begin(), sorted.end());
  of_cub(numbers, sorted), of_thrust(numbers, sorted);
  puts("done");
}
