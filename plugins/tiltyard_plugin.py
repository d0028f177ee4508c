"""For an Airflow that has the package on its path without installing it."""

from importlib.metadata import entry_points

# An installed package registers the plugin itself, and Airflow reports a second copy as an import error.
if not entry_points(group="airflow.plugins", name="tiltyard"):
    from tiltyard.plugin import TiltyardPlugin  # noqa: F401
