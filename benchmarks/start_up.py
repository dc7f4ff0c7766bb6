"""What a trial costs before it trains: as a Ray Train run, and as a Tune worker that is used again.

    python benchmarks/start_up.py

Each imports our training code and does nothing else, one at a time. The last line is JSON.
"""

import json
import tempfile
import time
from pathlib import Path

from hctnet_ray.distributed.runtime import connected

COUNT = 4


def nothing(config: dict | None) -> None:
    import hctnet_ray.runs.execute  # noqa: F401


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, connected(None, Path(folder), Path(folder) / "ray.log"):
        from ray import tune

        from hctnet_ray.distributed.capacity import Share
        from hctnet_ray.distributed.reservation import Reservation
        from hctnet_ray.distributed.trainer import start_job

        began = time.perf_counter()
        for index in range(COUNT):
            with Reservation(Share(1, 0)) as reservation:
                job = start_job(lambda: nothing(None), str(index), reservation, Path(folder))
                assert not job.errors()
        train_s = (time.perf_counter() - began) / COUNT

        trials = tune.TuneConfig(num_samples=4 * COUNT, max_concurrent_trials=1, reuse_actors=True)
        began = time.perf_counter()
        tune.Tuner(
            nothing, tune_config=trials, run_config=tune.RunConfig(storage_path=folder, verbose=0)
        ).fit()
        tune_s = (time.perf_counter() - began) / (4 * COUNT)
    print(json.dumps({"train_run_s": round(train_s, 2), "tune_trial_s": round(tune_s, 2)}))


if __name__ == "__main__":
    main()
