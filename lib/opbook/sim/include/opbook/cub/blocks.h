// CUB's collectives for a block. As in CUB, their storage needs a barrier before it is used again.
#pragma once

#include <algorithm>

#include "warps.h"

namespace cub {

// The choice of an algorithm changes nothing here, except where it changes the layout.
enum BlockReduceAlgorithm {
  BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
  BLOCK_REDUCE_RAKING,
  BLOCK_REDUCE_WARP_REDUCTIONS
};
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
#define OPBOOK_BLOCK_ALGORITHMS(prefix)                                      \
  prefix##_DIRECT, prefix##_STRIPED, prefix##_VECTORIZE, prefix##_TRANSPOSE, \
      prefix##_WARP_TRANSPOSE, prefix##_WARP_TRANSPOSE_TIMESLICED
enum BlockLoadAlgorithm { OPBOOK_BLOCK_ALGORITHMS(BLOCK_LOAD) };
enum BlockStoreAlgorithm { OPBOOK_BLOCK_ALGORITHMS(BLOCK_STORE) };

namespace detail {

template <class Value, int count>
struct Slots {
  alignas(Value) char bytes[count * sizeof(Value)];
  Value& operator[](int index) { return reinterpret_cast<Value*>(bytes)[index]; }
};

template <int kThreads, class Storage>
struct Block {
  using TempStorage = Storage;
  static constexpr int kWarps = (kThreads + kWarp - 1) / kWarp;

  template <class Own = Storage>
  Block() : storage(own_shared<Own>()) {}
  explicit Block(Storage& given) : storage(given) {}

  Storage& storage;
  const int rank = thread_in_block(), warp = rank / kWarp;
  const Lanes lanes = {rank % kWarp, kThreads - warp * kWarp < kWarp ? kThreads % kWarp : kWarp};
};

template <class Value, int kThreads>
using BlockOfWarps = Block<kThreads, Slots<Value, (kThreads + kWarp - 1) / kWarp>>;

// Where a thread's item lies in the block's tile.
template <int kThreads, int kItems>
int place_of(int item, bool is_striped) {
  return is_striped ? item * kThreads + thread_in_block() : thread_in_block() * kItems + item;
}

template <class Value, class Join, int kItems>
Value join_all(const Value (&items)[kItems], Join join) {
  Value total = items[0];
  for (int item = 1; item < kItems; ++item) total = join(total, items[item]);
  return total;
}

// A radix sort's key, as bits that sort as unsigned integers do.
template <class Key>
uint64_t radix_of(Key key, int begin, int end, bool is_descending) {
  constexpr uint64_t kSign = uint64_t{1} << (8 * sizeof(Key) - 1);
  uint64_t bits = ptx::bits_of(key) & (2 * kSign - 1);
  if constexpr (!std::is_integral_v<Key>) {
    bits = bits > kSign ? ~bits & (2 * kSign - 1) : bits | kSign;  // which makes the zeros equal
  } else if (std::is_signed_v<Key>) {
    bits ^= kSign;
  }
  bits = ptx::extract_field(bits, begin, end - begin);
  return is_descending ? ~bits : bits;
}

}  // namespace detail

template <class Value, int kX, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int kY = 1,
          int kZ = 1>
struct BlockReduce : detail::BlockOfWarps<Value, kX * kY * kZ> {
  using Base = detail::BlockOfWarps<Value, kX * kY * kZ>;
  using Base::Base;

