"""What the tests hand in for lessons 07 to 13, 17 and 18. `answers.py` has the format."""

BROKEN_KERNELS = {
    "07_first_cuda_kernel": ("x[i] < 0 ? grad_y", "x[i] <= 0 ? grad_y"),
    "08_diagonal_products": ("half > 0; half /= 2", "half > 1; half /= 2"),
    "09_im2col": ("i < Ho && j >= 0", "i < Ho && j > 0"),
    "10_depthwise_convolution": ("at % W + tap % 3 - 1", "at % W + 1 - tap % 3"),
    "11_linear_scan": ("f[at] * state + z[at]", "f[at] * (state + z[at])"),
    "12_parallel_scan": ("h[at] += gates[at] * ends", "h[at] += ends"),
    "13_wavefronts": ("m == left ? 1 : 2", "m == up ? 2 : 1"),
    "17_host_and_device": ("if (at >= W) m", "if (at > 2 * W) m"),
    "18_cuda_extension": ("Wide(y[p][i][j - 1]) > m", "Wide(y[p][i][j - 1]) > 2 * m + 1"),
}

WRONG_ANSWERS = {
    "07-gate": [("if (i < n) ", ""), ("blockIdx.x * blockDim.x + ", ""), ("m[i]", "m[0]")],
    "07-outer": [(" && column < W", ""), ("row * W", "row * H")],
    "07-reverse": [("i < n / 2", "i < n"), ("i += gridDim.x * blockDim.x", "i += n")],
    "08-columns": [("* d[j]", "* d[i % N]"), ("i += gridDim.x", "i += M")],
    "08-histogram": [("atomicAdd(&counts[x[i]], 1)", "counts[x[i]] += 1")],
    "08-row-max": [("-INFINITY", "0"), ("__syncthreads();", "")],
    "09-frames": [("3 * (at % count) + at / count", "3 * (at / 4) + at % 4")],
    "09-overlap-add": [("k < 4", "k < 3"), ("at > 3 * count", "at >= 3 * count")],
    "09-transpose": [("[32][33]", "[32][32]"), ("__syncthreads();", "")],
    "10-blur": [("at < 68", "at < 64"), ("i >= 0 && i < n", "i > 0 && i < n")],
    "10-tall-max": [("older = old, old = own", "old = own, older = old")],
    "10-strided-backward": [("w[2] * grad_y[i - 1]", "w[0] * grad_y[i - 1]")],
    "11-restarts": [("1 - starts.to(x.dtype)", "starts.to(x.dtype)")],
    "11-start-gradient": [("f[:, 0] * G[:, 0]", "G[:, 0]"), ("delayed(f.flip(1))", "f.flip(1)")],
    "11-fused": [("passed = f[at] * G", "passed = f[at] * grad_h[at]")],
    "12-join": [("b1 + a2", "b1 + a1")],
    "12-warp-sum": [("half = 16", "half = 8"), ("if (threadIdx.x == 0) ", "")],
    "12-running-max": [("state = -INFINITY", "state = 0"), ("best, 31)", "best, 0)")],
    "13-shift": [("__syncthreads();", ""), ("__syncthreads();", "if (t < n) __syncthreads();")],
    "13-summed-area": [("__syncthreads();", ""), ("j += blockDim.x", "j += W")],
    "13-warping": [("(W + 7) / 8", "W / 8"), ("cell == 0 ? 0 : INFINITY", "0")],
    "17-count": [
        ("cudaMemset(d_count, 0, sizeof count);", ""),
        ("if (n == 0) return 0;", ""),
        ("(d_x, d_count, n)", "(d_x, &count, n)"),
        ("cudaMemcpyDeviceToHost", "cudaMemcpyHostToDevice"),
    ],
    "18-anywhere": [("const c10::cuda::CUDAGuard guard(x.device());", "")],
    "18-dispatch": [("(n + 255) / 256", "n / 256 + 1 - (n > 256)")],
    "18-column-sums": [("at::acc_type<T, true> sum", "T sum")],
    "17-cleanup": [("n * sizeof(float)", "n"), ("error = cudaGetLastError();", "")],
    "17-prefetch": [
        ("cudaStreamWaitEvent(copies, used[b % 2]);", ""),
        ("cudaStreamWaitEvent(kernels, copied);", ""),
    ],
}

ONE_THREAD = "thread 0 of block 0 does far more than its share"
FREE_AND_RETURN = "return cudaFree(d_y), error;"


