from tests.commands import command
from tests.dart.conftest import v2, v2_model

__all__ = ["command", "v2", "v2_model"]
