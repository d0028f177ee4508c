"""An open platform for trying out chat models."""

from tiltyard.released.importing import keep_released_names

# The Python interface. Every other module is private.
PUBLIC_MODULES = (
    "tiltyard.client",
    "tiltyard.errors",
    "tiltyard.settings",
    "tiltyard.submission.request",
    "tiltyard.submission.generation",
    "tiltyard.submission.templates",
    "tiltyard.submission.chat",
    "tiltyard.submission.record",
    "tiltyard.submission.status",
    "tiltyard.admission.check",
    "tiltyard.arena.tally",
    "tiltyard.arena.ratings",
    "tiltyard.modeling.classifier",
    "tiltyard.server.engine",
    "tiltyard.server.spec",
)

keep_released_names()
