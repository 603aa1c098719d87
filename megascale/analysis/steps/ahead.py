"""Cut a long capture's steps on the thread or Ray worker that read it, to spare the driver."""

from msgspec.structs import replace

from megascale.analysis.steps.cut import cut_host
from megascale.analysis.steps.modules import module_sums
from megascale.analysis.steps.step_module import clear_step_module
from megascale.model.summary import HostSummary

# The columns of a summary's `runs` that are still needed once its steps are cut.
_OF_RUNS = ("core", "program", "start_ps", "duration_ps", "synced_ps", "run_ops")


def cut_ahead(host: HostSummary, wanted: str | None) -> HostSummary:
    module = clear_step_module(host, wanted)
    if not module:
        return host
    tables = {
        **cut_host(host, module),
        "module_sums": module_sums(host),
        "runs": {name: host.tables["runs"][name] for name in _OF_RUNS},
    }
    return replace(host, step_module=module, tables=host.tables | tables)
