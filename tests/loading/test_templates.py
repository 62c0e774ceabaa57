"""Template kernels, launched from Python. Tests share instantiations, since each is a build."""

import pickle
import re
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import opbook
from opbook import BuildError, KernelFault, load_cpp, load_cuda
from opbook.course.cells import History
from opbook.loading.signatures import own_declarations
from opbook.loading.sources import Contents, Source
from opbook.loading.template_signatures import find_templates
from opbook.loading.variables import changing_variable
from opbook.toolchain import Recipe
from tests.helpers import run_python

pytestmark = pytest.mark.slow

SOURCE = """
template <class T> __global__ void scale(const T* x, T y[], T a, int n) {
  if (threadIdx.x < n) y[threadIdx.x] = a * x[threadIdx.x];
}
template <> __global__ void scale<int>(const int* x, int y[], int a, int n) { *y = -1; }
template __global__ void scale<double>(const double*, double*, double, int);

constexpr int kWidth = 5;
__constant__ int seven = 7;
namespace steps { namespace { template <int N> struct Add { static constexpr int amount = N; };
template <int TILE, bool kFlag, int kArea = TILE << 1, class Step = Add<0>,
          typename T = float, class Whole, class Real = char, class Last = short>
__global__ void __launch_bounds__(TILE) report(T* y, Whole whole, Real real) {
  const int all[] = {TILE, kFlag, kArea, Step::amount, sizeof(T), sizeof(Whole), sizeof(Real),
                     sizeof(Last), seven};
  for (int i = 0; i < 9; ++i) y[i] = all[i];
}
}}

template <class T> __global__ void halve(T* __restrict__ y) { *y >>= 1; }
"""


@pytest.fixture(scope="module")
def module():
    return load_cuda(SOURCE)


def test_a_type_follows_the_tensors(module):
    assert list(vars(module)) == ["scale", "report", "halve"]
    for dtype, expected in [(torch.bfloat16, [0, 2, 4]), (torch.int32, [-1, 0, 0])]:
        x, y = torch.arange(3, dtype=dtype), torch.zeros(3, dtype=dtype)
        module.scale[1, 1 if dtype == torch.int32 else 4](x, y, 2, 3)
        assert y.tolist() == expected


def test_an_instantiation_is_kept_traced_and_faults_at_its_line(module, monkeypatch):
    x = torch.ones(3, dtype=torch.bfloat16)
    module.scale[1, 3](x, x, 3.0, 3)
    monkeypatch.setattr("opbook.loading.libraries.build_program", None)
    with opbook.trace() as trace:
        module.scale.of(torch.bfloat16)[1, 3](x, x, 0.5, 3)
    assert x.tolist() == [1.5] * 3
    assert [(launch.kernel, len(launch.accesses)) for launch in trace.launches] == [("scale", 6)]
    with pytest.raises(KernelFault) as caught:
        module.scale[1, 4](x, x.clone(), 1.0, 4)
    assert (caught.value.line, caught.value.array, caught.value.index) == (3, "x", 3)


def test_arguments_are_given_deduced_or_default_also_in_another_process(module):
    kernel = module.report.of("kWidth", True).of(Step="Add<-3>")
    unbuilt = pickle.dumps(kernel)
    kernel[1, 1](y := torch.zeros(9, dtype=torch.int64), 1, 2)
    assert y.tolist() == [5, 1, 10, -3, 8, 4, 1, 2, 7]
    printed = run_python(f"""
        import pickle, torch
        for pickled in {[unbuilt, pickle.dumps(kernel)]}:
            pickle.loads(pickled)[1, 1](y := torch.zeros(9, dtype=torch.int64), 1, 2)
            print(y.tolist())
    """)
    assert printed.splitlines() == [str(y.tolist())] * 2


def test_mistakes_in_a_launch_are_named(module):
    x = torch.ones(1)
    for call, said in [
        (
            lambda: module.scale[1, 1](x, x.double(), 1, 1),
            r"x` got torch.float32 and `T y\[\]` got",
        ),
        (lambda: module.scale[1, 1]([1], x, 1, 1), "x` takes a tensor, but got list"),
        (lambda: module.scale[1, 1](x), "takes 4 arguments, but got 1"),
        (lambda: module.scale(x, x, 1, 1), r"launch it as scale\[grid, block\]"),
        (lambda: module.halve[1, 1](x.cfloat()), "cannot be torch.complex64"),
        (lambda: module.halve[1, 1](None), r"as halve.of\(T=\.\.\.\)\["),
        (lambda: module.report.of(8)[1, 1](x, 1, 1), r"as report.of\(TILE=8, kFlag=\.\.\.\)\["),
        (lambda: module.report.of(8, TILE=8), "got `TILE` twice"),
        (lambda: module.report.of(tile=8), "no template parameter `tile`"),
        (lambda: module.report.of(8.0), "`int TILE` takes an int"),
        (lambda: module.scale.of(8), "`class T` takes a torch dtype"),
        (lambda: module.halve.of(torch.int8, 2), "but got 2"),
    ]:
        with pytest.raises(TypeError, match=said):
            call()


