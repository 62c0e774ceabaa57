// The CPU's kernels for rows that are short or strided, and so would waste a vector's lanes, and
// for dilated windows. A block of one sample's planes is transposed into the cache, a plane in each
// lane, and back afterwards.
#pragma once

#include <memory>

#include <opbook/lanes.h>

#include "walk.h"

namespace opbook::depthwise::by_planes {

constexpr int64_t kBlockBytes = 1 << 14, kMaxBytes = 1 << 18;

template <class AnyJob>
int64_t bytes_a_vector(const AnyJob& job) {
  return kVectorBytes * std::max(job.x.size[2] * job.x.size[3], job.y.size[2] * job.y.size[3]);
}

template <class Format, class AnyJob>
bool suits(const AnyJob& job) {
  constexpr int64_t lanes = kLanes<VectorFor<Format>>;
  const Axis<int64_t>&rows = job.window.rows, &columns = job.window.columns;
  return job.x.size[1] == job.y.size[1] && job.y.size[1] >= lanes && job.x.numel() > 0 &&
         bytes_a_vector(job) <= kMaxBytes && rows.stride * columns.stride <= kMaxStencils &&
         (job.y.size[3] < 2 * lanes || columns.stride > 1 || rows.dilation > 1);
}

// How a job is cut. An item is one sample's block, and a block's samples come in turn.
template <class V>
struct Blocks {
  template <class AnyJob>
  explicit Blocks(const AnyJob& job)
      : samples(job.x.size[0]),
        channels(job.x.size[1]),
        max_vectors(min(ceil_div(kBlockBytes, bytes_a_vector(job)), ceil_div(channels, kLanes<V>))),
        items(samples * ceil_div(channels, max_vectors * kLanes<V>)),
        grain(grain_for(job.y.numel() / items * job.window.taps())) {}

  int64_t sample(int64_t item) const { return item % samples; }
  int64_t first_channel(int64_t item) const { return item / samples * max_vectors * kLanes<V>; }
  int64_t vectors(int64_t item) const {
    return min(max_vectors, ceil_div(channels - first_channel(item), kLanes<V>));
  }

  const int64_t samples, channels, max_vectors, items, grain;
};

// One thread's copy of a block of an image.
template <class V>
class Copy {
 public:
  Copy(const Tensor& image, const Blocks<V>& blocks, bool writes)
      : image_(image),
        blocks_(blocks),
        cells_(new V[blocks.max_vectors * cells_a_plane_]),
        lanes_(image, writes) {}

  // Its strides hold for the first channel of each vector.
  Tensor view() const {
    return View<Element<V>>{reinterpret_cast<Element<V>*>(cells_.get()),
                            {1, blocks_.max_vectors * kLanes<V>, image_.size[2], image_.size[3]},
                            {0, cells_a_plane_, image_.size[3] * kLanes<V>, kLanes<V>}};
  }

  // Reads the item's planes, or writes them.
  void move(int64_t item) {
    const int64_t run = rows_adjoin(image_) ? cells_a_plane_ : image_.size[3];
    for (int64_t vector = 0; vector < blocks_.vectors(item); ++vector) {
      const int64_t c = blocks_.first_channel(item) + vector * kLanes<V>;
      lanes_.take_planes(blocks_.sample(item) * blocks_.channels + c, blocks_.channels - c);
      for (int64_t cell = 0; cell < cells_a_plane_; cell += run) {
        lanes_.move({cell / image_.size[3], 0, run}, &cells_[vector * cells_a_plane_ + cell], 0,
                    [] {});
      }
    }
  }

  // Has one of `shares` parts of an item fetched, in the course of so many tiles.
  void expect(Lookahead& lookahead, int64_t item, int64_t tiles, int64_t share = 0,
              int64_t shares = 1) const {
    const int64_t part = blocks_.max_vectors * kLanes<V> * cells_a_plane_ / shares;
    const int64_t start = image_.offset({blocks_.sample(item), blocks_.first_channel(item), 0, 0});
    lookahead.aim(image_, start + share * part, part, tiles);
  }

 private:
  const Tensor& image_;
  const Blocks<V>& blocks_;
  const int64_t cells_a_plane_ = image_.size[2] * image_.size[3];
  std::unique_ptr<V[]> cells_;
  Lanes<V> lanes_;
};

template <class Format>
void apply(const Job& job, bool is_backward) {
  using V = VectorFor<Format>;
  const Blocks<V> blocks(job);
  parallel_for(blocks.items, blocks.grain, [&](int64_t begin, int64_t end) {
    Copy<V> x(job.x, blocks, is_backward), y(job.y, blocks, !is_backward);
    Copy<V>&from = is_backward ? y : x, &to = is_backward ? x : y;
    Job inner = job;
    inner.x = x.view(), inner.y = y.view();
    // `suits` saw to it that the stencils come all at once.
    for_each_few_stencils(inner, is_backward, [&](const std::vector<Stencil>& stencils) {
      std::vector<Walk<PlainFormat<RealOf<Format>>>> walks;
      for (const Stencil& stencil : stencils)
        walks.emplace_back(stencil, job.window.columns.kernel);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t vectors = blocks.vectors(item);
        from.move(item);
        for (auto& walk : walks) {
          if (item == begin || blocks.sample(item) == 0) {
            walk.template take_weights<Format>(job, blocks.first_channel(item), vectors);
          }
          const int64_t tiles = walk.rows() * walk.tiles_a_row() * vectors;
          from.expect(walk.next_inputs, item + 1, tiles, &walk - walks.data(), walks.size());
          to.expect(walk.next_outputs, item, tiles, &walk - walks.data(), walks.size());
          for (int64_t i = 0; i < walk.rows(); ++i) walk.move_to(0, i), walk.convolve(vectors);
        }
        to.move(item);
      }
    });
  });
}

template <class Format>
void sum_each_sample(const SumsJob& job) {
  using V = VectorFor<Format>;
  const Blocks<V> blocks(job);
  parallel_for(blocks.items, blocks.grain, [&](int64_t begin, int64_t end) {
    Copy<V> x(job.x, blocks, false), y(job.y, blocks, false);
    SumsJob inner = job;
    inner.x = x.view(), inner.y = y.view();
    const Stencil stencil = forward_stencil(inner);
    Walk<PlainFormat<RealOf<Format>>> walk(stencil, job.window.columns.kernel);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t vectors = blocks.vectors(item);
      const int64_t tiles = walk.rows() * walk.tiles_a_row() * vectors;
      x.move(item), y.move(item);
      x.expect(walk.next_inputs, item + 1, tiles), y.expect(walk.next_outputs, item + 1, tiles);
      for (int64_t i = 0; i < walk.rows(); ++i) walk.move_to(0, i), walk.correlate(0, vectors);
      walk.record(job, blocks.sample(item), blocks.first_channel(item), 0, vectors);
    }
  });
}

}  // namespace opbook::depthwise::by_planes
