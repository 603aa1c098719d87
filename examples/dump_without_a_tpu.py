"""Compile a two-slice training step with the real TPU compiler, on a Linux machine with no TPU.

pip install "jax[tpu]"
python dump_without_a_tpu.py DUMP_DIR
megascale hlo DUMP_DIR
"""

import os
import sys

# These must be set before JAX is imported.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",  # or libtpu asks the cloud's metadata server
    TPU_ACCELERATOR_TYPE="v4-8",  # libtpu wants these three, whatever it compiles for
    TPU_WORKER_HOSTNAMES="localhost",
    TPU_WORKER_ID="0",
    JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX=".*/",  # keeps folders out of source lines
)
if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = f"--xla_dump_to={sys.argv[1]} --xla_dump_hlo_as_text"

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding, PartitionSpec

SLICES = 2


def train_step(weights, batch):
    """Put your own here."""
    gradient = jax.grad(lambda w: jnp.tanh(batch @ w).astype("float32").mean())(weights)
    return weights - 1e-3 * gradient


def compile_step():
    """Return a `jax.stages.Compiled`, which megascale reads just as it reads a dump."""
    devices = topologies.get_topology_desc(
        platform="tpu",
        topology_name="v5e:2x2",
        chip_config_name="default",  # "megacore" for v4 and v5p
        chips_per_host_bounds=(2, 2, 1),
        num_slices=SLICES,
        wrap=(False, False, False),
    ).devices
    mesh = Mesh(np.array(devices).reshape(SLICES, -1), ("dcn", "ici"))

    def abstract(shape, *axes):
        """A shape and a sharding are all that the compiler needs."""
        sharding = NamedSharding(mesh, PartitionSpec(*axes))
        return jax.ShapeDtypeStruct(shape, jnp.bfloat16, sharding=sharding)

    weights, batch = abstract((4096, 4096), "ici"), abstract((65536, 4096), ("dcn", "ici"))
    return jax.jit(train_step, out_shardings=weights.sharding).lower(weights, batch).compile()


if __name__ == "__main__":
    compile_step()