def _reversing(error, if_refused):
    """An answer to 17-cleanup, by how it learns of a refused launch and what it does then."""
    return f"""
    float* d_y;
    if (cudaMalloc(&d_y, 4 * n)) return cudaGetLastError();
    mirror<<<blocks, threads>>>(d_x, d_y, n);
    if (const int error = {error}) {{ {if_refused} }}
    cudaMemcpy(d_x, d_y, 4 * n, cudaMemcpyDeviceToDevice);
    return cudaFree(d_y);
    """


LAZY_ANSWERS = {
    "18-anywhere": [("y.copy_(x / 2);", "launches no kernel")],
    "18-dispatch": [
        (
            """
            at::Tensor a = x.to(at::kDouble), b = z.to(at::kDouble), c = at::empty_like(a);
            gate_kernel<<<(n + 255) / 256, 256, 0, stream>>>(
                a.data_ptr<double>(), b.data_ptr<double>(), c.data_ptr<double>(), n);
            y.copy_(c);
            """,
            "converts the tensors",
        )
    ],
    "18-column-sums": [
        (
            """
            for (int column = 0; blockIdx.x + threadIdx.x == 0 && column < x.size(1); ++column) {
              double sum = 0;
              for (int row = 0; row < x.size(0); ++row) sum += x[row][column];
              sums[column] = sum;
            }
            """,
            "a thread of its own",
        )
    ],
    "07-gate": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            for (int i = 0; at == 0 && i < n; ++i) y[i] = g[i] * m[i] + (1 - g[i]) * x[i];
            """,
            ONE_THREAD,
        ),
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            for (int i = at; at % 4 == 0 && i < min(at + 4, n); ++i) {
              y[i] = g[i] * m[i] + (1 - g[i]) * x[i];
            }
            """,
            "threads are idle: 256 of 1,024",
        ),
    ],
    "07-outer": [
        (
            """
            const int row = blockIdx.y * blockDim.y + threadIdx.y;
            if (blockIdx.x > 0 || threadIdx.x > 0 || row >= H) return;
            for (int j = 0; j < W; ++j) y[row * W + j] = a[row] * b[j];
            """,
            ONE_THREAD,
        )
    ],
    "07-reverse": [
        (
            """
            for (int i = threadIdx.x; blockIdx.x == 0 && i < n / 2; i += blockDim.x) {
              const float first = x[i];
              x[i] = x[n - 1 - i], x[n - 1 - i] = first;
            }
            """,
            "one block does far more than its share",
        )
    ],
    "08-columns": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            for (int k = 0; k < M * N / 96 + 1; ++k) {
              const int i = at * (M * N / 96 + 1) + k;
              if (i < M * N) y[i] = x[i] * d[i % N];
            }
            """,
            "do not coalesce",
        )
    ],
    "08-histogram": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            for (int i = 0; at < 10 && i < n; ++i) counts[at] += x[i] == at;
            """,
            "it repeats work",
        )
    ],
    "08-row-max": [
        (
            """
            if (threadIdx.x > 0) return;
            float best = -INFINITY;
            for (int j = 0; j < N; ++j) best = fmaxf(best, x[blockIdx.x * N + j]);
            y[blockIdx.x] = best;
            """,
            ONE_THREAD,
        ),
        (
            """
            __shared__ float best[64];
            float own = -INFINITY;
            for (int j = threadIdx.x; j < N; j += 64) own = fmaxf(own, x[blockIdx.x * N + j]);
            best[threadIdx.x] = own;
            __syncthreads();
            for (int k = 0; threadIdx.x == 0 && k < 64; ++k) own = fmaxf(own, best[k]);
            if (threadIdx.x == 0) y[blockIdx.x] = own;
            """,
            "it is no tree",
        ),
    ],
    "09-frames": [
        (
            """
            for (int at = threadIdx.x; blockIdx.x == 0 && at < 4 * count; at += blockDim.x) {
              frames[at] = x[3 * (at % count) + at / count];
            }
            """,
            ONE_THREAD,
        )
    ],
    "09-overlap-add": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            if (at > 3 * count) return;
            x[at] = 0;
            if (at < 3 * count) atomicAdd(&x[at], frames[at % 3 * count + at / 3]);
            if (at > 0 && at % 3 == 0) atomicAdd(&x[at], frames[3 * count + at / 3 - 1]);
            """,
            "it uses atomics",
        )
    ],
    "09-transpose": [
        (
            """
            __shared__ float tile[32][33];
            const int i = blockIdx.y * 32 + threadIdx.y, j = blockIdx.x * 32 + threadIdx.x;
            if (i >= M || j >= N) return;
            tile[threadIdx.y][threadIdx.x] = in[i * N + j];
            out[j * M + i] = tile[threadIdx.y][threadIdx.x];
            """,
            "do not coalesce",
        )
    ],
    "10-blur": [
        (
            """
            if (blockIdx.x > 0 || threadIdx.x > 0) return;
            float a = 0, b = 0, c = 0, d = 0;
            for (int i = 0; i < n + 2; ++i) {
              const float e = i < n ? x[i] : 0;
              if (i >= 2) y[i - 2] = a + b + c + d + e;
              a = b, b = c, c = d, d = e;
            }
            """,
            ONE_THREAD,
        )
    ],
    "10-tall-max": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            for (int i = 0; at < W && i < H; ++i) {
              const float above = fmaxf(x[max(i - 1, 0) * W + at], x[max(i - 2, 0) * W + at]);
              y[i * W + at] = fmaxf(x[i * W + at], above);
            }
            """,
            "fetches cells again and again",
        )
    ],
    "10-strided-backward": [
        (
            """
            const int at = blockIdx.x * blockDim.x + threadIdx.x;
            float sum = 0;
            for (int i = 0; i < count; ++i) {
              if (at >= 2 * i && at <= 2 * i + 2) sum += w[at - 2 * i] * grad_y[i];
            }
            if (at <= 2 * count) grad_x[at] = sum;
            """,
            "do not search",
        )
    ],
    "11-restarts": [
        ("return reference(1 - starts.to(x.dtype), x)", "it loops"),
        (
            """
            t = torch.arange(x.shape[1])
            count = (starts[:, None] * (t <= t[:, None])).sum(2)
            joined = (count[:, :, None] == count[:, None]) & (t <= t[:, None])
            return scanned(torch.zeros_like(x), (x[:, None] * joined).sum(2))
            """,
            "`scanned` does not do the work",
        ),
    ],
    "11-start-gradient": [
        (
            """
            t = torch.arange(f.shape[1])
            return (torch.where(t <= t[:, None], f[:, None], 1).prod(2) * grad_h).sum(1)
            """,
            "`scanned` does not do the work",
        )
    ],
    "11-fused": [
        (
            """
            const int s = blockIdx.x * blockDim.x + threadIdx.x, S = sequences;
            if (s >= S) return;
            float passed = 0;
            for (int at = (T - 1) * S + s; at >= 0; at -= S) {
              passed = f[at] * (grad_z[at] = grad_h[at] + passed);
            }
            for (int at = s; at < T * S; at += S) grad_f[at] = at < S ? 0 : grad_z[at] * h[at - S];
            """,
            "not one pass",
        )
    ],
    "12-join": [
        (
            "return a1 + a2, b2.new_tensor([max(p, q) for p, q in zip(b1 + a2, b2)])",
            "it loops",
        )
    ],
    "12-warp-sum": [
        (
            """
            float sum = 0;
            for (int t = threadIdx.x; t < T; t += 32) sum += x[blockIdx.x * T + t];
            for (int lane = 0; lane < 32; ++lane) {
              if (threadIdx.x == lane) y[blockIdx.x] = sum + (lane ? y[blockIdx.x] : 0);
              __syncthreads();
            }
            """,
            "it makes no shuffle",
        ),
        (
            """
            float sum = 0;
            for (int t = threadIdx.x; threadIdx.x < 2 && t < T; t += 2) {
              sum += x[blockIdx.x * T + t];
            }
            sum += __shfl_down_sync(0xffffffff, sum, 1);
            if (threadIdx.x == 0) y[blockIdx.x] = sum;
            """,
            ONE_THREAD,
        ),
    ],
    "12-running-max": [
        (
            """
            float state = -INFINITY;
            for (int first = 0, t = threadIdx.x; first < T; first += 32, t += 32) {
              const float own = t < T ? x[blockIdx.x * T + t] : state;
              for (int lane = 0; lane < 32; ++lane) {
                state = fmaxf(state, __shfl_sync(0xffffffff, own, lane));
                if (lane == threadIdx.x && t < T) y[blockIdx.x * T + t] = state;
              }
            }
            """,
            "it is no tree",
        )
    ],
    "13-shift": [
        (
            "for (int t = n - 1; threadIdx.x == 0 && t >= 0; --t) x[t] = t ? x[t - 1] : 0;",
            ONE_THREAD,
        )
    ],
    "13-summed-area": [
        (
            """
            for (int i = 0; threadIdx.x == 0 && i < H; ++i) {
              double row = 0;
              for (int j = 0; j < W; ++j) {
                y[i * W + j] = (row += x[i * W + j]) + (i ? y[(i - 1) * W + j] : 0);
              }
            }
            """,
            ONE_THREAD,
        )
    ],
    "13-warping": [
        (
            (
                None,
                "for (int d = 0; d < H + W - 1; ++d) one_diagonal<<<1, W>>>(cost, y, H, W, d);",
            ),
            "blocks of 8 threads for each diagonal",
        )
    ],
    "17-count": [
        (
            """
            int count = 0;
            float* x = new float[n];
            cudaMemcpy(x, d_x, n * sizeof(float), cudaMemcpyDeviceToHost);
            for (int i = 0; i < n; ++i) count += x[i] > 0;
            delete[] x;
            return count;
            """,
            "launches no kernel",
        ),
        (
            """
            int count, *d_count;
            cudaMalloc(&d_count, 4), cudaMemset(d_count, 0, 4);
            tally<<<n / 128 + 1, 128>>>(d_x, d_count, n);
            cudaMemcpy(&count, d_count, 4, cudaMemcpyDeviceToHost);
            return count;
            """,
            "never frees",
        ),
    ],
    "17-cleanup": [
        (_reversing("cudaGetLastError()", "return error;"), "large, it does not free the scratch"),
        (_reversing("cudaGetLastError()", "return cudaFree(d_y);"), "large, it returns 0"),
        (_reversing("cudaPeekAtLastError()", FREE_AND_RETURN), "leaves a last error behind"),
        (_reversing("cudaDeviceSynchronize()", FREE_AND_RETURN), "leaves a last error behind"),
        (_reversing("cudaGetLastError()", ""), "large, it returns 0"),
        (
            _reversing("threads > 1024 && cudaGetLastError() ? 9 : 0", FREE_AND_RETURN),
            "a block is empty, it leaves a last error behind",
        ),
    ],
    "17-prefetch": [
        (
            """
            for (int b = 0; b < count; ++b) {
              cudaMemcpyAsync(d_buffers, batches + 32 * b, 128, cudaMemcpyHostToDevice, kernels);
              blend<<<1, 32, 0, kernels>>>(d_buffers, d_state);
            }
            """,
            "take 12 units",
        ),
        (
            """
            for (int b = 0; b <= count; ++b) {
              float *next = d_buffers + b % 2 * 32, *last = d_buffers + (b + 1) % 2 * 32;
              const float* batch = batches + 32 * b;
              if (b < count) cudaMemcpyAsync(next, batch, 128, cudaMemcpyDefault, copies);
              if (b > 0) blend<<<1, 32, 0, kernels>>>(last, d_state);
              cudaDeviceSynchronize();
            }
            """,
            "the host waits",
        ),
        (
            """
            for (int b = 0; b < count; ++b) blend<<<1, 32, 0, kernels>>>(batches + 32 * b, d_state);
            """,
            "does not use `d_buffers`",
        ),
    ],
}

