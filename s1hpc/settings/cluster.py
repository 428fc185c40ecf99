"""A cluster profile: how one site wants to be asked. Nothing in it shapes a result."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from s1hpc.settings.base import Minutes, OneOrMany, Settings

SbatchOptions = dict[Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")], bool | int | str | None]


class Nodes(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    partition: str | None = None
    """By default Slurm's own choice."""
    max_time: Minutes | None = None
    """The longest limit that the partition grants. Longer steps are requeued and resume."""
    sbatch: SbatchOptions = {}
    """Options for these nodes only; see `sbatch`."""


class GpuNodes(Nodes):
    request: Literal["gres", "gpus-per-node", "none"] = "gpus-per-node"
    """The sbatch option that asks for GPUs."""
    type: str | None = None
    """The type to ask for, such as `h100`."""
    per_node: PositiveInt = 8
    """GPUs in a node."""
    memory_gb: PositiveFloat = 80
    """The memory of one GPU, as its name gives it."""
    cpus_per_gpu: PositiveInt = 8
    """CPUs to ask for with each GPU."""
    host_gb_per_gpu: PositiveInt = 64
    """Host memory to ask for with each GPU."""
    dollars_per_hour: NonNegativeFloat | None = None
    """The price of one GPU-hour."""


class Cluster(Settings):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    account: str | None = None
    """The account to charge."""
    qos: str | None = None
    """The quality of service."""
    cpu: Nodes = Nodes()
    gpu: GpuNodes = GpuNodes()
    memory: Literal["mem", "mem-per-cpu", "none"] = "mem"
    """The sbatch option that asks for host memory."""
    sbatch: SbatchOptions = {}
    """Any sbatch option: a value sets it, `true` adds a flag, and `null` removes one of ours."""
    srun: Annotated[list[str], OneOrMany] = []
    """More arguments for `srun`, such as pyxis's."""
    prefix: Annotated[list[str], OneOrMany] = []
    """A command to start Python under, such as `apptainer exec`."""
    python: str | None = None
    """The interpreter of the jobs; by default the one that submits them."""
    setup: Annotated[list[str], OneOrMany] = []
    """Shell lines that start each job, such as `module load`. If one fails, the job fails."""
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], str | int] = {}
    """Variables of each job, such as NCCL's and `HF_HOME`. They are recorded in the run, so keys are refused."""
    runs: str = "runs"
    """The folder in which new runs are made, such as `$SCRATCH/runs`."""
    scratch: str | None = None
    """A node-local folder for compile caches, such as `$SLURM_TMPDIR`; by default the temporary folder."""
    network: str = "compute"
    """Where the internet is reachable: `compute` (everywhere), `login`, or the name of a partition."""
    max_array_size: PositiveInt | None = None
    """Tasks in an array; by default Slurm's `MaxArraySize`."""
    max_queued: PositiveInt | None = None
    """Jobs that you may have in the queue, each array task counted. Shards are packed to fit."""
    max_running: PositiveInt | None = None
    """Tasks of one array that run at once."""
    max_gpu_hours: PositiveFloat | None = None
    """Refuse a submission that is expected to use more."""
    warning_seconds: PositiveInt = 300
    """How long before its time limit a job is told to save. At most a quarter of the limit is used."""
    device: Literal["cuda", "cpu"] = "cuda"
    """`cpu` asks for GPUs and leaves them unused, for a cluster whose GPUs are only pretended."""

    def warning(self, minutes: int) -> int:
        """The seconds of warning that a job with this time limit gets."""
        quarter_of_limit = minutes * 60 // 4
        return min(self.warning_seconds, quarter_of_limit)
