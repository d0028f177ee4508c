"""`python -m tiltyard.judges.family_friendly.service MODEL` starts the classifier service with a judge of replies."""

from tiltyard.judges.family_friendly.classifiers import ReplyClassifier
from tiltyard.judges.service import main

if __name__ == "__main__":
    main(ReplyClassifier)
