import os

import pytest
import torch


@pytest.fixture(autouse=True)
def device(request):
    """A rehearsal of gpu_check.py runs the tests that are marked for it on the CPU."""
    if os.environ.get("GPU_CHECK_DEVICE") == "cpu" and request.node.get_closest_marker("rehearsed"):
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return "cuda"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("STILLSKIP_REQUIRE_GPU"):
        report.outcome, report.longrepr = "failed", f"skipped where a GPU is required: {report.longrepr}"
    return report