def test_a_compile_error_is_at_the_users_line(module):
    with pytest.raises(BuildError, match=r"(?s)^`halve<float>` does not.*cell.cu:20:\d+: error"):
        module.halve[1, 1](torch.ones(1))
    with pytest.raises(BuildError, match="arguments do not fit `report<int TILE, bool kFlag,"):
        module.report.of(2**40, True)[1, 1](torch.ones(1), 1, 1)
    with pytest.raises(BuildError, match=r"cell.cu:2:\d+: error"):
        load_cuda("\ntemplate <class T> __global__ void kernel(T* y) { *y = ; }")


def test_a_template_is_refused_beside_a_changing_variable():
    module = load_cuda("""
        __device__ int total = 0;
        template <int N> __global__ void count() { total += N; }
        void run() { count<2><<<1, 1>>>(); }
    """)
    module.run()
    with pytest.raises(BuildError, match=r"`count<2>` cannot be .* `__device__ int total = 0`"):
        module.count.of(2)[1, 1]()


def declarations(text):
    return own_declarations(f'# 1 "cell.cu"\n{text}', "cell.cu")


@pytest.mark.parametrize(
    ("source", "changes"),
    [
        ("__device__ int a = 1, v[2] = {1, 2};", True),
        ("namespace n { static __device__ Pair<int, 2> v{}; }", True),
        ("__device__ const float* v;", True),
        ("__device__ float (*v)(float) = f;", True),
        ("__device__ int v(n);", True),
        ("__device__ float v = f(1); __device__ float f(int) {}", True),
        ("__device__ struct { int a; } v;", True),
        ("template <class T> __device__ T v;", True),
        ("__constant__ int v; void set(int n) { cudaMemcpyToSymbol(v, &n, 4); }", True),
        ("__device__ int v() { static int calls = 0; return ++calls; }", True),
        ("struct A { __device__ int f() { static int calls; return ++calls; } };", True),
        ("__constant__ int v[] = {1, 2};", False),
        ("__device__ const int v[] = {1, 2};", False),
        ("__device__ int f(int); __device__ int f(int n = 1) { return n; }", False),
        ("__device__ A operator+=(A a, A) { return a; } void f() { static int calls; }", False),
        ("template <int N = 2> __device__ int f() {} template __device__ int f<3>();", False),
        ("__device__ void v() { static __shared__ int a; static const int b = 1; }", False),
        ("struct v { static constexpr int n = 1; static __device__ int f() {} };", False),
    ],
)
def test_changing_variables_are_found(source, changes):
    assert bool(changing_variable(declarations(source))) == changes


def templates_in(text):
    return find_templates(declarations(text), {"integral"})


def test_headers_are_read_and_some_templates_stay_private():
    (found,) = templates_in("""
        template <int N, bool B = N < 4, std::integral I, template <class> class Op,
                  float (*F)(float), std::enable_if_t<N >= 2, int> = 0> requires (N > 0)
        static __global__ void __launch_bounds__(N) k(I* x) {}
        namespace a { template <class T> __global__ void both(T* x) {} }
        namespace b { template <class T> __global__ void both(T* x) {} }
        template <class T> __global__ void twice(T* x) {}
        template <class T> void twice(T* x, int n) {}
        template <class... T> __global__ void many(T... x) {}
        template <class T> __device__ void helper(T* x) {}
    """)
    assert [(p.name, p.kind, p.default) for p in found.parameters] == [
        ("N", "value", ""),
        ("B", "value", "N < 4"),
        ("I", "type", ""),
        ("Op", "template", ""),
        ("F", "value", ""),
        ("", "value", "0"),
    ]


WORDS = sorted({*re.findall(r"\w+|\S", SOURCE), "static", "operator", "template <", "(){}"})


@given(st.lists(st.sampled_from(WORDS), max_size=6), st.integers(0, len(SOURCE)))
def test_any_text_can_be_read(words, at):
    text = f"{SOURCE[:at]} {' '.join(words)} {SOURCE[at:]}"
    changing_variable(declarations(text))
    assert all(template.definition.name.isidentifier() for template in templates_in(text))


def test_a_check_knows_the_cell_behind_of(module):
    history = History()
    two = module.report.of(2)
    for text, names in [("source", {"report": module.report}), ("of", {"two": two})]:
        history._before(SimpleNamespace(raw_cell=text))
        history._namespace.update(names)
        history._after(None)
    assert history.sources_of(history._namespace["two"][1, 1]) == ["of", "source"]


@pytest.mark.full
def test_nvcc_compiles_an_instantiation(module):
    kernel = module.report.of("kWidth", True, Step="Add<-3>")
    libraries = kernel._kernel_for([torch.zeros(9, dtype=torch.float16), 1, 2])._libraries
    report = libraries.build_for_gpu(lambda _, recipe: recipe.resource_usage(), [75])
    assert re.search(r"reportILi5ELb1ELi10E\w+AddILin3EEE6__halficsE", report)


def test_a_program_loads_as_an_empty_module():
    assert vars(load_cpp("int main() { return 0; }")) == {}
    with pytest.raises(BuildError, match="defines no function"):
        load_cpp("int main(); namespace n { int main() {} } struct A { void main() {} };")


@pytest.mark.parametrize(
    ("text", "has_main"),
    [("auto main(int, char**) -> int {}", True), ("int main(); int f() { return 0; }", False)],
)
def test_main_is_found(text, has_main):
    with Source.read(text, (), ".cpp").recipe(Recipe.for_source) as recipe:
        assert Contents.of(recipe).has_main == has_main
