"""What the tests hand in for lessons 00 to 06 and 14 to 16. `answers.py` has the format."""

BROKEN_KERNELS = {
    "00_start_here": ("y[i - 1] > x[i] ? y[i - 1]", "x[i - 1] > x[i] ? x[i - 1]"),
    "01_first_operator": ("value < 0 ? row[C + c] : 0", "row[C + c]"),
    "02_directional_pooling": ("std::max(m, y[a * W + b])", "std::max(m, x[a * W + b])"),
    "03_gradient_maps": ("y[cell - up * W - left] > m", "y[cell - up * W - left] >= m"),
    "04_landmark_features": ("- g * g * D[c - row - 1]", "- g * D[c - row - 1]"),
    "05_verifying": ("grad[cell] *= 1 - guide[cell];", ""),
    "06_cpu_speed": ("row % H ? y + at", "row > 0 ? y + at"),
    "14_ship_your_operator": ("grad_x[cell] *= 1 - guide[cell];", ""),
    "15_sync_batch_norm": (
        "result[1] = mean, result[2] = squares",
        "result[1] = mean, result[2] = squares / n",
    ),
    "16_efficient_densenet": ("squares / pixels", "squares / (pixels - 1)"),
}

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
    "06-shares": [(" + std::min(t, items % threads)", "")],
    "06-any-count": [("-len(planes) % 16", "16 - len(planes) % 16")],
    "06-backward": [("grad[at] = 0;", ""), ("16 : 16 * W", "1 : W")],
    "14-fake": [
        ("(H + 1) // 2", "H // 2"),
        ("x.new_empty(", "x.new_empty(0, device='cpu').new_empty("),
        ("x.new_empty(*planes, (H + 1) // 2, (W + 1) // 2)", "torch.empty_like(x[..., ::2, ::2])"),
    ],
    "14-formula": [("grad_y * ctx.rate * y", "grad_y * y"), (", None", "")],
    "14-vmap": [("movedim(axis, 0)", "transpose(axis, 0)")],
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

