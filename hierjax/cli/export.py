"""`hierjax export`: a run's answers, or its weights, as plain files."""

import argparse

from hierjax.cli import answer_flags, given_flags, run_flags, taxonomy_flags
from hierjax.errors import InputError

_WEIGHTS = "safetensors"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", required=True, metavar="DIR", help="the run folder")
    parser.add_argument("--output", required=True, metavar="DIR", help="a new folder to write")
    parser.add_argument(
        "--format",
        choices=("onnx", "stablehlo", _WEIGHTS),
        default=_WEIGHTS,
        help="one file that answers as `predict` does, or only the weights (default: safetensors)",
    )
    run_flags.add_checkpoint(parser)
    parser.add_argument("--config", metavar="FILE", help="for a run with parts of its own")
    _add_answer_arguments(parser)
    parser.epilog = "Weights that have moved are named as in --config.model.weights=FILE."
    parser.set_defaults(overrides=[])


def _add_answer_arguments(parser: argparse.ArgumentParser) -> None:
    answer_flags.add_arguments(parser)
    parser.add_argument("--hierarchy", metavar="FILE", help="a revised taxonomy to answer in")
    run_flags.add_rename(parser)
    taxonomy_flags.add_arguments(parser, short_format=False)


def run(args: argparse.Namespace) -> None:
    from hierjax.training import load_run  # Slow to import.
    from hierjax.training.export import export_run
    from hierjax.training.serving import export_answers

    answer_flags.check(args)
    if args.format == _WEIGHTS:
        why = "is about answers, which weights do not hold. Add --format onnx or stablehlo."
        if args.hierarchy:
            raise InputError(f"--hierarchy {why}")
        given_flags.refuse(args, _add_answer_arguments, why)
    trained = load_run(
        args.workdir, args.config, checkpoint=args.checkpoint, overrides=args.overrides
    )
    if args.format == _WEIGHTS:
        files = export_run(trained, args.output)
    else:
        trained = run_flags.revised(trained, args)
        options = answer_flags.keywords(args, trained.hierarchy)
        files = export_answers(trained, args.output, args.format, **options)
    print(f"{args.output}: {', '.join(files)}")
