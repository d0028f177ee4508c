"""`python -m tiltyard.judges.battle.service MODEL` starts the classifier service with a reward model."""

from tiltyard.judges.battle.reward import RewardJudge
from tiltyard.judges.service import main

if __name__ == "__main__":
    main(RewardJudge)
