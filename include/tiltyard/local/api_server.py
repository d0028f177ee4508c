"""The `airflow` command for the API server, which is the last component to be ready and so is worth hurrying."""

import gc

from tiltyard.modeling.heap import lasting_objects

if __name__ == "__main__":
    with lasting_objects():
        import airflow.api_fastapi.main  # noqa: F401
        from airflow.__main__ import main

        gc.collect()  # building the app leaves 25 MB of garbage, which must not last
    main()
