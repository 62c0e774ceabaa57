// The CPU's kernels for channels-last memory, where nothing has to be copied.
#pragma once

#include "walk.h"

namespace opbook::depthwise::by_channels {

template <class Format, class AnyJob>
bool suits(const AnyJob& job) {
  return job.x.size[1] == job.y.size[1] && job.y.size[1] >= kLanes<VectorFor<Format>> &&
         job.x.stride[1] == 1 && job.y.stride[1] == 1;
}

// Moves to a row, and has the next one fetched meanwhile.
template <class Format>
void begin_row(Walk<Format>& walk, const Stencil& stencil, int64_t n, int64_t i) {
  const Tensor &from = stencil.from, &to = stencil.to;
  const int64_t last_row = walk.move_to(n, i);
  const int64_t tiles = walk.tiles_a_row() * ceil_div(to.size[1], kLanes<VectorFor<Format>>);
  walk.next_inputs.aim(from, from.offset({n, 0, last_row + 1, 0}),
                       stencil.down.step * from.size[3] * from.size[1], tiles);
  walk.next_outputs.aim(to, to.offset({n, 0, i + 1, 0}), to.size[3] * to.size[1], tiles);
}

template <class Format>
void apply(const Job& job, const Stencil& stencil) {
  const Tensor& to = stencil.to;
  const int64_t vectors = ceil_div(to.size[1], kLanes<VectorFor<Format>>);
  const int64_t grain = grain_for(to.size[1] * to.size[3] * job.window.taps());
  parallel_for(to.size[0] * to.size[2], grain, [&](int64_t begin, int64_t end) {
    Walk<Format> walk(stencil, job.window.columns.kernel);
    walk.template take_weights<Format>(job, 0, vectors);
    for (int64_t line = begin; line < end; ++line) {
      begin_row(walk, stencil, line / to.size[2], line % to.size[2]);
      walk.convolve(vectors);
    }
  });
}

// A thread takes a block of one sample's channels.
template <class Format>
void sum_each_sample(const SumsJob& job) {
  constexpr int64_t kBlock = 8;  // vectors
  const Tensor& y = job.y;
  const Stencil stencil = forward_stencil(job);
  const int64_t vectors = ceil_div(y.size[1], kLanes<VectorFor<Format>>);
  const int64_t blocks = ceil_div(vectors, kBlock);
  const int64_t grain = grain_for(y.numel() / y.size[0] / blocks * job.window.taps());
  parallel_for(y.size[0] * blocks, grain, [&](int64_t begin, int64_t end) {
    Walk<Format> walk(stencil, job.window.columns.kernel);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t n = item / blocks, first = item % blocks * kBlock;
      const int64_t last = min(first + kBlock, vectors);
      for (int64_t i = 0; i < y.size[2]; ++i) {
        begin_row(walk, stencil, n, i);
        walk.correlate(first, last);
      }
      walk.record(job, n, 0, first, last);
    }
  });
}

}  // namespace opbook::depthwise::by_channels
