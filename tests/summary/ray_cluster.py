"""A two-node Ray on loopback. Prints its address, and runs until standard input closes."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# The head's API server asks cloud metadata servers where it is, even with usage statistics off.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None

node = {
    "num_cpus": 1,
    "num_gpus": 0,
    "object_store_memory": 100 << 20,
    "node_ip_address": "127.0.0.1",
}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
cluster.add_node(**node)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