  template <class Join>
  Value Reduce(Value value, Join join, int valid = kX * kY * kZ) {
    value = this->lanes.reduce(value, join, valid - 32 * this->warp);
    if (!this->lanes.rank) this->storage[this->warp] = value;
    __syncthreads();
    for (int warp = 1; !this->rank && warp < this->kWarps && 32 * warp < valid; ++warp) {
      value = join(value, this->storage[warp]);
    }
    return value;
  }
  template <int kItems, class Join>
  Value Reduce(Value (&items)[kItems], Join join) {
    return Reduce(detail::join_all(items, join), join);
  }
  Value Sum(Value value, int valid = kX * kY * kZ) { return Reduce(value, cub::Sum(), valid); }
  template <int kItems>
  Value Sum(Value (&items)[kItems]) {
    return Reduce(items, cub::Sum());
  }
};

// Each takes one value or an array. One more argument gets the block's total, or is a function of
// it that the first warp calls, and whose result comes before all values.
template <class Value, int kX, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int kY = 1, int kZ = 1>
class BlockScan
    : public detail::Block<kX * kY * kZ, detail::Slots<Value, (kX * kY * kZ + 63) / 32>> {
  using Base = detail::Block<kX * kY * kZ, detail::Slots<Value, (kX * kY * kZ + 63) / 32>>;
  template <class Last>
  static constexpr bool kIsFunction = std::is_invocable_v<Last&, Value>;

 public:
  using Base::Base;

  template <class In, class Out, class Join, class... Last>
  void InclusiveScan(const In& in, Out& out, Join join, Last&... last) {
    scan(in, out, true, nullptr, join, last...);
  }
  template <class In, class Out, class Join, class... Last>
  void ExclusiveScan(const In& in, Out& out, Value first, Join join, Last&... last) {
    scan(in, out, false, &first, join, last...);
  }
  template <class In, class Out, class Join, class... Last,
            class = std::invoke_result_t<Join&, Value, Value>>
  void ExclusiveScan(const In& in, Out& out, Join join, Last&... last) {
    scan(in, out, false, nullptr, join, last...);
  }
  template <class In, class Out, class... Last>
  void InclusiveSum(const In& in, Out& out, Last&... last) {
    InclusiveScan(in, out, Sum(), last...);
  }
  template <class In, class Out, class... Last>
  void ExclusiveSum(const In& in, Out& out, Last&... last) {
    ExclusiveScan(in, out, Value{}, Sum(), last...);
  }

 private:
  template <class... Rest>
  void scan(Value value, Value& result, Rest&&... rest) {
    Value items[] = {value};
    scan(items, items, rest...);
    result = items[0];
  }

  template <int kItems, class Join, class... Last>
  void scan(const Value (&in)[kItems], Value (&out)[kItems], bool is_inclusive, const Value* first,
            Join join, Last&... last) {
    const Value in_warp = this->lanes.scan(detail::join_all(in, join), join);
    const Value of_lanes_before = this->lanes.previous(in_warp);
    if (this->lanes.rank == this->lanes.count - 1) this->storage[this->warp] = in_warp;
    __syncthreads();

    Value total = this->storage[0], before = first ? *first : total;
    bool has_before = first;
    auto append = [&](const Value& value) {
      before = has_before ? Value(join(before, value)) : value, has_before = true;
    };
    for (int warp = 1; sizeof...(Last) && warp < this->kWarps; ++warp)
      total = join(total, this->storage[warp]);
    auto give_total = [&](auto& to) {
      if constexpr (kIsFunction<decltype(to)>) {
        if (const Value prefix = this->warp ? total : to(total); !this->rank)
          this->storage[this->kWarps] = prefix;
        __syncthreads();
        append(this->storage[this->kWarps]);
      } else {
        to = total;
      }
    };
    (give_total(last), ...);
    for (int warp = 0; warp < this->warp; ++warp) append(this->storage[warp]);
    if (this->lanes.rank) append(of_lanes_before);
    for (int item = 0; item < kItems; ++item) {
      const Value earlier = before;
      append(in[item]);
      out[item] = is_inclusive ? before : earlier;
    }
  }
};

template <class Value, int kX, int kItems, bool = false, int kY = 1, int kZ = 1>
class BlockExchange
    : public detail::Block<kX * kY * kZ, detail::Slots<Value, kX * kY * kZ * kItems>> {
  static constexpr int kThreads = kX * kY * kZ;
  using Base = detail::Block<kThreads, detail::Slots<Value, kThreads * kItems>>;

 public:
  using Base::Base;

  void StripedToBlocked(const Value (&in)[kItems], Value (&out)[kItems]) {
    exchange(in, out, true);
  }
  void BlockedToStriped(const Value (&in)[kItems], Value (&out)[kItems]) {
    exchange(in, out, false);
  }
  void StripedToBlocked(Value (&items)[kItems]) { exchange(items, items, true); }
  void BlockedToStriped(Value (&items)[kItems]) { exchange(items, items, false); }

 private:
  void exchange(const Value* in, Value* out, bool is_striped) {
    constexpr auto place = detail::place_of<kThreads, kItems>;
    for (int item = 0; item < kItems; ++item) this->storage[place(item, is_striped)] = in[item];
    __syncthreads();
    for (int item = 0; item < kItems; ++item) out[item] = this->storage[place(item, !is_striped)];
  }
};

template <int kThreads, class Value, int kItems, class In, class... Padding>
void LoadDirectStriped(int rank, In in, Value (&items)[kItems], int valid = INT_MAX,
                       Padding... padding) {
  for (int item = 0; item < kItems; ++item) {
    ((items[item] = padding), ...);
    if (rank + item * kThreads < valid)
      items[item] = thrust::detail::at(in, rank + item * kThreads);
  }
}
template <int kThreads, class Value, int kItems, class Out>
void StoreDirectStriped(int rank, Out out, Value (&items)[kItems], int valid = INT_MAX) {
  for (int item = 0; item < kItems && rank + item * kThreads < valid; ++item) {
    thrust::detail::at(out, rank + item * kThreads) = items[item];
  }
}
template <class Value, int kItems, class In, class... Rest>
void LoadDirectBlocked(int rank, In in, Value (&items)[kItems], Rest... rest) {
  LoadDirectStriped<1>(rank * kItems, in, items, rest...);
}
template <class Value, int kItems, class Out>
void StoreDirectBlocked(int rank, Out out, Value (&items)[kItems], int valid = INT_MAX) {
  StoreDirectStriped<1>(rank * kItems, out, items, valid);
}

// The algorithms that transpose only wait as CUB's do, and so their counts are not CUB's.
template <class Value, int kX, int kItems, BlockLoadAlgorithm kHow = BLOCK_LOAD_DIRECT, int kY = 1,
          int kZ = 1>
struct BlockLoad : detail::Block<kX * kY * kZ, NullType> {
  using detail::Block<kX * kY * kZ, NullType>::Block;

