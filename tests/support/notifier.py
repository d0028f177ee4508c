import json
from pathlib import Path

from airflow.sdk import BaseNotifier


class FileNotifier(BaseNotifier):
    template_fields = ("message",)

    def __init__(self, path, message):
        super().__init__()
        self.path, self.message = Path(path), message

    def notify(self, context):
        with self.path.open("a") as file:
            print(json.dumps(self.message), file=file)
