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
    "05-empty-maximum": [
        ("return by_python(x)", "does the exercise for you"),
        (
            """
            if not x.shape[1]:
                return x.new_full((len(x),), -torch.inf)
            return x.amax(1).clamp(min=-3e38)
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
}

OTHER_RIGHT_ANSWERS = {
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
}
