"""Put each piece of an occurrence in its round and its chunk, and see when it set out.

`times` has a row for each device, with the columns of `stretches.read_device`.
"""

import numpy as np
from msgspec import Struct

from megascale._common import arrays
from megascale._common.arrays import Array, Columns
from megascale.model import topology
from megascale.summary.host.clock_offsets import PATH_PS

_LITTLE = 0.25  # earliness over lateness. It is about 1 if no piece is held, and 0 if all are


class Stages(Struct):
    chunks: Array  # of each occurrence
    rounds: Array
    stage: Array  # of each piece: its round times the number of chunks, plus its chunk
    # How long after the receiver had its own data for that stage the piece set out, or NaN.
    after_own_ps: Array


def find_stages(times: Columns, pieces: Columns) -> Stages:
    """Count each occurrence's chunks and rounds, as the median device has them, and place pieces.

    A sender's pieces are taken to come round by round.
    """
    cell, middle = (pieces["receiver"], pieces["occurrence"]), len(times["row"]) // 2
    chunks = np.maximum(np.sort(times["chunks"], axis=0)[middle], 1)
    last = np.zeros(times["row"].shape, np.int64)
    np.maximum.at(last, cell, pieces["number"])
    rounds = np.sort(last, axis=0)[middle] // chunks + 1
    stage = np.minimum(pieces["number"], (chunks * rounds - 1)[cell[1]])

    each = chunks[cell[1]]
    later_ps = np.maximum(times["copy_out_ps"], 0)[cell] * (each - 1 - stage % each) / each
    own_ps = np.maximum(times["copied_ps"], times["start_ps"])[cell] - later_ps
    # A later round follows the last piece of the round before, and the second a reduction too.
    first = arrays.running_total(chunks * rounds)
    place = cell[0] * first[-1] + first[cell[1]] + stage
    ends_ps = np.full(len(last) * first[-1], -np.inf)
    np.fmax.at(ends_ps, place, pieces["end_ps"])
    own_ps = np.maximum(own_ps, np.where(stage < each, -np.inf, ends_ps[place - each]))
    own_ps += (stage // each == 1) * np.maximum(times["reducing_ps"], 0)[cell] / each
    return Stages(chunks, rounds, stage, pieces["start_ps"] - own_ps)


def begin_together(
    stages: Stages, pieces: Columns, is_sure: Array, hosts: Array, ids: Array
) -> Array:
    """Give one number to the devices that the runtime makes begin a round together.

    A runtime may send a piece at once, or hold it until its receiver is ready too, or until every
    device is. If it holds none, pieces set out before their receivers are ready about as much as
    they do after.
    """
    rows = np.flatnonzero(is_sure & (stages.stage == 0) & np.isfinite(stages.after_own_ps))
    after_ps, start_ps = stages.after_own_ps[rows], pieces["start_ps"][rows]
    cells, cell = arrays.numbered(
        hosts[pieces["receiver"][rows]] * len(stages.chunks) + pieces["occurrence"][rows]
    )
    host_ready_ps = np.full(len(cells), -np.inf)
    np.maximum.at(host_ready_ps, cell, start_ps - after_ps)
    little_ps = _beyond_a_path_ps(after_ps) * _LITTLE
    # Devices that were never out of step are kept so: on a full link, any lead would only grow.
    if len(rows) and _beyond_a_path_ps(host_ready_ps[cell] - start_ps) <= little_ps:
        return np.zeros_like(ids)
    if _beyond_a_path_ps(-after_ps) < little_ps:
        return arrays.numbered(topology.index_in_slice(ids))[1]
    return np.arange(len(ids))


def _beyond_a_path_ps(times_ps: Array) -> float:
    """Two hosts' times may differ by a path's latency and mean nothing."""
    return float(np.maximum(times_ps - PATH_PS, 0).sum())


def late_ps(stages: Stages, pieces: Columns, is_captured: Array) -> Array:
    """How late each piece from a host with no file set out, which no change can alter."""
    found_ps = np.zeros(len(is_captured))
    rows = np.flatnonzero(~is_captured & np.isfinite(stages.after_own_ps))
    after_ps = stages.after_own_ps[rows]
    # To a receiver that was early or late itself, the sender only looks late or early.
    keys = [stages.stage[rows], pieces["occurrence"][rows], pieces["source"][rows]]
    order = np.lexsort([np.abs(after_ps), *keys])
    first = np.flatnonzero(np.diff(np.array(keys)[:, order], prepend=-1).any(axis=0))
    found_ps[rows[order]] = np.repeat(after_ps[order][first], np.diff(first, append=len(rows)))
    return found_ps
