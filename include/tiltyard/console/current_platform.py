"""The console's platform, whose settings follow the file as those of the tasks do."""

from tiltyard.pipeline.platform import Platform
from tiltyard.settings import CurrentSettings, Settings


class CurrentPlatform(Platform):
    """Or it would refuse what a task would do, and rate the models by other rules. Its database stays the same."""

    @property
    def settings(self) -> Settings:
        return self._current.read()

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._current = CurrentSettings(settings)
