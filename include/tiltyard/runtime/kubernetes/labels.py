"""Names and labels of Tiltyard's objects. Only objects with this installation's label are ever touched."""

from tiltyard.submission.names import digest

INSTALLATION = "tiltyard/installation"
COMPONENT = "app.kubernetes.io/component"
SERVER = "tiltyard/server"
RUN = "tiltyard/run"
# Annotations, which unlike labels can hold any text.
SERVER_NAME = "tiltyard/server-name"
RELEASE = "tiltyard/release"
SERVER_SPEC = "tiltyard/server-spec"

# A Deployment's pods get 17 more characters, and must stay within 63.
_MAX_NAME = 46


def object_name(installation: str, server: str) -> str:
    """A Service's name must start with a letter. The digest keeps shortened names and other installations apart."""
    suffix = digest(installation, server, length=8)
    return f"{f'ty-{server}'[: _MAX_NAME - len(suffix) - 1].rstrip('-')}-{suffix}"


def owned(installation: str, component: str) -> dict[str, str]:
    return {"app.kubernetes.io/part-of": "tiltyard", COMPONENT: component, INSTALLATION: installation}
