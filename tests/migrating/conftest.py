from tests.tape_tests.conftest import project  # noqa: F401
