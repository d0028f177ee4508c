"""What the gateway adds to a chat with a provider's model, in front of a provider that answers at once.

python -m benchmarks.provider. The load, the provider and the gateway share this machine's cores.
"""

import os
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from benchmarks.gateway import Load, at_rate, clients, process
from tests.support.gateways import GatewayProcess, new_key
from tests.support.waiting import free_port
from tests.support.yard import Yard
from tiltyard.pipeline.platform import Platform
from tiltyard.settings import SETTINGS_FILE, load_settings

ROUNDS, RATE, SECONDS = 4, 100, 5


def main():
    with ExitStack() as running:
        home, port = Path(running.enter_context(tempfile.TemporaryDirectory())), free_port()
        url = f"http://127.0.0.1:{port}/quick/v1"
        running.enter_context(process([sys.executable, "-m", "tests.support.quick_server", str(port), "{}"], url))
        (home / SETTINGS_FILE).write_text(f'[providers.quick]\nbase_url = "{url}"\napi_key_env = "QUICK_KEY"\n')
        os.environ.update(TILTYARD_HOME=str(home), QUICK_KEY="benchmark-only", no_proxy="127.0.0.1")
        (platform := Platform(load_settings())).db.migrate()
        yard = Yard(platform, None)
        hosted = yard.live(provider="quick", provider_model="quick", system_prompt="Be brief.").submission_id
        gateway = running.enter_context(GatewayProcess(platform, new_key(yard, rate_limit=1e6)))

        loads = Load(url, "", "quick"), Load(gateway.url, gateway.key, hosted)
        loads[1].run(clients(4, 2))
        print("| Median, ms | Straight to the provider | Through the gateway | Added |\n|---|---|---|---|")
        for name, streams in (("Whole", False), ("Streamed", True)):
            rounds = [[load.run(at_rate(RATE, SECONDS), stream=streams) for load in loads] for _ in range(ROUNDS)]
            assert {status for pair in rounds for _, statuses, _ in pair for status in statuses} == {200}
            direct, ours = (1000 * median(each for pair in rounds for each in pair[side][0]) for side in (0, 1))
            print(f"| {name} | {direct:.2f} | {ours:.2f} | {ours - direct:.2f} |")


if __name__ == "__main__":
    main()
