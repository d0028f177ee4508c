"""python -m tiltyard.judges.learned STORE PREFIX"""

from tiltyard.artifacts.step_protocol import step_main
from tiltyard.judges.learned.spec import TrainSpec
from tiltyard.judges.learned.train import work

if __name__ == "__main__":
    step_main(TrainSpec, work)
