"""What every operator promises, for each entry of `CASES`."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import opbook
from tests.ops.cases import CASES, on, outcome
from tests.ops.pooling_cases import DTYPES


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def inputs(case, device):
    return [torch.randn(shape, dtype=torch.float64, device=device) for shape in case.shapes]


class Calls(TorchDispatchMode):
    """Notes each call of one of our registered operators."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if operator.namespace == "opbook":
            self.seen.append((operator, arguments))
        return operator(*arguments, **(options or {}))


def calls_in(case, inputs):
    with Calls() as calls:
        outcome(case.function, *inputs)
    assert len(calls.seen) == 2
    return calls.seen


def verify(case, backend, **settings):
    functions = on(backend, case.function), on("reference", case.function)
    settings |= {
        "sizes": case.sizes,
        "options": case.options,
        "nonfinite": case.nonfinite,
        "time_budget": 1,
    }
    opbook.verify(*functions, case.inputs, **settings)


@pytest.mark.full
def test_verify(case, device):
    verify(case, "native", dtypes=DTYPES, device=device)


@pytest.mark.full
def test_verify_in_the_simulator(case):
    verify(case, "sim", level="layouts", dtypes=[torch.float32])


@pytest.mark.sanitized
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_dtype_with_strided_inputs(case, inputs, dtype, kernels):
    strided = [torch.stack([t, t], -1).to(kernels, dtype)[..., 0] for t in inputs]
    before = [t.clone() for t in strided]
    got = outcome(case.function, *strided)
    expected = outcome(on("reference", case.function), *strided)
    assert_close(strided, before, rtol=0, atol=0)
    for mine, right in zip(got, expected, strict=True):
        assert_close(
            mine, right, rtol=0, atol=4 * torch.finfo(dtype).eps * right.abs().max().item()
        )


def test_gradcheck_and_the_gradient_of_a_sum(case, inputs):
    leaves = [t.requires_grad_() for t in inputs]
    assert torch.autograd.gradcheck(case.function, leaves)
    got, expected = (
        torch.autograd.grad(f(*leaves).sum(), leaves)
        for f in (case.function, on("reference", case.function))
    )
    assert_close(got, expected)
    for index, leaf in enumerate(leaves):  # with the others frozen
        some = [t if t is leaf else t.detach() for t in leaves]
        assert_close(torch.autograd.grad(case.function(*some).sum(), leaf)[0], expected[index])


def test_opcheck(case, inputs):
    for is_backward, (operator, arguments) in enumerate(calls_in(case, inputs)):
        leaves = tree_map_only(torch.Tensor, torch.Tensor.detach, arguments)
        if not is_backward:
            tree_map_only(torch.Tensor, torch.Tensor.requires_grad_, leaves)
        torch.library.opcheck(operator, leaves)


def test_a_plain_call_equals_one_through_the_dispatcher(case, inputs):
    plain = outcome(case.function, *inputs)
    with Calls():
        assert_close(outcome(case.function, *inputs), plain, rtol=0, atol=0)
    negated = [torch._neg_view(-tensor) for tensor in inputs]  # whose memory holds other values
    assert_close(outcome(case.function, *negated), plain, rtol=0, atol=0)
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    with torch._C._AutoDispatchBelowAutograd():  # as inside another operator's kernel
        assert not case.function(*leaves).requires_grad
    with torch.autograd.profiler.profile() as profile:
        case.function(*inputs)
    assert any(event.name.startswith("opbook::") for event in profile.function_events)


def test_a_registered_operator_survives_tensors_that_do_not_fit(case, inputs):
    for operator, arguments in calls_in(case, inputs):
        places = [index for index, a in enumerate(arguments) if torch.is_tensor(a)]
        assert places
        for index in places:
            tensor = arguments[index]
            wrongs = [tensor.long()]
            if len(places) > 1:  # it has another tensor to agree with
                wrongs.append(tensor.float())
            if index > 0:  # the first one sets the sizes
                smaller = tensor[(slice(1),) * min(tensor.dim(), 2)]
                wrongs.append(torch.cat([tensor, tensor]) if case.broadcasts else smaller)
            for wrong in wrongs:
                with pytest.raises((ValueError, TypeError)):
                    operator(*arguments[:index], wrong, *arguments[index + 1 :])


