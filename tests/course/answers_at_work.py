"""What the tests hand in for lessons 19 to 22. `answers.py` has the format."""

BROKEN_KERNELS = {
    "19_softmax_and_norms": ("sum = sum * expf(m - larger) +", "sum = sum +"),
    "20_fast_matmul": ("of_a[n / kSide] * of_b[n % kSide]", "of_a[n % kSide] * of_b[n / kSide]"),
    "21_tensor_cores": ("b + k * N + left, N)", "b + k * N, N)"),
    "22_flash_attention": ("factor * out[d] + term", "out[d] + term"),
}

WRONG_ANSWERS = {
    "19-merge": [("sum1 * (m1 - m).exp()", "sum1")],
    "19-logsumexp": [("m = -FLT_MAX", "m = 0")],
    "19-rms-norm": [("sum / C", "sum / (C / 4)")],
    "20-distances": [("v[(left + n) * K + k]", "v[k * N + left + n]")],
    "20-upper": [("k <= j", "k < j")],
    "20-mend": [("if (threadIdx.x == 0) ", "")],
    "21-split": [("1024 * (x - high.float())", "x - high.float()")],
    "21-linear": [("col_major", "row_major")],
    "21-pipeline": [("__pipeline_wait_prior(0)", "__pipeline_wait_prior(1)")],
    "22-join": [("(-lead).sigmoid()", "lead.sigmoid()")],
    "22-window": [("i - 7", "i - 8")],
    "22-attended": [("int i = j", "int i = 0")],
}

_WARP_MAXIMUM_AND_SUM = """
for (int d = 16; d > 0; d /= 2) m = fmaxf(m, __shfl_xor_sync(~0u, m, d));
{terms}
for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
if (threadIdx.x == 0) y[blockIdx.x] = m + logf(sum);
"""
_WINDOW = """
const int i = 32 * blockIdx.x + threadIdx.x;
if (i >= N) return;
float s[8], m = -FLT_MAX, sum = 0, out = 0, query = q[i];
{scores}
for (int n = 0; n < 8 && n <= i; ++n) sum += expf(s[n] - m), out += expf(s[n] - m) * v[i - n];
o[i] = out / sum;
"""

