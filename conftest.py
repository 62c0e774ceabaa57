"""pytest's set-up for both `tests/` and `notebooks/`, so that plain `pytest --nbval` is enough."""

import pytest

# Lessons 14 and 18 write these packages, whose tests are for after they are built.
collect_ignore = ["notebooks/my_pool", "notebooks/my_extension"]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long sweeps, and only those")
    parser.addoption("--browser", action="store_true", help="run only the tests in Chromium")
    parser.addoption("--install", action="store_true", help="run only the tests that call pip")
    parser.addoption("--huge", action="store_true", help="run only the tests that need 18 GB")
    parser.addoption("--threads", type=int, help="how many threads torch is to use")
    parser.addoption("--gpu", action="store_true", help="run the tests that take a device on CUDA")


def pytest_configure(config):
    options = config.option
    if getattr(options, "nbval", False):
        sanitize = config.rootpath / "notebooks" / "sanitize.cfg"
        options.nbval_sanitize_with = options.nbval_sanitize_with or str(sanitize)
        # Whatever kernel a notebook was last saved with, test it in this environment.
        options.nbval_current_env = not options.nbval_kernel_name
    if options.gpu:
        import torch

        if not torch.cuda.is_available():
            raise pytest.UsageError(f"--gpu needs a GPU, and torch {torch.__version__} sees none.")


def pytest_collection_modifyitems(config, items):
    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        needs_gpu = bool(marks & {"gpu", "simulated"})
        if config.option.gpu:
            from opbook.device import is_simulated

            unfit = {"hardware", "full", "huge"} if is_simulated() else {"simulated"}
            return not marks & unfit and (
                needs_gpu or "device" in getattr(item, "fixturenames", ())
            )
        return not needs_gpu and all(
            (name in marks) == getattr(config.option, name)
            for name in ("browser", "full", "huge", "install")
        )

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    # After a timeout nbval marks every later cell xfail, which pytest counts as fine.
    report = yield
    if hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"xfail is not accepted: {report.wasxfail}"
        del report.wasxfail
    return report
