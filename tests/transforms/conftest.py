from tests.batching.conftest import c_compiler_only_where_it_is_tested  # noqa: F401