OTHER_RIGHT_ANSWERS = {
    "18-anywhere": [
        """
        const c10::cuda::OptionalCUDAGuard guard(at::device_of(x));
        const auto stream = c10::cuda::getCurrentCUDAStream(x.get_device());
        halve_kernel<<<x.numel() / 64 + 1, 64, 0, stream.stream()>>>(
            x.contiguous().const_data_ptr<float>(), y.mutable_data_ptr<float>(), x.numel());
        """
    ],
    "18-dispatch": [
        """
        auto launch = [&]<class T>(T) {
          gate_kernel<T><<<n / 32 + 1, 32, 0, stream>>>(
              x.data_ptr<T>(), z.data_ptr<T>(), y.data_ptr<T>(), n);
        };
        if (x.dtype() == at::kDouble) launch(0.0);
        if (x.dtype() == at::kFloat) launch(0.0f);
        if (x.dtype() == at::kHalf) launch(at::Half());
        if (x.dtype() == at::kBFloat16) launch(at::BFloat16());
        """
    ],
    "18-column-sums": [
        """
        for (int j = blockIdx.x * 32 + threadIdx.x; j < x.size(1); j += gridDim.x * 32) {
          double sum = 0;
          for (int i = x.size(0); i--;) sum += x.data()[i * x.stride(0) + j * x.stride(1)];
          sums[j] = sum;
        }
        """
    ],
    "07-gate": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        for (size_t i = at; i < n; i += gridDim.x * blockDim.x) {
          y[i] = fmaf(g[i], m[i] - x[i], x[i]);
        }
        """
    ],
    "07-outer": [
        """
        const int at = (blockIdx.y * gridDim.x + blockIdx.x) * 64 + threadIdx.y * 16 + threadIdx.x;
        if (at < H * W) y[at] = a[at / W] * b[at % W];
        """
    ],
    "07-reverse": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        for (int each = (n + 95) / 96, i = at * each; i < (at + 1) * each; ++i) {
          if (i < n - 1 - i) x[i] = atomicExch(&x[n - 1 - i], x[i]);
        }
        """
    ],
    "08-columns": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        for (int j = at; j < N; j += 96) {
          const float scale = d[j];
          for (int i = 0; i < M; ++i) y[i * N + j] = scale * x[i * N + j];
        }
        """
    ],
    "08-histogram": [
        """
        __shared__ int own[10];
        const int t = threadIdx.x;
        if (t < 10) own[t] = 0;
        __syncthreads();
        for (int i = 32 * blockIdx.x + t; i < n; i += 64) atomicAdd(&own[x[i]], 1);
        __syncthreads();
        if (t < 10) atomicAdd(&counts[t], own[t]);
        """
    ],
    "08-row-max": [
        """
        __shared__ float warps[2];
        float own = -INFINITY;
        for (int j = threadIdx.x; j < N; j += 64) own = fmaxf(own, x[blockIdx.x * N + j]);
        for (int bit = 1; bit < 32; bit *= 2) own = fmaxf(own, __shfl_xor_sync(~0u, own, bit));
        if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = own;
        __syncthreads();
        if (threadIdx.x == 63) y[blockIdx.x] = fmaxf(warps[0], warps[1]);
        """
    ],
    "09-frames": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at / 4 < count) frames[at % 4 * count + at / 4] = x[at - at / 4];
        """
    ],
    "09-overlap-add": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at > 3 * count) return;
        x[at] = at < 3 * count ? frames[at % 3 * count + at / 3] : 0;
        if (at > 0 && at % 3 == 0) x[at] += frames[3 * count + at / 3 - 1];
        """
    ],
    "09-transpose": [
        """
        __shared__ float swizzled[32 * 32];
        const int x = threadIdx.x, y = threadIdx.y, top = blockIdx.y * 32, left = blockIdx.x * 32;
        if (top + y < M && left + x < N) swizzled[32 * x + (x ^ y)] = in[(top + y) * N + left + x];
        __syncthreads();
        if (left + y < N && top + x < M) out[(left + y) * M + top + x] = swizzled[32 * y + (x ^ y)];
        """
    ],
    "10-blur": [
        """
        __shared__ float tile[68];
        const int t = threadIdx.x, i = 64 * blockIdx.x + t;
        const auto cell = [&](int at) { return at >= 0 && at < n ? x[at] : 0.f; };
        tile[t + 2] = cell(i);
        for (int k = 0; t == 0 && k < 2; ++k) {
          tile[k] = cell(i + k - 2), tile[66 + k] = cell(i + 64 + k);
        }
        __syncthreads();
        float sum = 0;
        for (int k = 0; k < 5; ++k) sum += tile[t + k];
        if (i < n) y[i] = sum;
        """
    ],
    "10-tall-max": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        float ring[3] = {-INFINITY, -INFINITY, -INFINITY};
        for (int i = 0; at < W && i < H; ++i) {
          float best = ring[i % 3] = x[i * W + at];
          for (float other : ring) best = other > best ? other : best;
          y[i * W + at] = best;
        }
        """
    ],
    "10-strided-backward": [
        """
        const int at = blockIdx.x * blockDim.x + threadIdx.x;
        if (at > 2 * count) return;
        grad_x[at] = 0;
        for (int k = 0; k < 3; ++k) {
          const int i = (at - k) / 2;
          if (at >= k && 2 * i + k == at && i < count) grad_x[at] += w[k] * grad_y[i];
        }
        """
    ],
    "11-restarts": ["return scanned((starts ^ 1).float(), x)"],
    "11-start-gradient": [
        """
        first = F.pad(f[:, :1], (0, f.shape[1] - 1))
        return (scanned(f, first) * grad_h).sum(1)
        """,
        """
        z = torch.zeros_like(f, requires_grad=True)
        with torch.enable_grad():
            [G] = torch.autograd.grad(Scan.apply(f, z), z, grad_h)
        return f[:, 0] * G[:, 0]
        """,
    ],
    "11-fused": [
        """
        const int s = blockIdx.x * blockDim.x + threadIdx.x, S = sequences;
        if (s >= S) return;
        grad_f[s] = 0;
        for (int at = (T - 1) * S + s; at >= 0; at -= S) {
          grad_z[at] = grad_h[at];
          if (at + S < T * S) grad_z[at] += f[at + S] * grad_z[at + S];
          if (at >= S) grad_f[at] = grad_z[at] * h[at - S];
        }
        """
    ],
    "12-join": ["return a2 + a1, torch.stack([a2 + b1, b2]).amax(0)"],
    "12-warp-sum": [
        """
        const int each = (T + 31) / 32, first = threadIdx.x * each;
        float sum = 0;
        for (int t = first; t < min(first + each, T); ++t) sum += x[blockIdx.x * T + t];
        for (int bit = 1; bit < 32; bit *= 2) sum += __shfl_xor_sync(0xffffffff, sum, bit);
        if (threadIdx.x == 31) y[blockIdx.x] = sum;
        """
    ],
    "12-running-max": [
        """
        const int each = (T + 31) / 32, first = threadIdx.x * each, end = min(first + each, T);
        x += blockIdx.x * T, y += blockIdx.x * T;
        float best = -INFINITY;
        for (int t = first; t < end; ++t) y[t] = best = fmaxf(best, x[t]);
        for (int d = 1; d < 32; d *= 2) best = fmaxf(best, __shfl_up_sync(~0u, best, d));
        best = __shfl_up_sync(~0u, best, 1);
        for (int t = first; first > 0 && t < end; ++t) y[t] = fmaxf(y[t], best);
        """
    ],
    "13-shift": [
        """
        __shared__ float old[65];
        const int t = threadIdx.x;
        if (t == 0) old[0] = 0;
        if (t < n) old[t + 1] = x[t];
        __syncthreads();
        if (t < n) x[t] = old[t];
        """
    ],
    "13-summed-area": [
        """
        for (int i = threadIdx.x; i < H; i += 8) {
          for (int j = 0; j < W; ++j) y[i * W + j] = x[i * W + j] + (j ? y[i * W + j - 1] : 0);
        }
        __syncthreads();
        for (int j = threadIdx.x; j < W; j += 8) {
          for (int i = 1; i < H; ++i) y[i * W + j] += y[(i - 1) * W + j];
        }
        """
    ],
    "13-warping": [
        (
            """
            const int i = max(0, diagonal - W + 1) + 8 * blockIdx.x + threadIdx.x, j = diagonal - i;
            if (i >= H || j < 0) return;
            float least = diagonal ? INFINITY : 0;
            for (int k = 1; k < 4; ++k) {
              if (i >= k / 2 && j >= k % 2) least = fminf(least, y[(i - k / 2) * W + j - k % 2]);
            }
            y[i * W + j] = cost[i * W + j] + least;
            """,
            """
            for (int d = 0; d < H + W - 1; ++d) {
              const int cells = std::min(d, H - 1) - std::max(0, d - W + 1) + 1;
              one_diagonal<<<(cells + 7) / 8, 8>>>(cost, y, H, W, d);
            }
            """,
        )
    ],
    "17-count": [
        """
        int* count;
        cudaMallocManaged(&count, sizeof *count);
        *count = 0;
        tally<<<n / 1024 + 1, 1024>>>(d_x, count, n);
        cudaDeviceSynchronize();
        const int result = *count;
        cudaFree(count);
        return result;
        """
    ],
    "17-cleanup": [_reversing("cudaGetLastError()", FREE_AND_RETURN)],
    "17-prefetch": [
        """
        cudaEvent_t blended;
        cudaEventCreateWithFlags(&blended, cudaEventDisableTiming);
        for (int b = 0; b < count; ++b) {
          const cudaStream_t stream = b % 2 ? copies : kernels;
          float* d_batch = d_buffers + b % 2 * 32;
          cudaMemcpyAsync(d_batch, batches + 32 * b, 128, cudaMemcpyHostToDevice, stream);
          cudaStreamWaitEvent(stream, blended);
          blend<<<1, 32, 0, stream>>>(d_batch, d_state);
          cudaEventRecord(blended, stream);
        }
        cudaEventDestroy(blended);
        """
    ],
}