LAZY_ANSWERS = {
    "00-gate": [("return x.clone().lerp_(m, guide)", "calls torch's `lerp`")],
    "00-running-sum": [
        (
            """
            for (long i = 0; i < n; ++i) {
              y[i] = 0;
              for (long j = 0; j <= i; ++j) y[i] += x[j];
            }
            """,
            "grows with the input",
        )
    ],
    "00-look-ahead": [
        (
            """
            for (long i = 0; i < n; ++i) y[i] = x[i];
            for (long i = n - 2; i >= 0; --i) y[i] = y[i + 1] > y[i] ? y[i + 1] : y[i];
            """,
            "about 2 times",
        )
    ],
    "01-row-sums": [
        (
            """
            for (int64_t n = 0; n < N; ++n) {
              y[n] = 0;
              for (int64_t c = 0; c < C; ++c) y[n] += x[n * C + c];
            }
            """,
            "layout=",
        )
    ],
    "01-leaky-backward": [
        (
            "return torch.ops.aten.leaky_relu_backward(grad_y, x, 0.1, False)",
            "calls torch's `leaky_relu_backward`",
        ),
        (
            """
            with torch.enable_grad():
                leaf = x.detach().requires_grad_()
                torch.where(leaf > 0, leaf, 0.1 * leaf).backward(grad_y)
            return leaf.grad
            """,
            "autograd works out",
        ),
    ],
    "01-any-rank": [
        (
            """
            for (int64_t i = 0; i < count; ++i) {
              int64_t rest = i, offset = 0;
              for (int axis = 1; axis <= 4 && axis <= axes; rest /= sizes[axes - axis++]) {
                offset += rest % sizes[axes - axis] * strides[axes - axis];
              }
              y[i] = x[offset];
            }
            """,
            "a tensor of 5 axes",
        )
    ],
    "02-any-quadrant": [
        (
            """
            y = x.flip(-1).cummax(-1).values.flip(-1)
            for i in reversed(range(x.shape[1] - 1)):
                y[:, i] = torch.maximum(y[:, i], y[:, i + 1])
            return y
            """,
            "it loops",
        )
    ],
    "02-octant": [
        (
            """
            for (int64_t i = 0; i < H; ++i) {
              for (int64_t j = 0; j < W; ++j) {
                double m = x[i * W + j];
                if (i > 0 && j + 1 < W) m = std::max(m, y[(i - 1) * W + j + 1]);
                for (int64_t a = 0; a < i; ++a) m = std::max(m, x[a * W + j]);
                y[i * W + j] = m;
              }
            }
            """,
            "grows with the input",
        )
    ],
    "02-two-sweeps": [
        (
            """
            for (int64_t c = 0; c < H * W; ++c) y[c] = std::max(y[c], c % W ? g * y[c - 1] : 0);
            for (int64_t c = H * W; c--;) y[c] = std::max(y[c], (c + 1) % W ? g * y[c + 1] : 0);
            for (int64_t c = W; c < H * W; ++c) y[c] = std::max(y[c], g * y[c - W]);
            for (int64_t c = (H - 1) * W; c--;) y[c] = std::max(y[c], g * y[c + W]);
            """,
            "the task allows 2",
        )
    ],
    "03-one-gate": [
        (
            "return torch.func.vjp(lambda x, m, g: g * m + (1 - g) * x, x, m, g)[1](G)",
            "autograd works out",
        )
    ],
    "03-row-backward": [
        (
            """
            int64_t winners[W + 1];
            for (int64_t j = 0; j < W; ++j) {
              winners[j] = j > 0 && x[winners[j - 1]] > x[j] ? winners[j - 1] : j;
              grad_x[j] = 0;
            }
            for (int64_t j = 0; j < W; ++j) grad_x[winners[j]] += grad_y[j];
            """,
            "about 2 times",
        )
    ],
    "03-gather": [
        (
            """
            for (int64_t c = 0; c < H * W; ++c) grad_x[c] = grad_y[c];
            for (int64_t c = H * W - 1; c >= 0; --c) {
              passed[c] = guide[c] * grad_x[c];
              if (!winner[c]) continue;
              grad_x[c - (winner[c] == 1 ? 1 : W)] += passed[c], grad_x[c] -= passed[c];
            }
            """,
            "it scatters",
        )
    ],
    "04-plain-mean": [
        (
            """
            down = [x[:, : i + 1].mean(1, keepdim=True) for i in range(x.shape[1])]
            y = torch.cat(down, 1) if down else x
            return y.cumsum(2) / torch.arange(1, x.shape[2] + 1)
            """,
            "it loops",
        )
    ],
    "04-select-backwards": [
        (
            """
            for (int64_t cell = 0; cell < H * W; ++cell) {
              int64_t& own = best[cell] = cell;
              const int64_t below = (cell / W + 1) * W;
              for (int64_t at = cell; at < below; ++at) own = key[at] > key[own] ? at : own;
              for (int64_t j = W - 1; j >= cell % W; --j) {
                for (int64_t at = below + j; at < H * W; at += W) if (key[at] > key[own]) own = at;
              }
            }
            """,
            "grows with the input",
        )
    ],
    "04-soft-select": [
        (
            """
            i, j = torch.ones_like(x).nonzero().T
            sees = (i <= i[:, None]) & (j <= j[:, None])
            return (key.flatten().where(sees, -torch.inf).softmax(1) @ x.flatten()).view(x.shape)
            """,
            "times the size of its input",
        )
    ],
    "05-empty-maximum": [
        ("return by_python(x)", "does the exercise for you"),
        (
            """
            if not x.shape[1]:
                return x.new_full((len(x),), -torch.inf)
            return x.amax(1).clamp(min=-3e38)
            """,
            "-3e+38",
        ),
        (
            """
            if not x.shape[1]:
                return x.new_full((len(x),), -torch.inf)
            return x.amax(1).clamp(min=torch.finfo(x.dtype).min)
            """,
            "starting value wins",
        ),
    ],
    "05-tail": [("for (int64_t i = 0; i < n; ++i) sums[0] += x[i];", "four separate sums")],
    "05-softmax": [
        (
            (
                """
                ctx.save_for_backward(y := torch.nn.functional.softmin(-x, -1))
                return y
                """,
                None,
            ),
            "calls torch's `softmax`",
        ),
        (
            (
                """
                ctx.save_for_backward(x)
                return (x.double() - x.double().logsumexp(-1, keepdim=True)).exp().to(x.dtype)
                """,
                """
                [x] = ctx.saved_tensors
                with torch.enable_grad():
                    y = (x.double() - x.double().logsumexp(-1, keepdim=True)).exp().to(x.dtype)
                return torch.autograd.grad(y, x, grad_y)[0]
                """,
            ),
            "autograd works out",
        ),
    ],
    "06-shares": [
        ("for (int64_t t = 0; t < threads; ++t) starts[t] = t * items / threads;", "is wrong")
    ],
    "06-any-count": [
        (
            """
            padded = F.pad(planes, (0, 0, 0, 0, 0, -len(planes) % 16))
            return padded.unflatten(0, (-1, 16)).permute(0, 2, 3, 1)
            """,
            "only the strides changed",
        )
    ],
    "06-backward": [
        (
            """
            for (int lane = 0; lane < 16; ++lane) {
              for (int64_t at = 16 * (H * W - 1) + lane; at >= 0; at -= 16) {
                if (!winner[at]) continue;
                grad[at - (winner[at] == 1 ? 16 : 16 * W)] += grad[at], grad[at] = 0;
              }
            }
            """,
            "all its lanes in one visit",
        )
    ],
    "14-fake": [
        ("return x[..., ::2, ::2].contiguous()", "the real kernel's work"),
        (
            "return torch.empty(x[..., ::2, ::2].shape, dtype=x.dtype, device='meta')",
            "not on x's device",
        ),
    ],
    "14-formula": [
        (
            (
                """
                ctx.rate = inputs[1]
                ctx.save_for_backward(inputs[0])
                """,
                "return grad_y * ctx.rate * torch.e ** (ctx.rate * ctx.saved_tensors[0]), None",
            ),
            "exponential again",
        )
    ],
    "14-vmap": [
        (
            """
            def sample(n):
                return [t if d is None else t.select(d, n) for t, d in zip((x, guide), in_dims)]

            return torch.stack([run_forward(*sample(n)) for n in range(info.batch_size)]), 0
            """,
            "3 times for a batch of 3",
        )
    ],
    "15-running": [
        (
            """
            n, m = counts.sum(), means.double()
            raw = (squares + counts * m * m).sum() - (counts * m).sum() ** 2 / n
            return (0.9 * old + 0.1 * raw / (n - 1)).to(old.dtype)
            """,
            "it cancels",
        )
    ],
    "15-one-pass": [
        (
            """
            double mean = 0, squares = 0;
            for (int64_t i = 0; i < n; ++i) mean += x[i];
            mean /= n ? n : 1;
            for (int64_t i = 0; i < n; ++i) squares += (x[i] - mean) * (x[i] - mean);
            result[0] = n, result[1] = mean, result[2] = squares;
            """,
            "about 2 times",
        ),
        (
            """
            double sum = 0, raw = 0;
            for (int64_t i = 0; i < n; ++i) sum += x[i], raw += double(x[i]) * x[i];
            result[0] = n, result[1] = n ? sum / n : 0, result[2] = n ? raw - sum * sum / n : 0;
            """,
            "raw squares cancel",
        ),
    ],
    "15-backward": [
        (
            """
            double *y = new double[n], plain = 0, weighted = 0;
            for (int64_t i = 0; i < n; ++i) y[i] = (x[i] - joined[0]) / joined[1];
            for (int64_t i = 0; i < n; ++i) plain += g[i], weighted += g[i] * y[i];
            sums[0] = plain, sums[1] = weighted;
            delete[] y;
            """,
            "an array of its own",
        )
    ],
    "16-copies": [
        (
            """
            layers = len(widths) - 1
            return layers * widths[0] + widths[-1] * layers * (layers - 1) // 2
            """,
            "is wrong",
        )
    ],
    "16-recompute": [
        (
            """
            after = upstream.flip(0).cumsum(0).flip(0)
            grad_x = after * x.cos() * x.flip(0) + (after * x.sin()).flip(0)
            """,
            "0 times",
        )
    ],
    "16-join": [
        (
            """
            for (int64_t i = 0; i < N * total * P; ++i) {
              const int64_t n = i / P / total, c = i / P % total - first;
              const float value = c >= 0 && c < C ? x[(n * C + c) * P + i % P] : 0;
              if (c < C) joined[i] = value > 0 ? value : 0;
            }
            """,
            "is wrong",
        )
    ],
}

