import torch

import opbook
from opbook.sim.host_tracing import host_trace

SOURCE = """
#include <cstring>
void shift(const double* x, double* y, long n) {
  double* own = new double;
  *own = x[2];
  y[0] = *own;
  std::memcpy(y + 1, x, n * sizeof *x);
  delete own;
}
"""


def test_checked_cpp_is_recorded_in_order_and_only_inside_the_block():
    shift, x, y = opbook.load_cpp(SOURCE).shift, *torch.rand(2, 3, dtype=torch.float64)
    with host_trace() as accesses, opbook.trace() as launches:
        shift(x, y, 2)
    shift(x, y, 2)
    assert y.equal(x.roll(1)) and not launches.launches
    assert [(a.element if a.is_in_tensor else "own", a.kind) for a in accesses] == [
        *[(2, "read"), ("own", "write"), ("own", "read"), (0, "write")],
        *[(0, "read"), (1, "read"), (1, "write"), (2, "write")],
    ]
