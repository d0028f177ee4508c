"""Several `airflow` commands in one process, as each would spend seconds on the same imports.

Each argument is one command's words, as a JSON list.
"""

import json
import sys

from tiltyard.modeling.heap import lasting_objects

if __name__ == "__main__":
    with lasting_objects():  # around the commands too, as they do most of the importing
        from airflow.__main__ import main

        for command in sys.argv[1:]:
            sys.argv = ["airflow", *json.loads(command)]
            main()
