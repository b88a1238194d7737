"""Slowing sound down at its own pitch."""

import math
from contextlib import suppress

import av.filter
import numpy as np

from esc_cli.audio.samples import Samples, join


def slowed(samples: Samples, rate: int, factor: float) -> Samples:
    """`factor` times as long."""
    if factor <= 1:
        return samples
    stages = math.ceil(math.log2(factor))  # FFmpeg's atempo at most halves the tempo
    graph = av.filter.Graph()
    source = graph.add_abuffer(format="flt", sample_rate=rate, layout="mono")
    tempos = [graph.add("atempo", str(factor ** (-1 / stages))) for _ in range(stages)]
    graph.link_nodes(source, *tempos, graph.add("abuffersink")).configure()
    # The filter holds the end of its input back, so silence follows it.
    frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, rate))[None], "flt", "mono")
    frame.rate = rate
    graph.push(frame)
    graph.push(None)
    blocks = []
    with suppress(EOFError):
        while True:
            blocks.append(graph.pull().to_ndarray()[0])
    return join(blocks)[: round(factor * len(samples))]
