"""The flags that say which hosts take part, and the set-up that must precede any use of JAX."""

import argparse

from hierjax import devices
from hierjax.cli import cluster
from hierjax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0")
    hosts.add_argument("--num-processes", type=int, metavar="N", help="how many take part")
    hosts.add_argument("--process-id", type=int, metavar="I", help="which this is, from 0")
    hosts.add_argument(
        "--detect-cluster",
        action="store_true",
        help="let JAX find the other hosts of a TPU pod or a Slurm job",
    )


def set_up(args: argparse.Namespace) -> None:
    """Joins the other hosts or, without any, keeps compiled programs for the next start."""
    explicit = (args.coordinator, args.num_processes, args.process_id)
    if explicit != (None, None, None):
        if None in explicit or args.detect_cluster:
            raise InputError(
                "Give --coordinator, --num-processes and --process-id together, or "
                "--detect-cluster alone."
            )
        if not args.coordinator.rpartition(":")[2].isdecimal() or ":" not in args.coordinator:
            raise InputError(f"--coordinator must be HOST:PORT, not {args.coordinator!r}.")
        if not 0 <= args.process_id < args.num_processes:
            raise InputError(f"--process-id must lie from 0 to {args.num_processes - 1}.")
        cluster.join(*explicit)
    elif args.detect_cluster:
        try:
            cluster.join_detected()
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"JAX found no cluster ({error}) Use --coordinator.") from error
    # One host only: a host that loads a step can hang beside another that compiles it.
    else:
        devices.keep_compiled()