  template <class In, class... Rest>
  void Load(In in, Value (&items)[kItems], Rest... rest) {
    if (kHow == BLOCK_LOAD_STRIPED)
      return LoadDirectStriped<kX * kY * kZ>(this->rank, in, items, rest...);
    LoadDirectBlocked(this->rank, in, items, rest...);
    if (kHow >= BLOCK_LOAD_TRANSPOSE) kHow == BLOCK_LOAD_TRANSPOSE ? __syncthreads() : __syncwarp();
  }
};

template <class Value, int kX, int kItems, BlockStoreAlgorithm kHow = BLOCK_STORE_DIRECT,
          int kY = 1, int kZ = 1>
struct BlockStore : detail::Block<kX * kY * kZ, NullType> {
  using detail::Block<kX * kY * kZ, NullType>::Block;

  template <class Out>
  void Store(Out out, Value (&items)[kItems], int valid = INT_MAX) {
    if (kHow == BLOCK_STORE_STRIPED)
      return StoreDirectStriped<kX * kY * kZ>(this->rank, out, items, valid);
    if (kHow >= BLOCK_STORE_TRANSPOSE)
      kHow == BLOCK_STORE_TRANSPOSE ? __syncthreads() : __syncwarp();
    StoreDirectBlocked(this->rank, out, items, valid);
  }
};

namespace detail {

template <class Key, class Value, int count>
struct SortStorage {
  Slots<std::conditional_t<(sizeof(Value) > sizeof(Key)), Value, Key>, count> items;
  uint16_t order[count];
};

}  // namespace detail

// The first thread does all the sorting.
template <class Key, int kThreads, int kItems, class Value = NullType, int kRadixBits = 4>
class BlockRadixSort
    : public detail::Block<kThreads, detail::SortStorage<Key, Value, kThreads * kItems>> {
  using Base = detail::Block<kThreads, detail::SortStorage<Key, Value, kThreads * kItems>>;

 public:
  using Base::Base;

#define OPBOOK_BLOCK_SORT(Name, is_descending, is_striped)                  \
  void Name(Key(&keys)[kItems], int begin = 0, int end = 8 * sizeof(Key)) { \
    sort(keys, begin, end, is_descending), collect(keys, is_striped);       \
  }                                                                         \
  void Name(Key(&keys)[kItems], Value(&values)[kItems], int begin = 0,      \
            int end = 8 * sizeof(Key)) {                                    \
    Name(keys, begin, end), __syncthreads();                                \
    spread(values), collect(values, is_striped);                            \
  }
  OPBOOK_BLOCK_SORT(Sort, false, false)
  OPBOOK_BLOCK_SORT(SortDescending, true, false)
  OPBOOK_BLOCK_SORT(SortBlockedToStriped, false, true)
  OPBOOK_BLOCK_SORT(SortDescendingBlockedToStriped, true, true)

 private:
  template <class Item>
  Item* slots() {
    return reinterpret_cast<Item*>(this->storage.items.bytes);
  }

  template <class Item>
  void spread(const Item* items) {
    for (int item = 0; item < kItems; ++item) {
      const int place = this->rank * kItems + item;
      slots<Item>()[place] = items[item];
    }
    __syncthreads();
  }

  template <class Item>
  void collect(Item* items, bool is_striped) {
    for (int item = 0; item < kItems; ++item) {
      items[item] =
          slots<Item>()[this->storage.order[detail::place_of<kThreads, kItems>(item, is_striped)]];
    }
  }

  void sort(const Key* keys, int begin, int end, bool is_descending) {
    spread(keys);
    if (!this->rank) {
      std::pair<uint64_t, uint16_t> all[kThreads * kItems];
      for (int place = 0; place < kThreads * kItems; ++place) {
        all[place] = {detail::radix_of(slots<Key>()[place], begin, end, is_descending), place};
      }
      std::sort(std::begin(all), std::end(all));
      for (int place = 0; place < kThreads * kItems; ++place)
        this->storage.order[place] = all[place].second;
    }
    __syncthreads();
  }
};

}  // namespace cub
