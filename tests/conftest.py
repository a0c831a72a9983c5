import pytest

pytest.register_assert_rewrite("project")
from project import Project  # noqa: E402


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(scope="module")
def new_project(tmp_path_factory):
    """For a run that several tests examine."""
    return lambda: Project(tmp_path_factory.mktemp("project"))
