"""Two modules as candidate and reference."""

import copy
import io
import types
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from opbook import Input, verify
from opbook.verification.plan import Plan, Planned
from tests.verification.failures import assert_reproduces, failure_of, quick
from tests.verification.gallery import function

pytestmark = pytest.mark.slow


class LinearWithoutGradients(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight.detach() + 0 * self.weight, self.bias)


class NormThatForgetsItsWeight(nn.LayerNorm):
    def forward(self, x):
        return F.layer_norm(x, self.normalized_shape, None, self.bias)


class NormThatAlwaysTrains(nn.BatchNorm1d):
    def forward(self, x):
        return super().forward(x) if self.training else F.batch_norm(x, None, None, training=True)


class NormThatAssumesUnitVariance(nn.BatchNorm1d):
    def forward(self, x):
        if self.training:
            return super().forward(x)
        return (x - self.running_mean) / (1 + self.eps) ** 0.5 * self.weight + self.bias


class LinearThatKeepsItsTranspose(nn.Linear):
    transposed = None

    def forward(self, x):
        if self.transposed is None:
            self.transposed = self.weight.detach().T.clone()
        product = function(lambda x, w: x @ self.transposed, lambda g, x, w: (g @ w, g.T @ x))
        return product(x, self.weight) + self.bias


class Norm(nn.Module):
    """Batch norm by hand, with names of its own."""

    def __init__(self, unbiased=True):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(4)), nn.Parameter(torch.zeros(4))
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("variance", torch.ones(4))
        self.unbiased, self.extension = unbiased, types.ModuleType("cannot be copied")

    def forward(self, x):
        mean, variance = self.mean, self.variance
        if self.training and len(x):
            variance, mean = torch.var_mean(x, 0, correction=0)
            self.mean = self.mean.lerp(mean.detach(), 0.1)
            self.variance.lerp_(x.detach().var(0, correction=self.unbiased), 0.1)
        return (x - mean) * (variance + 1e-5).rsqrt() * self.gamma + self.beta


WRONG = {
    "gradient of parameter weight": (LinearWithoutGradients(4, 3), nn.Linear(4, 3)),
    "buffer running_mean": (nn.BatchNorm1d(4, momentum=0.9), nn.BatchNorm1d(4)),
    "The output is wrong": (NormThatForgetsItsWeight(4), nn.LayerNorm(4)),
    "has no parameter bias": (nn.LayerNorm(4, bias=False), nn.LayerNorm(4)),
    "in eval mode": (NormThatAlwaysTrains(4), nn.BatchNorm1d(4)),
    "eval": (NormThatAssumesUnitVariance(4), nn.BatchNorm1d(4)),
    "depends on an earlier call": (LinearThatKeepsItsTranspose(4, 3), nn.Linear(4, 3)),
    "the dtype is float64": (nn.LayerNorm(4, eps=1.001e-5), nn.LayerNorm(4)),
}


@pytest.mark.parametrize("words", WRONG)
def test_a_wrong_module_is_caught_and_reproduced(words):
    error = failure_of(*WRONG[words], ["N 4"])
    assert words in str(error)
    assert_reproduces(error, *WRONG[words])


def test_parameters_with_other_names_are_paired_and_the_originals_are_left_alone():
    candidate, reference = Norm().eval(), nn.BatchNorm1d(4)
    before = copy.deepcopy([candidate.state_dict(), reference.state_dict()])
    text = repr(quick(candidate, reference, ["N 4"]))
    tried, not_tried = text.split("Not tried:")
    assert "gamma for weight, beta for bias, mean for running_mean" in tried
    assert "train mode" in tried and "eval mode" in tried and "num_batches_tracked" in not_tried
    torch.testing.assert_close([candidate.state_dict(), reference.state_dict()], before)
    assert not candidate.training and reference.training and candidate.gamma.grad is None
    assert "buffer running_var" in str(failure_of(Norm(unbiased=False), reference, ["N 4"]))


def test_one_mode_can_be_asked_for():
    report = quick(NormThatAlwaysTrains(4), nn.BatchNorm1d(4), ["N 4"], modes=["train"])
    assert "eval mode" in report.not_tried


class Rotation(nn.Module):
    def __init__(self, angles):
        super().__init__()
        self.register_buffer("angles", angles)

    def forward(self, x):
        return x * self.angles.cos()


def test_a_table_keeps_its_values_and_may_round_differently():
    powers = torch.arange(4.0) / 7
    reference, settings = Rotation(100**powers), {"dtypes": [torch.float64], "level": "forward"}
    quick(Rotation((powers * torch.tensor(100.0).log()).exp()), reference, ["N 4"], **settings)
    failure_of(Rotation(101**powers), reference, ["N 4"], **settings)


