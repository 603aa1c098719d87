"""The steps to repair one node, with their commands. Words from a log are always quoted."""

import re
import shlex
from dataclasses import dataclass
from typing import NamedTuple

from haltdecode.model.findings import Finding
from megascale._common.text import one_line

_DEVICE = re.compile(
    r"GPU-[0-9a-fA-F-]{36}|[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?"
)
# Slurm reads `a,b`, `a[1-9]` and ALL as many nodes, whatever the shell's quoting.
_ONE_NODE = re.compile(r"(?!(?i:all)\Z)[A-Za-z0-9][A-Za-z0-9_.-]*")
_BEYOND_A_RESET = ("gpu.pcie_aer", "gpu.sxid", "gpu.amd_fault")


class Node(NamedTuple):
    name: str
    named_by: str


@dataclass(frozen=True)
class Step:
    name: str
    why: str
    commands: list[str]


def devices(findings: list[Finding]) -> list[str]:
    """The GPUs' UUIDs or addresses, for `nvidia-smi -i`. Never an index, which can change."""
    names = [f.fields.get("uuid") or f.fields.get("pci", "") for f in findings]
    found = [name for name in names if _DEVICE.fullmatch(name)]
    return list(dict.fromkeys(n if n.startswith("GPU") or "." in n else f"{n}.0" for n in found))


def steps(node: Node, findings: list[Finding], scheduler: str, is_repeat: bool) -> list[Step]:
    first, name = _name(node, scheduler)
    is_tpu = not any(finding.kind.startswith("gpu.") for finding in findings)
    is_nvidia = not is_tpu and not any(finding.kind == "gpu.amd_fault" for finding in findings)
    cordon, drain, uncordon = _scheduler_steps(name, scheduler, findings[0].kind)
    save = _collect(name, "evidence")
    if is_nvidia:
        report = "nvidia-bug-report.log.gz"
        save += [_ssh(name, "sudo nvidia-bug-report.sh"), f"scp {name}:{report} {name}-{report}"]
    found = [*first, cordon, drain, Step("save evidence", "A reset erases it.", save)]
    if is_repeat:
        found.append(Step("stop", "Report it with the evidence, and let a person decide.", []))
        if not is_tpu:  # another reset or reboot would only hide the fault
            return found
    if is_tpu:
        why = "A TPU host can't be reset alone. Recreate its slice or node pool."
        repair = Step("replace", why, [])
    else:
        repair = _gpu_repair(name, findings)
    canary = "Check that JAX runs. Then run one short real job, and compare it with a good node."
    probe = 'python -c "import jax; print(jax.numpy.ones(8).sum(), jax.local_devices())"'
    return [
        *found,
        repair,
        _diagnose(name, is_nvidia, level=2 if repair.commands else 3),
        Step("canary", canary, [] if is_tpu else [_ssh(name, probe)]),
        uncordon,
    ]


def _name(node: Node, scheduler: str) -> tuple[list[Step], str]:
    """Return a step to find the node's real name if one is needed, and the name for commands."""
    unset = '"${NODE:?}"'
    if not _ONE_NODE.fullmatch(node.name):
        why = "The log does not give a valid node name. Set NODE to the real one."
        return [Step("name the node", why, [])], unset
    quoted = shlex.quote(node.name)
    if node.named_by == "pod" and scheduler == "kubernetes":
        lookup = f"NODE=$(kubectl get pod {quoted} -o jsonpath='{{.spec.nodeName}}')"
        why = "The log names a pod. Once that is gone, look in the cluster's events."
        return [Step("name the node", why, [lookup])], unset
    if node.named_by == "file" or re.fullmatch(r"[\d.]+", node.name):
        why = "This name comes from a file name or an address. Check that it is the node's."
        return [Step("name the node", why, [])], quoted
    return [], quoted


def _ssh(name: str, command: str) -> str:
    """Always name the node, since a bare `reboot` would run in whichever terminal it is pasted."""
    return f"ssh {name} {shlex.quote(command)}"


def _collect(name: str, label: str) -> list[str]:
    return [
        _ssh(name, f"sudo haltdecode collect -o {label}.tar.gz"),
        f"scp {name}:{label}.tar.gz {name}-{label}.tar.gz",
    ]


def _scheduler_steps(name: str, scheduler: str, kind: str) -> tuple[Step, Step, Step]:
    if scheduler == "slurm":
        reason = shlex.quote(one_line(kind))
        cordon = f"scontrol update NodeName={name} State=DRAIN Reason={reason}"
        drain, why = f"squeue --nodelist={name}", "Wait until this lists no job, or requeue them."
        uncordon = f"scontrol update NodeName={name} State=RESUME"
    else:
        cordon, uncordon = f"kubectl cordon {name}", f"kubectl uncordon {name}"
        drain = f"kubectl drain {name} --ignore-daemonsets --delete-emptydir-data"
        why = "Move its work away."
    return (
        Step("cordon", "Stop new work from landing here.", [cordon]),
        Step("drain", why, [drain]),
        Step("uncordon", "Return it to service, and watch for a repeat.", [uncordon]),
    )


def _gpu_repair(name: str, findings: list[Finding]) -> Step:
    actions = {finding.action for finding in findings}
    remedies = " ".join(dict.fromkeys(finding.remedy for finding in findings))
    broken = [f for f in findings if f.severity == "failure" or f.action == "reset_gpu"]
    if "replace_hardware" in actions:
        return Step("replace", remedies, [])
    if "reboot_node" in actions or any(finding.kind in _BEYOND_A_RESET for finding in broken):
        why = "A GPU reset is not enough for this fault."
        return Step("reboot", why, [_ssh(name, "sudo systemctl reboot")])
    if not broken:
        return Step("inspect", remedies, [])
    # A report that names a GPU only by its index can't be trusted to pick one, so reset all.
    is_known = all(devices([finding]) for finding in broken)
    targets = [f" -i {shlex.quote(gpu)}" for gpu in devices(broken)] if is_known else [""]
    why = (
        "First stop whatever holds the GPU, exporters too. If the reset fails, reboot. "
        "Then restart the device plugin."
    )
    return Step("reset", why, [_ssh(name, f"sudo nvidia-smi --gpu-reset{t}") for t in targets])


def _diagnose(name: str, is_nvidia: bool, level: int) -> Step:
    if not is_nvidia:
        commands = [*_collect(name, "after"), f"haltdecode {name}-after.tar.gz"]
        return Step("diagnose", "Expect no finding from the repaired or new host.", commands)
    commands = [
        "SINCE=$(date -u +%FT%TZ)",
        f"{_ssh(name, f'dcgmi diag -r {level} -j')} > {name}-diag.json",
        *_collect(name, "after"),
        f'haltdecode plan --verify {name}-after.tar.gz {name}-diag.json --since "$SINCE"',
    ]
    return Step("diagnose", "Go on only if the last command says that it may return.", commands)
