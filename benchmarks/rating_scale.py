"""Rating 1,000,000 stored battles among 1,000 models. Run: python -m benchmarks.rating_scale"""

import argparse
import multiprocessing
import resource
import tempfile
import time

from benchmarks.large_arena import fill
from tiltyard.pipeline.platform import Platform
from tiltyard.pipeline.ranking.rating import refresh
from tiltyard.records import submissions
from tiltyard.settings import Settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--style", action="store_true", help="every battle's replies were measured")
    with_style = parser.parse_args().style
    with tempfile.TemporaryDirectory() as home:
        # In another process, so that its memory is not counted.
        filling = multiprocessing.Process(target=fill, args=(home, 1_000, 1_000_000, None, with_style))
        filling.start()
        filling.join()
        platform = Platform(Settings(home=home))
        started = time.perf_counter()
        refresh(platform)
        seconds = time.perf_counter() - started
        with platform.db.read() as db:
            rated = sum(record.celo_rating_low is not None for record in submissions.find(db))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{rated} models read, rated with intervals and stored in {seconds:.2f} s; peak memory {peak:.0f} MB")


if __name__ == "__main__":
    main()
