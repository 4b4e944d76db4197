import os

import pytest
import torch


@pytest.fixture(autouse=True)
def _cuda():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("STILLSKIP_REQUIRE_GPU"):
        report.outcome, report.longrepr = "failed", f"skipped where a GPU is required: {report.longrepr}"
    return report
