"""Coverage under the cluster preset's early stopping. Run: python -m benchmarks.family_friendly_coverage"""

from tests.evaluation.simulation import coverage

if __name__ == "__main__":
    for truth, likeness in [(0.99, 0.1), (0.95, 0.3), (0.8, 0.3), (0.6, 0.05), (0.6, 0.5)]:
        covered, replies = coverage(400, truth, likeness, conversations=320)
        print(f"truth {truth}, likeness {likeness}: covered {covered:.1%}, {replies:.0f} replies", flush=True)
