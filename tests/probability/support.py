import numpy as np

from jaxdist import Categorical

INF = np.inf


def of_logits(logits):
    return Categorical(logits=logits)


def of_probs(probs):
    return Categorical(probs=probs)


def floats(*values):
    return np.array(values, np.float32)
