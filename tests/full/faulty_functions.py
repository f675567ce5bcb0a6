"""Functions of an operator that go wrong."""

import os
import signal
import time

import numpy as np


def crashing(x):
    os.kill(os.getpid(), signal.SIGKILL)


def hanging(x):
    time.sleep(3600)


def positive(x):
    if x < 0:
        raise ValueError("it is negative")
    return x


def doubled(x):
    return 2 * x


doubled.jacobian = lambda x: [2 * np.eye(x.size).reshape(x.shape * 2)]
