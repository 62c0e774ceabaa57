"""Plausible mistakes, each as (text in the lesson, what a person might have written)."""

#: For each exercise, wrong answers that its check must fail.
WRONG_ANSWERS = {
    "00-gate": [
        ("(1 - guide) * x", "x"),
        ("guide * m + (1 - guide) * x", "torch.lerp(x, m, guide)"),
    ],
    "00-running-sum": [
        ("y[i] = sum += x[i]", "y[i] += sum += x[i]"),
        ("sum += x[i]", "y[i - 1] + x[i]"),
    ],
    "00-look-ahead": [("i >= 0", "i > 0")],
    "01-row-sums": [("n * stride_n + c * stride_c", "n * stride_n + c")],
    "01-leaky-backward": [("x > 0, grad_y", "x >= 0, grad_y")],
    "01-any-rank": [("axis = axes - 1; axis >= 0; --axis", "axis = 0; axis < axes; ++axis")],
    "02-any-quadrant": [
        ("values.flip(-2, -1)", "values"),
        ("return x.flip", "return directional_pool(x, direction='bottom_right')  # "),
    ],
    "02-octant": [(" && j + 1 < W", "")],
    "02-two-sweeps": [("if (cell % W > 0)", "if (cell > 0)")],
    "03-one-gate": [("(m - x) * G", "m * G")],
    "03-row-backward": [("x[j] >= x[best]", "x[j] > x[best]")],
    "03-gather": [("winner[cell + W] == 2", "winner[cell + W] != 0")],
    "04-plain-mean": [
        ("torch.ones_like(x).cumsum(-1).cumsum(-2)", "torch.ones_like(x).cumsum(-1)")
    ],
    "04-select-backwards": [("key[best[cell + W]] >", "key[best[cell + W]] >=")],
    "04-soft-select": [("key.double().exp()", "(key - key.max()).exp()")],
    "05-empty-maximum": [
        ("-torch.inf", "0"),
        ("return torch.cat", "return x.amax(1) if x.shape[1] else x.new_zeros(len(x))  # "),
    ],
    "05-tail": [("for (; i < n; ++i) sums[0] += x[i];", "")],
    "05-softmax": [("x - x.amax(-1, keepdim=True) if x.numel() else x", "x")],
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
    "15-running": [
        ("(counts.sum() - 1)", "counts.sum()"),
        ("(counts * means).sum() / counts.sum()", "means.mean()"),
    ],
    "15-one-pass": [
        ("distance * (x[i] - mean)", "distance * distance"),
        ("double mean", "float mean"),
    ],
    "15-backward": [(" - joined[0]", ""), ("sums[0] = plain", "sums[0] += plain")],
    "16-copies": [("[:-1]", "")],
    "16-recompute": [("leaf, upstream)", "leaf, torch.ones_like(upstream))")],
    "16-join": [("(n * total + first) * P", "(n * C + first) * P")],
}

#: For each lesson, a slip in the kernel that it builds, which must stop the lesson.
BROKEN_KERNELS = {
    "00_start_here": ("y[i - 1] > x[i] ? y[i - 1]", "x[i - 1] > x[i] ? x[i - 1]"),
    "01_first_operator": ("value < 0 ? row[C + c] : 0", "row[C + c]"),
    "02_directional_pooling": ("std::max(m, y[a * W + b])", "std::max(m, x[a * W + b])"),
    "03_gradient_maps": ("y[cell - up * W - left] > m", "y[cell - up * W - left] >= m"),
    "04_landmark_features": ("- g * g * D[c - row - 1]", "- g * D[c - row - 1]"),
    "05_verifying": ("grad[cell] *= 1 - guide[cell];", ""),
    "07_first_cuda_kernel": ("x[i] < 0 ? grad_y", "x[i] <= 0 ? grad_y"),
    "08_diagonal_products": ("half > 0; half /= 2", "half > 1; half /= 2"),
    "09_im2col": ("i < Ho && j >= 0", "i < Ho && j > 0"),
    "10_depthwise_convolution": ("at % W + tap % 3 - 1", "at % W + 1 - tap % 3"),
    "11_linear_scan": ("f[at] * state + z[at]", "f[at] * (state + z[at])"),
    "12_parallel_scan": ("sum += gate * state;", "sum += state;"),
    "13_wavefronts": ("m == left ? 1 : 2", "m == up ? 2 : 1"),
    "15_sync_batch_norm": (
        "result[1] = mean, result[2] = squares",
        "result[1] = mean, result[2] = squares / n",
    ),
    "16_efficient_densenet": ("squares / pixels", "squares / (pixels - 1)"),
}
