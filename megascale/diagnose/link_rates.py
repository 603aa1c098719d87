"""Judge a DCN rate against what healthy hosts reach, which is far below the link's line rate.

The shares are other people's measurements on 400 Gbps v6e and TPU7x machines. docs/remedies.md
lists them with their sources.
"""

from msgspec import Struct

from megascale._common.units import ms, number

# With default flags, an all-reduce on healthy hosts got 132 to 198 Gbps: a third to a half.
LOWEST_USUAL_SHARE = 0.32  # just under a third, so that the lowest measurement counts as usual
TYPICAL_SHARE = 0.41
HIGHEST_USUAL_SHARE = 0.5
TUNED_SHARE = 0.64  # an all-reduce that sums on the TPU, and not on the host
SECOND_NIC_SPEEDUP = 198 / 133


class Rate(Struct, frozen=True):
    is_usual: bool
    goal_gbps: float  # a higher rate that others have reached, at which to quote a gain

    def advice(self, gain_ms: float | None) -> str:
        """Sentences to follow a statement of the rate. `gain_ms` is the gain at `goal_gbps`."""
        goal, gain = f"{number(self.goal_gbps)} Gbps", f"would return about {ms(gain_ms)} a step"
        if self.is_usual:
            return (
                "That is usual for healthy hosts with default flags. Send fewer bytes, or tune the"
                f" collectives: {goal}, a share of the link that others have reached, {gain}."
            )
        return (
            "Healthy hosts reach a third to a half of it, so check the NICs and the MTU. A usual"
            f" {goal} {gain}."
        )


def judge(achieved_gbps: float, line_gbps: float) -> Rate:
    """For a rate under half of the line rate."""
    is_usual = achieved_gbps >= LOWEST_USUAL_SHARE * line_gbps
    return Rate(is_usual, line_gbps * (TUNED_SHARE if is_usual else TYPICAL_SHARE))
