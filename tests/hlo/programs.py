"""Small HLO modules with DCN collectives, written to be checked by eye."""

from megascale.hlo.text import parse_module

HANDLER = '_xla_host_transfer_handler_name="xla_megascale_runtime"'
MATRIX = "bf16[1024,1024]"


def dcn(name, data, kind="ALL_REDUCE", shape=MATRIX, groups='"{1,2}x{0:3}"'):
    """The ops that send `%data` to other slices, and leave the result in `%name`."""
    channel = sum(map(ord, name)) * 2
    attributes = (
        f'is_host_transfer=true, frontend_attributes={{{HANDLER},_xla_host_transfer_rendezvous="'
        f'{name}",_xla_megascale_target={groups},_xla_megascale_transfer_type="{kind}"}}'
    )
    return f"""
  %{name}.token = token[] after-all()
  %{name}.send = ({shape}, u32[], token[]) send(%{data}, %{name}.token), channel_id={channel}, {attributes}
  %{name}.recv = ({shape}, u32[], token[]) recv(%{name}.token), channel_id={channel + 1}, {attributes}
  %{name}.sent = token[] send-done(%{name}.send), channel_id={channel}, is_host_transfer=true
  %{name}.done = ({shape}, token[]) recv-done(%{name}.recv), channel_id={channel + 1}, is_host_transfer=true
  %{name} = {shape} get-tuple-element(%{name}.done), index=0"""


def matmul(name, left, right):
    return f"\n  %{name} = {MATRIX} convolution(%{left}, %{right}), dim_labels=bf_io->bf"


def step_text(body, trips=None, sharding="devices=[4,1,2]<=[8] last_tile_dim_replicate"):
    """A step in which `body` reads %w (weights), %x (the batch) and %sum, and makes %new.

    With `trips` the body is a loop's, and %new is the next turn's %sum.
    """
    arguments = f"""
  %weights = {MATRIX} parameter(0), sharding={{{sharding}}}, metadata={{op_name="state['w']"}}
  %batch = {MATRIX} parameter(1), sharding={{devices=[8,1]<=[8]}}, metadata={{op_name="batch"}}
  %zero = bf16[] constant(0)
  %zeros = {MATRIX} broadcast(%zero), dimensions={{}}"""
    state = f"(s32[], {MATRIX}, {MATRIX}, {MATRIX})"
    if trips is None:
        return f"""HloModule jit_step, is_scheduled=true
ENTRY %main () -> {MATRIX} {{{arguments}
  %w = {MATRIX} copy(%weights)
  %x = {MATRIX} copy(%batch)
  %sum = {MATRIX} copy(%zeros){body}
  ROOT %updated = {MATRIX} subtract(%weights, %new)
}}
"""
    return f"""HloModule jit_step, is_scheduled=true
%body (state: {state}) -> {state} {{
  %state = {state} parameter(0)
  %i = s32[] get-tuple-element(%state), index=0
  %w = {MATRIX} get-tuple-element(%state), index=1
  %x = {MATRIX} get-tuple-element(%state), index=2
  %sum = {MATRIX} get-tuple-element(%state), index=3{body}
  ROOT %next = {state} tuple(%i, %w, %x, %new)
}}
%condition (tested: {state}) -> pred[] {{
  %tested = {state} parameter(0)
  ROOT %more = pred[] constant(true)
}}
ENTRY %main () -> {MATRIX} {{{arguments}
  %start = s32[] constant(0)
  %first = {state} tuple(%start, %weights, %batch, %zeros)
  %loop = {state} while(%first), condition=%condition, body=%body, backend_config={{"known_trip_count":{{"n":"{trips}"}}}}
  %total = {MATRIX} get-tuple-element(%loop), index=3
  ROOT %updated = {MATRIX} subtract(%weights, %total)
}}
"""


def step(body, **options):
    return parse_module(step_text(body, **options))
