"""Makes models quicker on a CPU. These names are all that the rest of Tiltyard may know of it.

Importing this loads none of transformers' models, so that the C files can compile while those are imported.
"""

from tiltyard.modeling.cpu_kernels.cache import keep_in
from tiltyard.modeling.cpu_kernels.classifier import tune_classifier
from tiltyard.modeling.cpu_kernels.language_model import tune_language_model
from tiltyard.modeling.cpu_kernels.native import LANES, attend, library
from tiltyard.modeling.cpu_kernels.native_layers import NativeLayers, Request, fits

__all__ = [
    "LANES",
    "NativeLayers",
    "Request",
    "attend",
    "fits",
    "keep_in",
    "library",
    "tune_classifier",
    "tune_language_model",
]
