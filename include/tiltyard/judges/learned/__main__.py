"""python -m tiltyard.judges.learned STORE PREFIX"""

from tiltyard.artifacts.step_protocol import step_main
from tiltyard.judges.learned.spec import TrainSpec
from tiltyard.judges.learned.train import work
from tiltyard.modeling.heap import keep_freed_memory

if __name__ == "__main__":
    keep_freed_memory()
    step_main(TrainSpec, work)
