"""Every threshold that decides a verdict or a finding about hosts and DCN, each with its reason."""

# Costs, as shares of the step.
MATERIAL = 0.05  # enough to be the verdict. It is also the regression that `compare` fails on
WORTH_NAMING = MATERIAL / 2  # enough to name a host, so that a cost near 5% is never just dropped
NOTABLE = 0.01  # anything cheaper is not worth a reader's time

# For each cause, how often noise alone may make some host of a sound job stand out. To be named,
# that host must cost WORTH_NAMING as well.
FALSE_ALARMS = 0.01

SLOW_COPIES = 0.5  # of the rate in model/hardware.toml, which for most chips is only a rough figure
# How much the measured rates of sound hosts' links and copies differ, as a standard deviation. In
# XProf's example, the waits of one host's four chips span 8%, which is about this.
RATE_SPREAD = 0.03
DOMINANT = 0.4  # of all DCN stall: at most two collectives can each have this much
MANY_SMALL = 20  # collectives under 1 MiB in a step. A loss and a few metrics are fewer

NEARLY_FULL = 0.9  # of HBM: what is left is too little for a larger batch, or for less remat

TINY_MS = 1.0  # a run, or a host's work between two, that is no longer than a few launches take
LITTLE_HOST_WORK = 0.25  # of the devices' work in a step: any loop may do this much between steps
MANY_GAPS = 3  # in a step. A usual one launches a program or two beside its own
ROUND_TRIP_MS = 10.0  # the most that a small result, or a launch, takes on a busy host
CPU_WAKING_MS = 3.0  # the gap of a sound job on CPUs that reads its loss in each step

# Shares of a link's line rate. They are others' measurements, which docs/remedies.md lists. The
# usual share is `dcn_share` in model/hardware.toml, since estimates are made with it too.
LOWEST_USUAL_SHARE = 0.32  # just under the lowest that healthy hosts got with default flags
HIGHEST_USUAL_SHARE = 0.5  # the highest: from here up, a link counts as full
TUNED_SHARE = 0.64  # what an all-reduce got when it summed on the TPU, and not on the host
SECOND_NIC_SPEEDUP = 198 / 133  # the same all-reduce with two NICs and with one