@pytest.mark.parametrize("dynamic", [False, True])
def test_compile(case, inputs, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(case.function, fullgraph=True, backend="aot_eager", dynamic=dynamic)
    assert_close(outcome(compiled, *inputs), outcome(case.function, *inputs))


@pytest.mark.parametrize("batch", [3, 0])
@pytest.mark.filterwarnings("error")
def test_vmap_over_each_input_and_over_backward(case, inputs, batch):
    reference = on("reference", case.function)
    for index, tensor in enumerate(inputs):
        dims = tuple(-1 if other is tensor else None for other in inputs)
        three = [
            *inputs[:index],
            torch.stack([tensor, -tensor, 2 * tensor], -1),
            *inputs[index + 1 :],
        ]
        expected = torch.stack(
            [
                reference(*(t[..., k] if d else t for t, d in zip(three, dims, strict=True)))
                for k in range(3)
            ]
        )
        three[index] = three[index][..., :batch]
        assert_close(torch.vmap(case.function, dims)(*three), expected[:batch])

    leaves = [t.requires_grad_() for t in inputs]
    y = case.function(*leaves)
    upstream = torch.randn(3, *y.shape).to(y)
    got = torch.vmap(lambda g: torch.autograd.grad(y, leaves, g))(upstream[:batch])
    expected = [torch.autograd.grad(reference(*leaves), leaves, g) for g in upstream]
    assert_close(list(got), [torch.stack(parts)[:batch] for parts in zip(*expected, strict=True)])


def test_autocast_in_forward_alone(case, inputs):
    leaves = [inputs[0].bfloat16(), *(t.float() for t in inputs[1:])]
    leaves = [t.requires_grad_() for t in leaves]
    with torch.autocast(leaves[0].device.type, torch.bfloat16):
        y = case.function(*leaves)
    assert_close(y.float(), case.function(*(t.float() for t in leaves)), rtol=0.01, atol=0.01)
    gradients = torch.autograd.grad(y.sum(), leaves)
    assert [g.dtype for g in gradients] == [t.dtype for t in leaves]


def test_other_derivatives_are_right_or_raise(case, inputs):
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        torch.func.jvp(case.function, tuple(inputs), tuple(inputs))
    leaves = [t.requires_grad_() for t in inputs]
    if case.has_second_derivatives:  # im2col and col2im, whose backward passes are each other
        assert torch.autograd.gradgradcheck(case.function, leaves)
    else:
        first = torch.autograd.grad(
            case.function(*leaves).square().sum(), leaves, create_graph=True
        )
        for gradient in first:
            with pytest.raises(NotImplementedError, match="no second derivatives"):
                gradient.sum().backward(retain_graph=True)


def test_an_edit_before_backward_is_noticed_or_harmless(case, inputs):
    expected = outcome(case.function, *inputs)[1:]
    for index in range(len(inputs) + 1):

        def edited(*leaves, index=index):
            tensors = [leaf.clone() for leaf in leaves]
            tensors.append(case.function(*tensors))
            tensors[index].add_(1)
            return tensors[-1]

        try:
            assert_close(outcome(edited, *inputs)[1:], expected)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error)


@pytest.mark.hardware
def test_offsets_past_32_bits(case, inputs):
    inputs = [t.bfloat16() for t in inputs]
    x = inputs[0]
    apart = 2**32 // (len(x) - 1)
    far = x.new_empty(2**32 + x.numel()).as_strided(x.shape, (apart, *x.stride()[1:])).copy_(x)
    assert_close(outcome(case.function, far, *inputs[1:]), outcome(case.function, *inputs))


def test_runs_repeat_on_any_number_of_threads(case):
    large = {3: 700, 5: 301, 11: 9000}
    shapes = [
        shape if shape[1:3] in [(1, 1), (1, 2)] else [large.get(n, n) for n in shape]
        for shape in case.shapes
    ]
    if len(shapes[0]) == 6:
        shapes = [(3, 5, 2, 3, 40, 90)]
    inputs, before, results = [torch.rand(s) for s in shapes], torch.get_num_threads(), []
    try:
        for threads in (2, 2, 2) if case.convolves_in_torch else (1, 2, 3):
            torch.set_num_threads(threads)
            results.append(outcome(case.function, *inputs))
    finally:
        torch.set_num_threads(before)
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)
    for got, right in zip(
        results[0], outcome(on("reference", case.function), *inputs), strict=True
    ):
        assert_close(got, right, rtol=0, atol=1e-5 * right.abs().max().item())


def test_bad_tensors_are_named(case, inputs):
    for index in range(len(inputs)):
        for bad, error in [
            (3.0, TypeError),
            (inputs[index].long(), TypeError),
            (inputs[index].flatten() if case.broadcasts else inputs[index].sum(), ValueError),
        ]:
            with pytest.raises(error, match=r"^\S+ must"):
                case.function(*inputs[:index], bad, *inputs[index + 1 :])
    for change, error in [(torch.float32, TypeError), ("meta", ValueError)] * (len(inputs) > 1):
        with pytest.raises(error, match=r"^\S+ must"):
            case.function(*inputs[:-1], inputs[-1].to(change))
