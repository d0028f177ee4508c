from tests.gateway.conftest import models, server

__all__ = ["models", "server"]