LAZY_ANSWERS = {
    "19-merge": [
        (
            """
            m, total = torch.maximum(m1, m2), sum1.clone()
            for i in range(len(m)):
                total[i] = sum1[i] * (m1[i] - m[i]).exp() + sum2[i] * (m2[i] - m[i]).exp()
            return m, total
            """,
            "loop",
        )
    ],
    "19-logsumexp": [
        (
            "float m = -FLT_MAX, sum = 0; scores += blockIdx.x * C;\n"
            "for (int j = threadIdx.x; j < C; j += 32) m = fmaxf(m, scores[j]);"
            + _WARP_MAXIMUM_AND_SUM.format(
                terms="for (int j = threadIdx.x; j < C; j += 32) sum += expf(scores[j] - m);"
            ),
            "fetches cells again",
        )
    ],
    "19-rms-norm": [
        (
            """
            float sum = 0;
            x += blockIdx.x * C, y += blockIdx.x * C;
            for (int j = threadIdx.x; j < C; j += 32) sum += powf(x[j], 2);
            for (int d = 16; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
            for (int j = threadIdx.x; j < C; j += 32) y[j] = x[j] / sqrtf(sum / C + 1e-5f);
            """,
            "only 4 bytes wide",
        )
    ],
    "20-distances": [
        (
            """
            for (int n = 0; n < 16; ++n) {
              const int i = 4 * blockIdx.y + n / 4, j = 4 * threadIdx.x + n % 4;
              float sum = 0;
              for (int k = 0; k < K; ++k) sum += fabsf(u[i * K + k] - v[j * K + k]);
              d[i * N + j] = sum;
            }
            """,
            "fetches cells again",
        )
    ],
    "20-upper": [
        (
            """
            const int at = 32 * blockIdx.x + threadIdx.x, i = at / N, j = at % N;
            float sum = 0;
            for (int k = 0; k <= j; ++k) sum += a[i * N + k] * b[k * N + j];
            c[at] = sum;
            """,
            "its warps diverge",
        )
    ],
    "20-mend": [
        (
            """
            const int i = 32 * blockIdx.x + threadIdx.x;
            float sum = 0;
            for (int k = 0; k < K && i < M; ++k) sum += a[i * K + k] * v[k];
            if (i < M) y[i] = sum;
            """,
            "sectors, where",
        )
    ],
    "21-split": [("return x, torch.zeros_like(x)", "not both halves")],
    "21-linear": [
        (
            """
            for (int n = threadIdx.x; n < 256; n += 32) {
              const int i = 16 * blockIdx.y + n / 16, j = 16 * blockIdx.x + n % 16;
              float sum = 0;
              for (int k = 0; k < K; ++k) sum += float(x[i * K + k]) * float(w[j * K + k]);
              y[i * N + j] = fmaxf(sum, 0);
            }
            """,
            "does not use the tensor cores",
        )
    ],
    "21-pipeline": [
        (
            """
            __shared__ float tile[64];
            float sum = 0;
            for (int row = 0; row < rows; ++row) {
              __pipeline_memcpy_async(tile + threadIdx.x, x + 64 * row + threadIdx.x, 4);
              __pipeline_commit(), __pipeline_wait_prior(0), __syncthreads();
              sum += tile[63 - threadIdx.x];
              __syncthreads();
            }
            y[threadIdx.x] = sum;
            """,
            "passes 20 barriers",
        )
    ],
    "22-join": [
        (
            """
            o = torch.empty_like(o1)
            for i, lead in enumerate(log_sum1 - log_sum2):
                o[i] = lead.sigmoid() * o1[i] + (-lead).sigmoid() * o2[i]
            return o
            """,
            "loop",
        )
    ],
    "22-window": [
        (
            _WINDOW.format(
                scores="""
                for (int n = 0; n <= i; ++n) {
                  const float score = query * k[i - n];
                  if (n < 8) m = fmaxf(m, s[n] = score);
                }
                """
            ),
            "fetches cells again",
        )
    ],
    "22-attended": [
        (
            """
            const int i = 32 * blockIdx.x + threadIdx.x;
            for (int j = 0; j <= i && i < N; ++j) {
              atomicAdd(totals + j, expf(q[i] * k[j] - log_sums[i]));
            }
            """,
            "uses atomics",
        )
    ],
}