def test_dropout_is_drawn_alike_on_both_sides():
    def network(p):
        return nn.Sequential(nn.Linear(4, 4), nn.Dropout(p))

    quick(network(0.5), network(0.5), ["N 4"], level="layouts")
    assert "draws random numbers" in str(failure_of(network(0.4), network(0.5), ["N 4"]))


@pytest.mark.full
def test_a_channels_last_network_equals_the_plain_one():
    plain = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU())
    channels_last = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    verify(channels_last, plain, [torch.randn(2, 3, 8, 8)], time_budget=2)


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.jit.save(torch.jit.script(module), file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:The .grad attribute")
@pytest.mark.parametrize(
    "convert", [torch.jit.script, lambda m: torch.jit.trace(m, torch.ones(2, 4)), saved_and_loaded]
)
@pytest.mark.full
def test_torchscript_is_a_module_like_any_other(convert):
    def network(activation):
        return nn.Sequential(nn.Linear(4, 3), activation)

    report = quick(convert(network(nn.Tanh())), network(nn.Tanh()), ["N 4"])
    assert "gradients of parameters: 0.weight, 0.bias" in report.tried
    failure_of(convert(network(nn.Hardtanh())), network(nn.Tanh()), ["N 4"])


class Limited(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.places = nn.Embedding(11, 4), nn.Parameter(torch.ones(9, 4))

    def forward(self, tokens, mask):
        return (self.table(tokens) + self.places[: tokens.shape[1]]) * mask[..., None]


@pytest.mark.parametrize(
    ("module", "examples", "shapes"),
    [
        (nn.Linear(8, 8), [torch.ones(8, 8)], ["input_0 8"]),
        (nn.Conv2d(3, 2, 5), [torch.ones(1, 3, 9, 9)], ["input_0 3 input_2 input_3"]),
        (nn.PixelUnshuffle(2), [torch.ones(3, 4, 6)], ["input_0 2*input_1 2*input_2"]),
        (nn.Bilinear(3, 3, 2), [torch.ones(3, 3)] * 2, ["input1_0 3"] * 2),
        (
            Limited(),
            [torch.arange(18).view(2, 9) % 11, torch.ones(2, 9, dtype=torch.bool)],
            ["tokens_0 tokens_1"] * 2,
        ),
    ],
)
def test_an_examples_axes_vary_as_far_as_the_reference_lets_them(module, examples, shapes):
    report = quick(copy.deepcopy(module), module, examples, level="forward")
    assert [line.split('"')[1] for line in report.tried if "the example," in line] == shapes


def test_a_bug_at_another_size_than_the_examples_is_found():
    class SquareOnly(nn.Conv2d):
        def forward(self, x):
            return super().forward(x)[..., : x.shape[-2] - 2]

    error = failure_of(SquareOnly(3, 2, 3), nn.Conv2d(3, 2, 3), [torch.randn(2, 3, 8, 8)])
    assert error.kind == "shape"
    limits = {"input_2": 8, "input_3": 8}
    quick(
        SquareOnly(3, 2, 3),
        nn.Conv2d(3, 2, 3),
        [torch.randn(2, 3, 8, 8)],
        sizes=limits,
        level="forward",
    )


def test_examples_shapes_and_indices_mix():
    class Loss(nn.Linear):
        def forward(self, x, scores, target):
            return F.cross_entropy(scores, target) * super().forward(x)

    target = Input("N", dtype=torch.int64, range=(0, "C-1"))
    quick(Loss(4, 2), Loss(4, 2), [torch.ones(3, 4), "N C", target], level="gradients")


def test_a_lazy_module_is_refused():
    with pytest.raises(ValueError, match="call it once"):
        verify(nn.LazyLinear(3), nn.Linear(4, 3), ["N 4"])


class TwoPassNorm(nn.LayerNorm):
    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        scale = (centred.square().mean(-1, keepdim=True) + self.eps).rsqrt()
        return centred * scale * self.weight + self.bias


@pytest.mark.full
def test_the_errors_of_equal_rows_may_add_up(monkeypatch):
    def only_equal_rows(plan):
        case = plan.case({"values": "constant", "layout": "expanded", "mode": "train"})
        return [Planned(replace(case, seed=seed)) for seed in range(820, 840)]

    monkeypatch.setattr(Plan, "cases", only_equal_rows)
    theirs = nn.TransformerEncoderLayer(32, 4, 64, 0, "gelu", batch_first=True, norm_first=True)
    ours = copy.deepcopy(theirs)
    ours.norm1, ours.norm2 = TwoPassNorm(32), TwoPassNorm(32)
    assert verify(ours, theirs, ["24 16 32"]).cases >= 20
