"""The entropy of a file's rows, when each process loads only its own.

Start one copy on each host: python cluster.py FILE [COORDINATOR PROCESSES PROCESS_ID]
On a TPU pod, and under Slurm or Open MPI, JAX finds the last three by itself.
"""

import sys

import jax
import numpy as np

import jaxbound as jb

path, *cluster = sys.argv[1:]
if cluster:
    coordinator, processes, process_id = cluster
    jax.distributed.initialize(
        coordinator,
        int(processes),
        int(process_id),
        coordinator_bind_address=coordinator,  # The default is every interface.
        cluster_detection_method="deactivate",
    )
else:
    jax.distributed.initialize()

# JAX shards only evenly, so the rows are padded, and a mask says which are real.
rows, *features = jb.files.header(path).shape
share = -(-rows // jax.device_count()) * jax.local_device_count()
start = jax.process_index() * share
mine = jb.files.read(path, rows=slice(start, start + share))
padded = np.zeros((share, *features), np.float32)
padded[: len(mine)] = mine

sharding = jax.NamedSharding(jax.make_mesh((jax.device_count(),), ("rows",)), jax.P("rows"))
x = jax.make_array_from_process_local_data(sharding, padded)
real = jax.make_array_from_process_local_data(sharding, np.arange(share) < len(mine))

estimate = jb.entropy.kde(x, where=real, leave_one_out=True)
floor = jb.mse_floor(jb.survey(x, where=real), 1, 1.0, code="sigmoid")
print(f"loaded {len(mine)} rows; entropy {estimate.value:.6f}; floor {floor.value:.6f}")
