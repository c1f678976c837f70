import math
from datetime import datetime

import numpy as np

from schedsvc.engine.record import Score
from schedsvc.insight.views import to_json


def test_infinity_numpy_floats_and_times_survive_encoding():
    view = {"score": Score("w", math.inf, 1, np.float64(0.5)), "at": datetime(2020, 1, 2)}
    assert to_json(view) == (
        '{"score": {"weigher": "w", "raw": Infinity, "multiplier": 1, "weighted": 0.5}, '
        '"at": "2020-01-02T00:00:00Z"}'
    )
