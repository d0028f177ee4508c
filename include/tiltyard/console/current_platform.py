"""The console's platform, whose settings follow the file as those of the tasks do."""

import logging

from tiltyard.errors import InputError
from tiltyard.pipeline.platform import Platform
from tiltyard.settings import SETTINGS_FILE, Settings, load_settings

log = logging.getLogger(__name__)


class CurrentPlatform(Platform):
    """Or it would refuse what a task would do, and rate the models by other rules. Its database stays the same."""

    _settings: Settings
    _version: tuple[int, int] | None = None

    @property
    def settings(self) -> Settings:
        file = self._settings.home / SETTINGS_FILE
        version = ((status := file.stat()).st_mtime_ns, status.st_size) if file.exists() else None
        if version != self._version:
            try:
                self._settings = load_settings()
            except InputError as error:
                log.warning("The console keeps its settings, as the new ones are refused: %s", error)
            self._version = version
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings = settings
