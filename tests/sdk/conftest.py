import pytest

from playhead.sdk import own_source


@pytest.fixture(autouse=True, scope="module")
def without_other_folders():
    """A marked tool's globals are traced through the program, which would be the whole suite."""
    is_from_library = own_source.is_from_library

    def is_left_out(module):
        is_elsewhere = module.startswith("tests.") and not module.startswith("tests.sdk.")
        return (is_elsewhere and ".test_" in module) or is_from_library(module)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(own_source, "is_from_library", is_left_out)
        own_source._source_at.cache_clear()
        yield
    own_source._source_at.cache_clear()