OTHER_RIGHT_ANSWERS = {
    "00-gate": ["return x + guide * (m - x)"],
    "00-running-sum": [
        """
        for (long i = 0; i < n; ++i) y[i] = x[i];
        for (long i = 1; i < n; ++i) y[i] += y[i - 1];
        """
    ],
    "00-look-ahead": [
        """
        if (n == 0) return;
        double best = x[n - 1];
        while (n--) y[n] = best = x[n] > best ? x[n] : best;
        """
    ],
    "01-row-sums": [
        """
        for (int64_t n = 0; n < N; ++n) y[n] = 0;
        for (int64_t c = 0; c < C; ++c, x += stride_c) {
          for (int64_t n = 0; n < N; ++n) y[n] += x[n * stride_n];
        }
        """
    ],
    "01-leaky-backward": [
        """
        grad_x = grad_y.clone()
        grad_x[x <= 0] *= 0.1
        return grad_x
        """
    ],
    "01-any-rank": [
        """
        if (axes == 0) return void(*y = *x);
        for (int64_t i = 0; count > 0 && i < sizes[0]; ++i) {
          const int64_t each = count / sizes[0];
          copy_out(x + i * strides[0], y + i * each, each, sizes + 1, strides + 1, axes - 1);
        }
        """
    ],
    "02-any-quadrant": [
        """
        for axis in (1, 2):
            x = torch.flip(torch.cummax(torch.flip(x, [axis]), axis)[0], [axis])
        return x
        """
    ],
    "02-octant": [
        """
        for (int64_t j = W - 1; j >= 0; --j) {
          for (int64_t i = 0, at = j; i < H; ++i, at += W) {
            y[at] = i ? std::max({x[at], y[at - W], y[at - W + (j + 1 < W)]}) : x[at];
          }
        }
        """
    ],
    "02-two-sweeps": [
        """
        for (const int64_t step : {1, -1}) {
          for (int64_t c = 0; c < W; ++c) {
            for (int64_t r = 0; r < H; ++r) {
              double* own = y + (step > 0 ? r * W + c : H * W - 1 - r * W - c);
              *own = std::max({*own, c ? g * own[-step] : 0, r ? g * own[-step * W] : 0});
            }
          }
        }
        """
    ],
    "03-one-gate": ["return [G - G * g, G.mul(g), G * (m - x)]"],
    "03-row-backward": [
        """
        for (int64_t j = 0; j < W; ++j) grad_x[j] = 0;
        for (int64_t j = 0; j < W;) {
          const int64_t leader = j;
          do grad_x[leader] += grad_y[j++];
          while (j < W && x[j] < x[leader]);
        }
        """
    ],
    "03-gather": [
        """
        for (int64_t c = 0; c < H * W; ++c) grad_x[c] = grad_y[c];
        for (int64_t j = W - 1; j >= 0; --j) {
          for (int64_t i = H - 1, c = i * W + j; i >= 0; --i, c -= W) {
            if (i + 1 < H && winner[c + W] == 2) grad_x[c] += passed[c + W];
            if (j + 1 < W && winner[c + 1] == 1) grad_x[c] += passed[c + 1];
            if (winner[c]) passed[c] = guide[c] * grad_x[c], grad_x[c] *= 1 - guide[c];
          }
        }
        """
    ],
    "04-plain-mean": [
        """
        rows, columns = (torch.arange(1, size + 1) for size in x.shape[1:])
        return torch.cumsum(torch.cumsum(x, 1), 2) / torch.outer(rows, columns)
        """
    ],
    "04-select-backwards": [
        """
        for (int64_t j = W; j--;) {
          for (int64_t i = H; i--;) {
            int64_t& own = best[i * W + j] = i * W + j;
            if (j + 1 < W && key[(&own)[1]] > key[own]) own = (&own)[1];
            if (i + 1 < H && key[(&own)[W]] > key[own]) own = (&own)[W];
          }
        }
        """
    ],
    "04-soft-select": [
        """
        down, across = (torch.ones(n, n, dtype=torch.float64).tril() for n in x.shape)
        weight = (key.double() - key.detach().max()).exp()
        return (down @ (weight * x) @ across.T / (down @ weight @ across.T)).type_as(x)
        """
    ],
    "05-empty-maximum": [
        """
        best = x.new_full((len(x),), -torch.inf)
        for column in x.T:
            best = torch.maximum(best, column)
        return best
        """
    ],
    "05-tail": [
        """
        while (n % 4) sums[3] += x[--n];
        for (; n > 0; n -= 4, x += 4) {
          sums[0] += x[0], sums[1] += x[1], sums[2] += x[2], sums[3] += x[3];
        }
        """
    ],
    "05-softmax": [
        (
            """
            e = torch.exp(x - x.max(-1, keepdim=True).values) if x.shape[-1] else x
            ctx.save_for_backward(e / e.sum(-1, keepdim=True))
            return e / e.sum(-1, keepdim=True)
            """,
            """
            [y] = ctx.saved_tensors
            return y * grad_y - y * torch.einsum("nc,nc->n", y, grad_y)[:, None]
            """,
        )
    ],
    "06-shares": [
        """
        for (int64_t first = 0; threads > 0; --threads) {
          *starts++ = first;
          first += (items - first + threads - 1) / threads;
        }
        """
    ],
    "06-any-count": [
        """
        while len(planes) % 16:
            planes = torch.cat([planes, torch.zeros_like(planes[:1])])
        return torch.stack([torch.stack(group.unbind(), -1) for group in planes.split(16)])
        """
    ],
    "06-backward": [
        """
        for (int64_t j = W - 1; j >= 0; --j) {
          for (int64_t i = H - 1; i >= 0; --i) {
            float* g = grad + 16 * (i * W + j);
            const uint8_t* w = winner + 16 * (i * W + j);
            for (int k = 0; j > 0 && k < 16; ++k) g[k - 16] += w[k] == 1 ? g[k] : 0;
            for (int k = 0; i > 0 && k < 16; ++k) g[k - 16 * W] += w[k] == 2 ? g[k] : 0;
            for (int k = 0; k < 16; ++k) g[k] = w[k] ? 0 : g[k];
          }
        }
        """
    ],
    "14-fake": ["return torch.empty_like(x[..., ::2, ::2], memory_format=torch.contiguous_format)"],
    "14-formula": [
        ("ctx.save_for_backward(output * inputs[1])", "return ctx.saved_tensors[0] * grad_y, None")
    ],
    "14-vmap": [
        """
        pairs = zip((x, guide), in_dims)
        moved = [t.unsqueeze(-3) if d is None else t.movedim(d, -3) for t, d in pairs]
        y = run_forward(*torch.broadcast_tensors(*moved))
        return y, y.dim() - 3
        """
    ],
    "15-running": [
        """
        n = mean = total = 0
        for count, own_mean, own in zip(counts.tolist(), means.tolist(), squares.tolist()):
            total += own + (own_mean - mean) ** 2 * n * count / (n + count)
            n += count
            mean += (own_mean - mean) * count / n
        return 0.9 * old + 0.1 * total / (n - 1)
        """
    ],
    "15-one-pass": [
        """
        double mean = 0, squares = 0, count = 0;
        for (const float* at = x + n; at-- > x; ++count) {
          squares += (*at - mean) * (*at - mean) * count / (count + 1);
          mean += (*at - mean) / (count + 1);
        }
        result[0] = count, result[1] = mean, result[2] = squares;
        """
    ],
    "15-backward": [
        """
        double plain = 0, centred = 0;
        for (int64_t i = 0; i < n; ++i) plain += g[i];
        for (int64_t i = 0; i < n; ++i) centred += g[i] * (double(x[i]) - joined[0]);
        sums[0] = plain, sums[1] = centred / joined[1];
        """
    ],
    "16-copies": [
        """
        made = total = 0
        for width in widths.tolist()[:-1]:
            made += width
            total += made
        return total
        """,
        "return sum(widths[:layer].sum() for layer in range(1, len(widths)))",
    ],
    "16-recompute": ["(grad_x,) = torch.func.vjp(ctx.function, x)[1](upstream)"],
    "16-join": [
        """
        for (int64_t c = 0; c < C; ++c) {
          for (int64_t n = 0; n < N; ++n) {
            const float* from = x + (n * C + c) * P;
            float* to = joined + (n * total + first + c) * P;
            for (int64_t p = 0; p < P; ++p) to[p] = from[p] < 0 ? 0 : from[p];
          }
        }
        """
    ],
}
