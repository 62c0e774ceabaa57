"""Fuzzing of the parsers that we wrote. `make fuzz` tries far more examples, and new ones."""

import re

from hypothesis import given
from hypothesis import strategies as st

from opbook import BuildError, Input
from opbook.loading.signatures import find_definitions
from opbook.sim.compiler.translate import translate
from opbook.toolchain.preprocessed import TOKEN

CUDA = r"""
__constant__ float taps[3] = {1, 2, 1}; __device__ int count, *last;
template <int N> __global__ void __launch_bounds__(N * 2, 1)
blur(const float* x, float* y = __null) {
  extern __shared__ double all[];
  alignas(16) __shared__ Pair<int, 2> a[N], b __attribute__((unused));
  auto f = [] __device__ (int i) { return i << 2; };
  printf("<<< __shared__ ;", '{');
}
void run(float* x) { if (x) ns::blur<(3 > 2)><<<1, dim3(2, 3), 0>>>(x, __null);
  table[0]<<<1, 1>>>(); }
"""
WORDS = sorted({*TOKEN.findall(CUDA), "\n", "#", "\\", '"', "'", 'R"(', "operator", "é", "\0"})


def preprocessed(text):
    return f'# 1 "cell.cu"\n{text}\n'


@st.composite
def damaged(draw):
    """Working CUDA, with a few stretches of it replaced."""
    pieces = re.findall(r"\w+|\W", CUDA)
    for _ in range(draw(st.integers(1, 4))):
        start, length = draw(st.integers(0, len(pieces))), draw(st.sampled_from([0, 1, 2, 9, 999]))
        pieces[start : start + length] = draw(st.lists(st.sampled_from(WORDS), max_size=3))
    return "".join(pieces)


soups = st.lists(st.sampled_from(WORDS), max_size=25).map(" ".join)
any_source = st.one_of(damaged(), soups, st.text(max_size=40))


@given(any_source)
def test_rewriting_keeps_every_line_or_names_the_one_at_fault(source):
    try:
        assert translate(preprocessed(source)).text.count("\n") == source.count("\n") + 2
    except BuildError as error:
        assert re.match(r"cell\.cu:\d+: error: ", str(error))


@given(
    st.lists(st.sampled_from([w for w in WORDS if "__" not in w and w.isascii() and w not in "<#"]))
)
def test_rewriting_leaves_plain_cpp_alone(words):
    text = preprocessed(" ".join(words))
    assert translate(text).text == text


@given(any_source)
def test_any_text_has_a_list_of_definitions(source):
    for definition in find_definitions(preprocessed(source), "cell.cu"):
        assert definition.name.isidentifier()
        assert len(set(definition.names)) == len(definition.parameters)


TYPES = ["const float*", "float* __restrict__", "unsigned long long", "std::array<int, 2>&"]
ENDINGS = [
    "",
    "[]",
    " = 1",
    " = f(1, 2)",
    ' = "),{"',
    " = ','",
    " = {1, 2}",
    " = 1 << 4",
    " = 2 < 3",
    " = f<1, 2>() >= 3",
]
DECOYS = [
    "static int a(int x) { return x; }",
    "struct B { void c() {} };",
    "void d(int);",
    "int e[] = {1};",
]
parameters = st.lists(st.tuples(st.sampled_from(TYPES), st.sampled_from(ENDINGS)), max_size=4)


@given(st.lists(st.tuples(st.sampled_from(DECOYS), parameters, st.sampled_from(" \n")), max_size=3))
def test_functions_and_their_parameters_are_found_among_decoys(functions):
    source, expected = "", []
    for number, (decoy, described, gap) in enumerate(functions):
        described.sort(key=lambda parameter: "=" in parameter[1])  # defaults come last
        written = [f"{kind}{gap}p{at}{ending}" for at, (kind, ending) in enumerate(described)]
        source += f'{decoy} void{gap}f{number}({f",{gap}".join(written)}) {{ g("}}"); }}{gap}'
        expected.append((f"f{number}", [f"p{at}" for at in range(len(described))]))
    found = find_definitions(preprocessed(source), "cell.cu")
    assert [(definition.name, definition.names) for definition in found] == expected


@given(st.text("NCé_019*+ -(²٣\t\n", max_size=12) | st.text(max_size=8))
def test_a_description_is_refused_or_gives_a_shape(text):
    try:
        described = Input(text)
    except ValueError as error:
        assert "is no axis" in str(error)
        return
    shape = described.shape_for(dict.fromkeys(described.size_names(), 3))
    assert len(shape) == len(text.split()) and all(size >= 0 for size in shape)


@given(
    st.lists(
        st.from_regex(
            r"([NC]|[1-9]\d?)([*+]([NC]|[1-9])){0,4}", fullmatch=True, alphabet="NC*+0123456789"
        )
    )
)
def test_a_description_means_what_python_would(axes):
    sizes = {"N": 3, "C": 7}
    assert Input(" ".join(axes)).shape_for(sizes) == tuple(
        eval(axis, sizes.copy()) for axis in axes
    )
