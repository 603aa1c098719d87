"""Hand-sized ops. Times are in microseconds."""

from tests import traces
from tests.traces import Op

PERIOD = 1000
V6E_PEAKS = {"peak_teraflops_per_second": 900.0, "peak_hbm_bw_gigabytes_per_second": 1600.0}


def op(name, category="loop fusion", scope="", opcode="fusion", shape="f32[8]{0}", **stats):
    return Op(f"%{name} = {shape} {opcode}({shape} %x), kind=kLoop", category, scope, **stats)


def matmul(name, scope="", flops=0, size=1000):
    return op(name, "convolution fusion", scope, flops=flops, bytes_accessed=size)


def kernel(name, scope="", **stats):
    return op(
        name, "custom-call", scope, "custom-call", **{"flops": 0, "bytes_accessed": 0} | stats
    )


def sync(name, kind, result, operand=None, group="[1,4]<=[4]", scope=""):
    text = f"%{name} = {result}{{0}} {kind}({operand or result}{{0}} %x), replica_groups={group}"
    return Op(text, kind, scope)


def steps_of(*cores, steps=6, **stats):
    """A host whose cores each repeat their own step."""
    repeats = [traces.repeated(ops, PERIOD, steps) for ops in cores]
    return traces.space_of_cores([ops for ops, _ in repeats], repeats[0][1], **stats)


def analyze(folder, *cores, **stats):
    return traces.analyze(folder, steps_of(*cores, **stats))


def by_name(rows):
    return {row["name"]: row for row in rows}


def findings(document):
    return {finding["kind"]: finding for finding in document["findings"]}
