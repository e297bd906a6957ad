"""Running an example again replaces nothing: the last run's results move to their own folder."""

import itertools

# All that the examples write. Other files in the folder are the user's, and stay.
RESULTS = ["checkpoint.pt", "checkpoint.npz", "buffer-[0-9]*.npz", "rllib-[0-9]*", "videos"]
RESULTS += ["arm.onnx", "clone.onnx", "model.onnx", "model.zip", "expert.demo"]
RESULTS += ["arm.png", "curve.png", "elo.png", "events.out.tfevents.*"]


def set_aside(*folders, keep=None):
    """Move a run's results to `earlier-1`, `earlier-2` and so on, but for the file `keep`."""
    for folder in filter(None, folders):
        found = [path for pattern in RESULTS for path in folder.glob(pattern)]
        found = [path for path in found if keep is None or path.resolve() != keep.resolve()]
        if found:
            names = (folder / f"earlier-{number}" for number in itertools.count(1))
            aside = next(name for name in names if not name.exists())
            aside.mkdir()
            for path in found:
                path.rename(aside / path.name)
            print(f"starting afresh; the last run's results are now in {aside}")
