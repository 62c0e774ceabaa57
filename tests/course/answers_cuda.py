"""What the tests hand in for lessons 07 to 13. `answers.py` has the format."""

BROKEN_KERNELS = {
    "07_first_cuda_kernel": ("x[i] < 0 ? grad_y", "x[i] <= 0 ? grad_y"),
    "08_diagonal_products": ("half > 0; half /= 2", "half > 1; half /= 2"),
    "09_im2col": ("i < Ho && j >= 0", "i < Ho && j > 0"),
    "10_depthwise_convolution": ("at % W + tap % 3 - 1", "at % W + 1 - tap % 3"),
    "11_linear_scan": ("f[at] * state + z[at]", "f[at] * (state + z[at])"),
    "12_parallel_scan": ("sum += gate * state;", "sum += state;"),
    "13_wavefronts": ("m == left ? 1 : 2", "m == up ? 2 : 1"),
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
}

LAZY_ANSWERS = {}

OTHER_RIGHT_ANSWERS = {}
