"""Check the promise for each kernel on random problems, and exit with 1 on a miss.

python -m benchmarks.kernels [COUNT [KERNEL ...]]
"""

import sys
import warnings

import fpinn
from benchmarks.accuracy import HEADER, check
from benchmarks.kernel_problems import MAKERS, manufactured


def accuracy(count="100", *names):
    print(HEADER)
    kept = []
    for name in names or MAKERS:
        for method in fpinn.Neural(), fpinn.Collocation():
            seeds = range(isinstance(method, fpinn.Neural), int(count), 2)
            cases = (
                (manufactured(name, seed, 1 + seed // 2 % 2 * 2), 0.0, method) for seed in seeds
            )
            kept.append(check(f"{name}, {type(method).__name__}", cases, least_solved=0.95))
    sys.exit(not all(kept))


if __name__ == "__main__":
    warnings.simplefilter("ignore", fpinn.JumpWarning)
    accuracy(*sys.argv[1:])
