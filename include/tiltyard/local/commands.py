"""Several `airflow` commands in one process, as each would spend seconds on the same imports.

Each argument is one command's words, as a JSON list.
"""

import gc
import json
import sys

if __name__ == "__main__":
    gc.disable()  # the process is short-lived, and collections slow its imports
    from airflow.__main__ import main

    for command in sys.argv[1:]:
        sys.argv = ["airflow", *json.loads(command)]
        main()
