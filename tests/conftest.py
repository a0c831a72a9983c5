from pathlib import Path

import pytest

pytest.register_assert_rewrite("project")
from browser import browser, page  # noqa: E402, F401
from faulty_operators import run  # noqa: E402, F401
from project import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    """For a run that several tests examine."""
    return lambda: Project(tmp_path_factory.mktemp("project"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Only a test may skip itself. A skip from the code that it tests would hide its verdict."""
    try:
        return (yield)
    except pytest.skip.Exception as skip:
        frames = pytest.ExceptionInfo.from_exception(skip).traceback
        if any("torch_conform" in Path(frame.path).parts for frame in frames[-2:]):
            pytest.fail(f"the code under test skipped: {skip}")
        raise
