"""Several `airflow` commands in one process, as each would spend seconds on the same imports.

Each argument is one command's words, as a JSON list.
"""

import json
import sys

from airflow.__main__ import main

if __name__ == "__main__":
    for command in sys.argv[1:]:
        sys.argv = ["airflow", *json.loads(command)]
        main()
