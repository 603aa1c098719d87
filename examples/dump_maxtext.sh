#!/usr/bin/env bash
# Compile a MaxText training step with the real TPU compiler, on a Linux machine with no TPU.
#
#   pip install "maxtext[tpu]"
#   examples/dump_maxtext.sh DUMP_DIR model_name=llama2-7b compile_topology=v5e-256 \
#       compile_topology_num_slices=2 per_device_batch_size=2 max_target_length=2048
#   megascale hlo DUMP_DIR
#
# The settings are MaxText's own. Put the job's compiler flags in LIBTPU_INIT_ARGS, as for a run.
set -euo pipefail
dump=${1:?Give a new folder for the dump, and then the settings of MaxText.}
shift
mkdir "$dump"  # a folder that already holds a dump would mix two programs

export JAX_PLATFORMS=cpu DECOUPLE_GCLOUD=TRUE
export TPU_SKIP_MDS_QUERY=1  # or libtpu asks the cloud's metadata server
export TPU_ACCELERATOR_TYPE=v4-8 TPU_WORKER_HOSTNAMES=localhost TPU_WORKER_ID=0  # for any target
export JAX_HLO_SOURCE_FILE_CANONICALIZATION_REGEX='.*/site-packages/'
export XLA_FLAGS="--xla_dump_to=$dump --xla_dump_hlo_as_text --xla_dump_hlo_module_re=jit_train_step"

maxtext=$(python -c 'import importlib.util as u; print(u.find_spec("maxtext").submodule_search_locations[0])')
python -m maxtext.trainers.pre_train.train_compile "$maxtext/configs/base.yml" \
    base_output_directory="$(mktemp -d)" run_name=dump dataset_type=synthetic jax_cache_dir= \
    enable_checkpointing=false enable_goodput_recording=false monitor_goodput=false \
    skip_jax_distributed_system=true log_config=false "$@" &
compiler=$!
trap 'kill "$compiler" 2>/dev/null || true' EXIT

# The schedule and its memory report come within a minute or two. Generating code can take many
# minutes more and is not needed, so stop once the report has had time to be written.
has_report() { compgen -G "$dump/*memory-usage-report.txt" >/dev/null; }
while kill -0 "$compiler" 2>/dev/null && ! has_report; do sleep 2; done
has_report || { echo "The compiler stopped before it wrote a schedule." >&2; exit 1; }
sleep 8