OTHER_RIGHT_ANSWERS = {
    "19-merge": [
        """
        factor = (-(m1 - m2).abs()).exp()
        return m1.maximum(m2), torch.where(m1 > m2, sum1 + factor * sum2, sum2 + factor * sum1)
        """
    ],
    "19-logsumexp": [
        "float own[16], m = -FLT_MAX, sum = 0; int count = 0; scores += blockIdx.x * C;\n"
        "for (int j = threadIdx.x; j < C; j += 32) m = fmaxf(m, own[count++] = scores[j]);"
        + _WARP_MAXIMUM_AND_SUM.format(terms="while (count--) sum += expf(own[count] - m);")
    ],
    "19-rms-norm": [
        """
        struct alignas(16) Four { float at[4]; };
        const int first = blockIdx.x * C / 4, end = first + C / 4;
        float sum = 0;
        for (int j = first + threadIdx.x; j < end; j += 32) {
          const Four four = ((const Four*)x)[j];
          for (float value : four.at) sum += value * value;
        }
        for (int d = 1; d < 32; d *= 2) sum += __shfl_xor_sync(~0u, sum, d);
        for (int j = first + threadIdx.x; j < end; j += 32) {
          Four four = ((const Four*)x)[j];
          for (float& value : four.at) value /= sqrtf(sum / C + 1e-5f);
          ((Four*)y)[j] = four;
        }
        """
    ],
    "20-distances": [
        """
        u += 4 * blockIdx.y * K, v += 4 * threadIdx.x * K, d += 4 * (blockIdx.y * N + threadIdx.x);
        float sums[16] = {};
        for (int k = 0; k < K; ++k) {
          const float own[] = {v[k], v[K + k], v[2 * K + k], v[3 * K + k]};
          for (int i = 0; i < 4; ++i) {
            const float point = u[i * K + k];
            for (int j = 0; j < 4; ++j) sums[4 * i + j] += fabsf(point - own[j]);
          }
        }
        for (int n = 0; n < 16; ++n) d[n / 4 * N + n % 4] = sums[n];
        """
    ],
    "20-upper": [
        """
        float* cell = c + threadIdx.x * N + blockIdx.x;
        *cell = 0;
        for (int k = blockIdx.x; k >= 0; --k) {
          *cell += a[threadIdx.x * N + k] * b[k * N + blockIdx.x];
        }
        """
    ],
    "20-mend": [
        """
        __shared__ float tile[32][33];
        const int top = 32 * blockIdx.x, t = threadIdx.x;
        float sum = 0;
        for (int first = 0; first < K; first += 32) {
          const float scale = first + t < K ? v[first + t] : 0;
          for (int i = 0; i < 32; ++i) {
            tile[i][t] = top + i < M && first + t < K ? scale * a[(top + i) * K + first + t] : 0;
          }
          __syncwarp();
          for (int k = 0; k < 32; ++k) sum += tile[t][k];
          __syncwarp();
        }
        if (top + t < M) y[top + t] = sum;
        """
    ],
    "21-split": ["return (high := x.to(torch.float16)), x.sub(high).mul(2**10).to(torch.float16)"],
    "21-linear": [
        """
        fragment<matrix_a, 16, 16, 16, half, row_major> of_w;
        fragment<matrix_b, 16, 16, 16, half, col_major> of_x;
        fragment<accumulator, 16, 16, 16, float> turned;
        fill_fragment(turned, 0);
        for (int k = 0; k < K; k += 16) {
          load_matrix_sync(of_w, w + 16 * blockIdx.x * K + k, K);
          load_matrix_sync(of_x, x + 16 * blockIdx.y * K + k, K);
          mma_sync(turned, of_w, of_x, turned);
        }
        for (float& sum : turned.x) sum = sum > 0 ? sum : 0;
        store_matrix_sync(y + 16 * (blockIdx.y * N + blockIdx.x), turned, N, mem_col_major);
        """
    ],
    "21-pipeline": [
        """
        __shared__ float tiles[3][64];
        auto start = [&](int row) {
          const int t = threadIdx.x;
          if (row < rows) __pipeline_memcpy_async(tiles[row % 3] + t, x + 64 * row + t, 4);
          __pipeline_commit();
        };
        float sum = 0;
        start(0), start(1);
        for (int row = 0; row < rows; ++row) {
          __pipeline_wait_prior(1), __syncthreads(), start(row + 2);
          sum += tiles[row % 3][63 - threadIdx.x];
        }
        y[threadIdx.x] = sum;
        """
    ],
    "22-join": [
        """
        m = log_sum1.maximum(log_sum2)
        first, second = ((log_sum - m).exp().unsqueeze(1) for log_sum in (log_sum1, log_sum2))
        return (first * o1 + second * o2) / (first + second)
        """
    ],
    "22-window": [
        _WINDOW.format(
            scores="for (int n = 0; n < 8 && n <= i; ++n) m = fmaxf(m, s[n] = query * k[i - n]);"
        )
    ],
    "22-attended": [
        """
        const int j = 32 * blockIdx.x + threadIdx.x;
        double total = 0;
        for (int i = N - 1; i >= j; --i) total += exp(q[i] * k[j] - log_sums[i]);
        if (j < N) totals[j] = total;
        """
    ],
}
