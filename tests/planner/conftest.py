from tests.cli.conftest import saved, schedsvc  # noqa: F401
